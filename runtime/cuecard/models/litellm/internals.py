"""All that leans on parts of litellm that it does not document. tests/models/test_internals.py watches each of them."""

import sys
import uuid
from collections.abc import AsyncIterator, Callable, Mapping
from datetime import datetime
from typing import Any

import litellm
from litellm.litellm_core_utils.litellm_logging import Logging
from litellm.llms.openai.chat import gpt_transformation
from pydantic import BaseModel

from cuecard.models.protocol import Channel, OnDelta

_CHANNELS: dict[str, Channel] = {"content": "text", "reasoning_content": "reasoning"}

# It takes a reply that says one thing a hundred times, such as a table of zeros, for a model that is stuck.
litellm.REPEATED_STREAMING_CHUNK_LIMIT = sys.maxsize


def _only_for_thinking(convert: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda each: convert(each) if "thinking_blocks" in each or "provider_specific_fields" in each else each


# These change no other message, but take a fifth of a long conversation's step to find that out.
for _name in ("with_text_offsets_beside_thinking_blocks", "without_text_offsets"):
    if _convert := getattr(gpt_transformation, _name, None):
        setattr(gpt_transformation, _name, _only_for_thinking(_convert))


class Unlogged(Logging):  # type: ignore[misc]
    """litellm's record of a call, without the pricing and the copies for callbacks that take half of its time."""

    @classmethod
    def of(cls, arguments: Mapping[str, Any]) -> "Unlogged":
        model, call_id = arguments["model"], str(uuid.uuid4())
        record = cls(model, arguments["messages"], True, "acompletion", datetime.now(), call_id, "")
        record.update_environment_variables({"api_base": ""}, {}, model, "", stream_options=arguments["stream_options"])
        return record

    def claim_stream_success(self) -> bool:
        return False

    def _skip(self, *args: Any, **kwargs: Any) -> None:
        pass

    async def _skip_async(self, *args: Any, **kwargs: Any) -> None:
        pass

    pre_call = post_call = response_cost_calculator = failure_handler = _skip
    dispatch_success_handlers = async_failure_handler = dispatch_attempt_failure_handlers = _skip_async


class Chunks:
    """The chunks of a reply. Plain text, which is nearly all of them, skips litellm's costly second pass."""

    def __init__(self, stream: Any, on_text: OnDelta) -> None:
        self._stream, self._on_text = stream, on_text
        self._source: Any = None
        self.began = False
        # The latest that the provider reported.
        self._usage: Any = None
        # As the provider wrote it. litellm turns the reasons that it does not know, and some failures, into `stop`.
        self.finish_reason: str | None = None

    async def read(self, on_chunk: Callable[[Any], None]) -> None:
        stream = self._stream
        stream._async_build_complete_streaming_response = self._summed_up
        try:
            if stream.completion_stream is None:
                await stream.fetch_stream()
            if hasattr(stream.completion_stream, "__aiter__"):
                self._source, stream.completion_stream = stream.completion_stream, self
                self._watch_parser()
            async for chunk in stream:
                self.began = True
                on_chunk(chunk)
        finally:
            stream.completion_stream = self._source or stream.completion_stream
            await stream.aclose()

    @property
    def ended_properly(self) -> bool:
        """litellm makes up a finish reason for some streams that close without one."""
        if isinstance(self._source, gpt_transformation.OpenAIChatCompletionStreamingHandler):
            return bool(self.finish_reason)
        return bool(self._stream.received_finish_reason or self._stream.intermittent_finish_reason)

    @property
    def usage_reported(self) -> bool:
        return self._usage is not None

    @property
    def whole_usage(self) -> Any:
        """What the provider reported, if that needs no putting together."""
        usage = self._usage
        if not (getattr(usage, "prompt_tokens", 0) and getattr(usage, "completion_tokens", 0)):
            return None
        return usage if isinstance(usage, litellm.Usage) else litellm.Usage(**usage.model_dump(exclude_none=True))

    async def __aiter__(self) -> AsyncIterator[Any]:
        async for chunk in self._source:
            if isinstance(chunk, dict):
                self._usage = chunk.get("usage") or self._usage
                if any(chunk.values()):
                    yield chunk
            elif not (isinstance(chunk, BaseModel) and self._took(_filled(chunk))):
                yield chunk

    def __getattr__(self, name: str) -> Any:
        return getattr(self._source, name)

    async def _summed_up(self) -> Any:
        """litellm builds the whole reply twice for its usage, on a thread that stays and so forbids forking."""
        return None if self.whole_usage else self._stream._build_complete_streaming_response()

    def _took(self, chunk: dict[str, Any]) -> bool:
        self._usage = chunk.get("usage", self._usage)
        if len(choices := chunk.get("choices", ())) != 1:
            return False
        choice = _filled(choices[0])
        self.finish_reason = self.finish_reason or choice.get("finish_reason")
        if not self.began or "usage" in chunk or choice.keys() != {"delta"}:
            return False
        delta = _filled(choice["delta"])
        delta.pop("role", None)
        if len(delta) != 1:
            return False
        name, text = delta.popitem()
        if name not in _CHANNELS or not isinstance(text, str):
            return False
        self._on_text(_CHANNELS[name], text)
        return True

    def _watch_parser(self) -> None:
        if not (parse := getattr(self._source, "chunk_parser", None)):
            return

        def watched(chunk: Any) -> Any:
            if isinstance(chunk, dict):
                for each in chunk.get("choices") or chunk.get("candidates") or ():
                    self.finish_reason = each.get("finish_reason") or each.get("finishReason") or self.finish_reason
            return parse(chunk)

        self._source.chunk_parser = watched


def _filled(model: Any) -> dict[str, Any]:
    fields = vars(model) | (model.__pydantic_extra__ or {})
    return {name: value for name, value in fields.items() if value}


def reserve_for_forking() -> bool:
    """Keeps litellm's Rust runtime, whose threads no fork survives, from starting here. False if it is too late."""
    from litellm.rust_bridge import fork_guard

    try:
        fork_guard.reserve_process_for_forking("cuecard's resident worker")
    except fork_guard.NativeStateStartedBeforeFork:
        return False
    return True


async def close_clients() -> None:
    await litellm.close_litellm_async_clients()
    litellm.in_memory_llm_clients_cache.flush_cache()  # Or the next call would be given a closed one.
