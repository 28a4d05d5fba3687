import re
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol

from cuecard.messages import Attachment, Message, Question, digest_of
from cuecard.tools.rules import Access

Arguments = Mapping[str, Any]
Effect = Literal["reads", "idempotent", "delegates", "unknown"]
MAX_NAME = 64


@dataclass(frozen=True, slots=True)
class Output:
    text: str
    attachments: tuple[Attachment, ...] = ()


class Caller(Protocol):
    """What a tool may ask of the step that it runs in."""

    @property
    def agent(self) -> str: ...

    @property
    def session(self) -> str:
        """The id of the conversation."""

    def progress(self, text: str) -> None: ...

    async def ask(self, question: Question) -> str:
        """Raises PersonNeededError if no one is there."""

    async def sample(
        self, instructions: str, messages: Sequence[Message], model: str | None, params: Mapping[str, Any]
    ) -> Message:
        """One reply from a model, by default the agent's."""


@dataclass(frozen=True, slots=True)
class Tool:
    """A function, an MCP tool or a child agent. `call` is given a Caller, and fails with a ToolError."""

    name: str
    description: str
    parameters: Mapping[str, Any]
    call: Callable[[Arguments, Any], Awaitable[Output]]
    # For the permission rules. Without it, they see the call's text arguments.
    access: Callable[[Arguments], Access] | None = None
    # What running a call a second time would do. `delegates` is nothing but the steps that it takes itself.
    effect: Effect = "unknown"


def by_offered_name(tools: Iterable[Tool]) -> dict[str, Tool]:
    """The tools under names that every provider accepts: unique, and the same in every run."""
    tools = list(tools)
    # Names that are fine as they are come first, so that no cleaned name takes one.
    offered = {tool.name: tool for tool in reversed(tools) if _cleaned(tool.name) == tool.name}
    names = []
    for tool in tools:
        name, attempt = _cleaned(tool.name), 0
        while offered.setdefault(name, tool) is not tool:
            attempt += 1
            name = _hashed(_cleaned(tool.name), f"{tool.name}{attempt}")
        names.append(name)
    return dict(zip(names, tools, strict=True))


def _cleaned(name: str) -> str:
    cleaned = re.sub(r"[^A-Za-z0-9_-]", "_", name)
    cleaned = cleaned if re.match("[A-Za-z_]", cleaned) else f"_{cleaned}"
    return cleaned if len(cleaned) <= MAX_NAME else _hashed(cleaned, name)


def _hashed(name: str, source: str) -> str:
    return f"{name[: MAX_NAME - 9]}_{digest_of(source)[:8]}"
