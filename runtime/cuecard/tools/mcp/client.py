"""The MCP SDK's client over each transport."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import Any

import anyio
import httpx2
import mcp_types
from mcp import Client
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.message import SessionMessage

from cuecard import __version__
from cuecard.cards.servers import Server
from cuecard.cards.targets import endpoint_of
from cuecard.concurrency import cancelled
from cuecard.tools.mcp.stdio import StdioServer

_MODES = {"auto": "auto", "legacy": "legacy", "modern": "2026-07-28"}
# Without a handler, what the SDK logs would be printed with its traceback. We report failures ourselves.
logging.getLogger("mcp").addHandler(logging.NullHandler())
logging.getLogger("client").addHandler(logging.NullHandler())


@asynccontextmanager
async def connected(server: Server, stdio: StdioServer | None) -> AsyncIterator[Client]:
    """Enter and leave this in one task; the SDK allows nothing else."""
    async with AsyncExitStack() as stack:
        transport = _stdio_transport(stdio) if stdio else await _http_transport(server, stack)
        yield await stack.enter_async_context(
            Client(
                transport,
                mode="legacy" if server.kind == "sse" else _MODES[server.protocol_mode],
                client_info=mcp_types.Implementation(name="cuecard", version=__version__),
            )
        )


async def all_tools(client: Client) -> list[mcp_types.Tool]:
    if client.server_capabilities.tools is None and client.server_info is not None:
        return []
    tools: list[mcp_types.Tool] = []
    cursors: set[str | None] = set()
    cursor = None
    while cursor not in cursors:  # The last page has no cursor, like the first.
        cursors.add(cursor)
        page = await client.list_tools(cursor=cursor)
        tools, cursor = tools + page.tools, page.next_cursor or None
    return tools


async def _http_transport(server: Server, stack: AsyncExitStack) -> Any:
    url = server.url or ""
    headers = dict(server.headers)
    if server.access_token:
        headers["Authorization"] = f"Bearer {server.access_token.removeprefix('Bearer ')}"
    if server.kind == "sse":
        silence = server.read_transport_sse_timeout_seconds or 24 * 3600
        return sse_client(url, headers, server.http_timeout_seconds, silence, max_sse_event_size=None)
    timeout = httpx2.Timeout(server.http_timeout_seconds, read=server.http_read_timeout_seconds)
    http = await stack.enter_async_context(httpx2.AsyncClient(headers=headers, timeout=timeout))
    return streamable_http_client(endpoint_of(url), http_client=http, max_sse_event_size=None)


@asynccontextmanager
async def _stdio_transport(stdio: StdioServer) -> AsyncIterator[Any]:
    to_client, incoming = anyio.create_memory_object_stream[SessionMessage | Exception]()
    outgoing, from_client = anyio.create_memory_object_stream[SessionMessage]()

    async def read() -> None:
        with to_client, suppress(anyio.BrokenResourceError):
            async for line in stdio.lines():
                with suppress(ValueError):
                    text = line.decode(errors="replace")
                    await to_client.send(
                        SessionMessage(mcp_types.jsonrpc_message_adapter.validate_json(text, by_name=False))
                    )

    async def write() -> None:
        with from_client:
            async for each in from_client:
                stdio.process.write(each.message.model_dump_json(by_alias=True, exclude_unset=True).encode() + b"\n")

    pumps = [asyncio.create_task(read()), asyncio.create_task(write())]
    try:
        with incoming, outgoing:
            yield incoming, outgoing
    finally:
        for pump in pumps:
            pump.cancel()
        for pump in pumps:
            await cancelled(pump)
