"""What a Python hook is given. Its shape is the one that published packs are written for."""

import json
import logging
from collections.abc import Callable, Iterable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import cache
from types import ModuleType, SimpleNamespace
from typing import Any

from cuecard.messages import Message, ToolCall, Usage


class HookMessage:
    """A message that a hook can change in place. A tool's result shows as the user's, in `tool_results`."""

    def __init__(self, message: Message) -> None:
        self._message = message
        self.role = "user" if message.role == "tool" else message.role
        text = [SimpleNamespace(type="text", text=message.text)] if message.text else []
        self.content = [] if message.role == "tool" else text
        result = SimpleNamespace(content=text, isError=message.failed)
        self.tool_results = {message.call_id: result} if message.role == "tool" else None
        self.tool_calls = {
            call.id: SimpleNamespace(params=SimpleNamespace(name=call.name, arguments=_arguments(call)))
            for call in message.calls
        } or None

    def all_text(self) -> str:
        return _text(self.content)

    def to_message(self) -> Message:
        """The very same message if the hook left it alone, so that the journal need not store it again."""
        return self._message if (changed := self._changed()) == self._message else changed

    def _changed(self) -> Message:
        message = self._message
        if self.tool_results:
            result = self.tool_results[message.call_id]
            return replace(message, text=_text(result.content), failed=bool(result.isError))
        changed = self.tool_calls or {}
        calls = tuple(_with(call, changed[call.id].params) for call in message.calls if call.id in changed)
        return replace(message, text=self.all_text(), calls=calls)


@dataclass
class HookContext:
    hook_type: str
    agent_name: str
    # The card. `agent_registry` has them all.
    agent: Any
    agent_registry: Mapping[str, Any]
    message: HookMessage | None = None
    # Lasts for one run of the agent, so hooks may keep counters on it. Has `delta_messages`.
    runner: Any = None
    iteration: int = 0
    usage: Usage | None = None
    history: Iterable[Message] = field(default=(), repr=False)
    on_load: Callable[[list[Message]], None] | None = field(default=None, repr=False)

    @property
    def is_turn_complete(self) -> bool:
        return self.hook_type == "after_turn_complete"

    @property
    def message_history(self) -> list[HookMessage]:
        return [HookMessage(message) for message in self.history]

    @property
    def delta_messages(self) -> list[HookMessage]:
        return list(self.runner.delta_messages)

    @property
    def request_params(self) -> Any:
        return self.agent.params

    @property
    def config(self) -> Any:
        return self.agent

    def get_agent(self, name: str) -> Any:
        return self.agent_registry.get(name)

    def load_message_history(self, messages: Iterable[HookMessage | Message]) -> None:
        if self.on_load:
            self.on_load([each.to_message() if isinstance(each, HookMessage) else each for each in messages])


def _text(blocks: Iterable[Any]) -> str:
    return "\n".join(block.text for block in blocks if getattr(block, "type", "") == "text")


def _arguments(call: ToolCall) -> Any:
    try:
        return json.loads(call.arguments)
    except ValueError:
        return {}


def _with(call: ToolCall, params: Any) -> ToolCall:
    same = params.arguments == _arguments(call)
    return replace(call, name=params.name, arguments=call.arguments if same else json.dumps(params.arguments or {}))


class _Logger(logging.LoggerAdapter[logging.Logger]):
    def process(self, msg: Any, kwargs: Any) -> tuple[Any, Any]:
        return f"{msg} {kwargs['data']}" if kwargs.get("data") else msg, {}


@cache
def fast_agent_modules() -> dict[str, ModuleType]:
    """The few names that published hooks import. Only card code sees them; nothing enters `sys.modules`."""
    contexts = {"HookContext": HookContext, "AgentLifecycleContext": HookContext}
    contents: dict[str, dict[str, Any]] = {
        "fast_agent.hooks": contexts,
        "fast_agent.hooks.hook_context": contexts,
        "fast_agent.hooks.lifecycle_hook_context": contexts,
        "fast_agent.core.logging.logger": {
            "get_logger": lambda name: _Logger(logging.getLogger(f"cuecard.hooks.{name}"))
        },
        "fast_agent.mcp.auth.context": {"request_bearer_token": ContextVar("request_bearer_token", default=None)},
    }
    modules: dict[str, ModuleType] = {}

    def module(name: str) -> ModuleType:
        if name not in modules:
            modules[name] = ModuleType(name)
            if "." in name:
                setattr(module(name.rpartition(".")[0]), name.rpartition(".")[2], modules[name])
        return modules[name]

    for name, names in contents.items():
        vars(module(name)).update(names)
    return modules


logging.getLogger("cuecard.hooks").addHandler(logging.NullHandler())
