"""The SDK's streams of messages, over a process or over HTTP."""

import asyncio
import json
from collections.abc import AsyncIterable, AsyncIterator, Callable
from contextlib import asynccontextmanager, nullcontext, suppress
from typing import Any, Self

import anyio
import httpx2
import mcp_types
from mcp.client.sse import sse_client
from mcp.client.streamable_http import MCP_SESSION_ID, streamable_http_client
from mcp.shared.message import SessionMessage

from cuecard.cards.servers import Server
from cuecard.concurrency import cancelled
from cuecard.tools.mcp.stdio import MAX_MESSAGE_BYTES, StdioServer


@asynccontextmanager
async def over_stdio(stdio: StdioServer, on_end: Callable[[], None]) -> AsyncIterator[Any]:
    async def messages() -> AsyncIterator[SessionMessage]:
        async for line in stdio.lines():
            with suppress(ValueError, RecursionError):
                # Not pydantic's parser, which refuses the half of a surrogate pair that JavaScript may cut off.
                data = json.loads(line.decode(errors="replace"))
                yield SessionMessage(mcp_types.jsonrpc_message_adapter.validate_python(data, by_name=False))

    async with _relayed(messages(), on_end) as incoming:
        yield incoming, _Input(stdio)


@asynccontextmanager
async def over_http(
    server: Server, auth: httpx2.Auth | None, on_refusal: Callable[[str], None], on_end: Callable[[], None]
) -> AsyncIterator[Any]:
    """`on_refusal` is told the status of each refused message, which the SDK hides, and "" for the others."""
    hang_up = anyio.CancelScope()

    async def inspect(response: httpx2.Response) -> None:
        if not response.headers.get("content-type", "").startswith("text/event-stream"):
            response.stream = _Limited(response.stream)  # The SDK limits only events.
        if response.request.method != "POST":
            return
        status = response.status_code
        on_refusal(f"HTTP {status} {response.reason_phrase}" if response.is_error else "")
        if response.is_error and not (auth and status in (401, 403)):
            hang_up.cancel()  # Over SSE, the SDK would leave the refused request waiting.
        # The protocol wants 404 for a forgotten session, but many servers answer 400.
        has_session = MCP_SESSION_ID in response.request.headers
        if has_session and status == 400 and b"session" in (await response.aread()).lower():
            response.status_code = 404

    is_sse = server.kind == "sse"
    silence = server.read_transport_sse_timeout_seconds if is_sse else server.http_read_timeout_seconds
    http = httpx2.AsyncClient(
        headers=server.http_headers,
        auth=auth,
        timeout=httpx2.Timeout(server.http_timeout_seconds, read=silence),
        limits=httpx2.Limits(max_connections=None),  # Each running call holds one.
        event_hooks={"response": [inspect]},
    )
    if is_sse:
        sse = sse_client(
            server.endpoint, httpx_client_factory=lambda *_, **__: http, max_sse_event_size=MAX_MESSAGE_BYTES
        )
        async with sse as (messages, outgoing), _relayed(messages, on_end, hang_up) as incoming:
            yield incoming, outgoing
        return
    transport = streamable_http_client(
        server.endpoint, http_client=http, max_sse_event_size=MAX_MESSAGE_BYTES, keep_open_on_network_error=True
    )
    async with http, transport as streams:
        yield streams


@asynccontextmanager
async def _relayed(
    messages: AsyncIterable[Any], on_end: Callable[[], None], hang_up: anyio.CancelScope | None = None
) -> AsyncIterator[Any]:
    """The messages as a stream. The SDK would notice their end only at the next request."""
    to_client, incoming = anyio.create_memory_object_stream[Any]()

    async def relay() -> None:
        with to_client:
            with hang_up or nullcontext():
                async for message in messages:
                    await to_client.send(message)
            on_end()

    task = asyncio.create_task(relay())
    try:
        with incoming:
            yield incoming
    finally:
        await cancelled(task)


class _Limited(httpx2.AsyncByteStream):
    def __init__(self, body: Any) -> None:
        self._body = body

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async for chunk in self._body:
            if (size := size + len(chunk)) > MAX_MESSAGE_BYTES:
                raise httpx2.ReadError("the reply is larger than the limit of 64 MiB")
            yield chunk

    async def aclose(self) -> None:
        await self._body.aclose()


class _Input:
    """A process's stdin as the SDK's write stream."""

    def __init__(self, stdio: StdioServer) -> None:
        self._write = stdio.process.write

    async def send(self, item: SessionMessage) -> None:
        self._write(item.message.model_dump_json(by_alias=True, exclude_unset=True).encode() + b"\n")

    async def aclose(self) -> None:
        pass

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        pass
