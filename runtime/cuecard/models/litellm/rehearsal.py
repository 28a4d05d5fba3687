"""Calls to a server of the process's own. litellm imports and builds so much on a first call that it takes a second."""

import asyncio
import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

from cuecard.messages import Message, ToolCall
from cuecard.models.litellm.model import LiteLLMModel
from cuecard.models.protocol import ModelRequest, ToolSpec
from cuecard.project.endpoints import Endpoint

_TOKENS = {"input_tokens": 1, "output_tokens": 1, "total_tokens": 2}
_CALL = {"index": 0, "id": "a", "type": "function", "function": {"name": "tool", "arguments": "{}"}}
_CHUNK = {"id": "a", "object": "chat.completion.chunk", "created": 1, "model": "gpt-4o"}
_RESPONSE = {"id": "a", "object": "response", "created_at": 1, "output": [], "status": "completed", "usage": _TOKENS}
_PLACE = {"item_id": "a", "output_index": 0, "content_index": 0}
_REPLIES: dict[tuple[str, str], list[dict[str, Any]]] = {
    ("openai", "openai/gpt-4o"): [
        _CHUNK | {"choices": [{"index": 0, "delta": {"content": "Hi"}}]},
        _CHUNK | {"choices": [{"index": 0, "delta": {"tool_calls": [_CALL]}, "finish_reason": "tool_calls"}]},
        _CHUNK | {"choices": [], "usage": {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2}},
    ],
    ("anthropic", "anthropic/claude-sonnet-4-5"): [
        {"type": "message_start", "message": {"id": "a", "usage": _TOKENS}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "Hi"}},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": _TOKENS},
    ],
    ("responses", "openai/responses/gpt-5.2"): [
        {"type": "response.created", "response": _RESPONSE},
        {"type": "response.output_text.delta", "delta": "Hi", **_PLACE},
        {"type": "response.completed", "response": _RESPONSE},
    ],
    ("google", "gemini/gemini-2.5-pro"): [
        {
            "candidates": [{"content": {"role": "model", "parts": [{"text": "Hi"}]}, "finishReason": "STOP"}],
            "usageMetadata": {"promptTokenCount": 1, "candidatesTokenCount": 1, "totalTokenCount": 2},
        }
    ],
}
_MESSAGES = (Message("user", "Go"), Message("assistant", calls=(ToolCall("a", "tool"),)), Message("tool", call_id="a"))
_TOOLS = (ToolSpec("tool", "A tool.", {"type": "object", "properties": {"text": {"type": "string"}}}),)


def rehearsals() -> Iterator[Callable[[], Message | None]]:
    """One for each wire format. Each leaves behind no connection, thread or event loop."""
    return (partial(_rehearse, *names) for names in _REPLIES)


def _rehearse(provider: str, route: str) -> Message | None:
    with suppress(Exception):  # Where even loopback is closed, the first real call is only slower.
        return asyncio.run(_call(provider, route))
    return None


async def _call(provider: str, route: str) -> Message:
    async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        length = re.search(rb"(?i)content-length: (\d+)", await reader.readuntil(b"\r\n\r\n"))
        await reader.readexactly(int(length[1]) if length else 0)
        events = "".join(f"data: {json.dumps(event)}\n\n" for event in _REPLIES[provider, route])
        writer.write(f"HTTP/1.0 200 OK\r\nContent-Type: text/event-stream\r\n\r\n{events}".encode())
        writer.close()

    model = LiteLLMModel()
    async with await asyncio.start_server(answer, "127.0.0.1", 0) as server:
        access = {"api_base": f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}", "api_key": "rehearsal"}
        endpoint = Endpoint(provider, route.rpartition("/")[2], route, {"timeout": 5}, access)
        try:
            return await model.complete(ModelRequest(endpoint, "Rehearse.", _MESSAGES, _TOOLS), lambda *_: None)
        finally:
            await model.close()
