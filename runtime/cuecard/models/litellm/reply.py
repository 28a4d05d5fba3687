"""litellm's stream of chunks as one Message."""

import json
import uuid
from dataclasses import dataclass, field
from typing import Any, Literal

import litellm

from cuecard.messages import Message, ToolCall, Usage, well_formed
from cuecard.models.litellm.catalog import facts_of, priced_name
from cuecard.models.protocol import Channel, OnDelta
from cuecard.project.endpoints import Endpoint

_STATE_FIELDS = ("thinking_blocks", "reasoning_items", "provider_specific_fields")
_STOPS: dict[str | None, Literal["end", "length", "refusal"]] = {"length": "length", "content_filter": "refusal"}


@dataclass
class _Call:
    id: str
    name: str = ""
    arguments: list[str] = field(default_factory=list)
    state: dict[str, Any] = field(default_factory=dict)


class ReplyBuilder:
    def __init__(self, endpoint: Endpoint, on_delta: OnDelta) -> None:
        self._endpoint, self._on_delta = endpoint, on_delta
        self._pieces: dict[Channel, list[str]] = {"text": [], "reasoning": []}
        self._calls: list[_Call] = []
        self._open_calls: dict[int, _Call] = {}
        self._chunks_with_state: list[Any] = []
        self._finish_reason: str | None = None
        self._usage: Any = None

    def add(self, chunk: Any) -> None:
        self._usage = getattr(chunk, "usage", None) or self._usage
        if not chunk.choices:
            return
        choice = chunk.choices[0]
        self._finish_reason = choice.finish_reason or self._finish_reason
        delta = {**vars(choice.delta), **(choice.delta.model_extra or {})}
        if reasoning := delta.get("reasoning_content"):
            self.add_text("reasoning", reasoning)
        if text := delta.get("content"):
            self.add_text("text", text)
        for fragment in delta.get("tool_calls") or ():
            self._add_call(fragment)
        if any(map(delta.get, _STATE_FIELDS)):
            self._chunks_with_state.append(chunk)

    def add_text(self, channel: Channel, text: str) -> None:
        self._pieces[channel].append(text)
        self._on_delta(channel, well_formed(text))

    def message(self, usage: Any, *, usage_reported: bool) -> Message:
        usage = usage or self._usage
        ids: set[str] = set()
        text, reasoning = (well_formed("".join(pieces)) for pieces in self._pieces.values())
        if usage and not usage_reported:  # litellm's estimate is of only the chunks that it saw.
            written = text + reasoning + "".join(call.name + "".join(call.arguments) for call in self._calls)
            usage.completion_tokens = litellm.token_counter(text=written)
        return Message(
            "assistant",
            text,
            calls=tuple(_finished(call, ids) for call in self._calls),
            reasoning=reasoning,
            model=self._endpoint.name,
            provider_state=self._provider_state(),
            stop=_STOPS.get(self._finish_reason, "end"),
            usage=_usage(usage, self._endpoint),
        )

    def _add_call(self, fragment: Any) -> None:
        call, function = self._open_calls.get(fragment.index), fragment.function
        # Some servers give every call the index 0, so a new id is a new call.
        if call is None or (fragment.id and call.id and fragment.id != call.id and function.name):
            call = self._open_calls[fragment.index] = _Call(fragment.id or "")
            self._calls.append(call)
        call.id, call.name = call.id or fragment.id or "", call.name or function.name or ""
        if arguments := function.arguments:
            call.arguments.append(arguments if isinstance(arguments, str) else json.dumps(arguments))
        for name in ("provider_specific_fields", "extra_content"):
            if state := getattr(fragment, name, None):
                call.state[name] = state

    def _provider_state(self) -> dict[str, Any]:
        if not self._chunks_with_state:
            return {}
        built = litellm.stream_chunk_builder(self._chunks_with_state).choices[0].message.model_dump(mode="json")
        return {name: built[name] for name in _STATE_FIELDS if built.get(name)}


def _finished(call: _Call, ids: set[str]) -> ToolCall:
    call_id = call.id if call.id and call.id not in ids else f"call_{uuid.uuid4().hex[:24]}"
    ids.add(call_id)
    return ToolCall(call_id, well_formed(call.name), well_formed("".join(call.arguments)).strip() or "{}", call.state)


def _usage(usage: Any, endpoint: Endpoint) -> Usage:
    if usage is None:
        return Usage()
    details, facts = usage.prompt_tokens_details, facts_of(endpoint)
    cost = getattr(usage, "cost", None)
    if cost is None and facts:
        cost = sum(litellm.cost_per_token(model=priced_name(endpoint), usage_object=usage))
    return Usage(
        usage.prompt_tokens or 0,
        usage.completion_tokens or 0,
        getattr(details, "cached_tokens", None) or 0,
        getattr(details, "cache_creation_tokens", None) or getattr(usage, "cache_creation_input_tokens", None) or 0,
        cost if isinstance(cost, int | float) and (cost or facts) else None,
        facts.get("max_input_tokens") if facts else None,
    )
