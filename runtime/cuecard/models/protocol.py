from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, Protocol

from cuecard.messages import Message, digest_of, to_json
from cuecard.project.endpoints import Endpoint

Channel = Literal["text", "reasoning"]
OnDelta = Callable[[Channel, str], None]


@dataclass(frozen=True)
class ToolSpec:
    """What a model is told about a tool."""

    name: str
    description: str
    parameters: Mapping[str, Any]

    @cached_property
    def digest(self) -> str:
        return digest_of(to_json(self))


@dataclass(frozen=True)
class ModelRequest:
    endpoint: Endpoint
    instructions: str
    messages: tuple[Message, ...] = ()
    tools: tuple[ToolSpec, ...] = ()
    # litellm's parameters. The endpoint's own options lie under them.
    params: Mapping[str, Any] = field(default_factory=dict)
    prompt_caching: bool = True

    @property
    def digest(self) -> str:
        settings = to_json((self.endpoint.route, self.endpoint.params, self.params))
        parts = [tool.digest for tool in self.tools] + [message.digest for message in self.messages]
        return digest_of(settings, self.instructions, *parts)


class Model(Protocol):
    async def complete(self, request: ModelRequest, on_delta: OnDelta) -> Message:
        """One whole reply, or a ModelError. It is never retried here."""

    async def close(self) -> None: ...
