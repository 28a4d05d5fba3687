"""One live connection to one server, from its start to the end of its process."""

import asyncio
import json
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cuecard.cards.content import from_blocks
from cuecard.cards.servers import Server
from cuecard.concurrency import cancelled, preload
from cuecard.errors import ToolError, cause_of
from cuecard.tools.mcp.stdio import StdioServer
from cuecard.tools.tool import Arguments, Output

if TYPE_CHECKING:
    import mcp_types
    from mcp import Client


class Connection:
    _client: "Client"

    def __init__(self, server: Server, workspace: Path) -> None:
        self._server, self._workspace = server, workspace
        self._stdio: StdioServer | None = None
        self._settled, self._closing = asyncio.Event(), asyncio.Event()
        self.tools: list[mcp_types.Tool] = []
        self.instructions = ""
        # Why the connection is of no more use, as the end of a sentence about the server.
        self.failure: str | None = None
        self.timed_out = False
        self._owner = asyncio.create_task(self._own())

    @property
    def lost(self) -> bool:
        return self.failure is not None or bool(self._stdio and self._stdio.process.output_ended.is_set())

    async def ready(self, label: str) -> None:
        await self._settled.wait()
        if self.failure:
            raise ToolError(f"the MCP server `{label}` {self.failure}")

    async def call(self, label: str, tool: str, arguments: Arguments, meta: Mapping[str, Any] | None) -> Output:
        from mcp.shared.exceptions import ConnectionClosedError

        try:
            async with asyncio.timeout(self._server.read_timeout_seconds):
                result = await self._client.call_tool(tool, dict(arguments), meta=meta)  # type: ignore[arg-type]
        except TimeoutError:
            problem = f"did not answer `{tool}` within {self._server.read_timeout_seconds:g}s (`read_timeout_seconds`)"
            raise ToolError(f"the MCP server `{label}` {await self._explain(problem)}") from None
        except Exception as error:
            if self.lost or isinstance(error, ConnectionClosedError):
                self.failure = self.failure or await self._explain("closed the connection")
                raise ToolError(f"during `{tool}`, the MCP server `{label}` {self.failure}") from error
            raise ToolError(f"the MCP server `{label}` failed in `{tool}`: {cause_of(error)}") from error
        text, attachments = from_blocks([block.model_dump(mode="json", by_alias=True) for block in result.content])
        if not text and result.structured_content is not None:
            text = json.dumps(result.structured_content, ensure_ascii=False)
        if result.is_error:
            raise ToolError(text or f"`{tool}` failed and gave no reason")
        return Output(text, attachments)

    async def close(self) -> None:
        self._closing.set()
        if self._settled.is_set():
            await asyncio.wait([self._owner], timeout=5)
        await cancelled(self._owner)

    async def _own(self) -> None:
        server, was_ready = self._server, False
        try:
            if server.kind == "stdio":  # First, so that the server starts while the SDK is imported.
                self._stdio = await StdioServer.start(server, self._workspace)
            await preload("cuecard.tools.mcp.client")
            from cuecard.tools.mcp.client import all_tools, connected

            async with (
                asyncio.timeout(server.connect_timeout_seconds) as limit,
                connected(server, self._stdio) as client,
            ):
                self._client, self.tools = client, await all_tools(client)
                self.instructions = client.instructions or ""
                limit.reschedule(None)
                was_ready = True
                self._settled.set()
                await self._closing.wait()
        except TimeoutError:
            self.timed_out = True
            problem = f"did not answer within {server.connect_timeout_seconds:g}s (`connect_timeout_seconds`)"
            self.failure = await self._explain(problem)
        except Exception as error:
            verb = (
                "was lost" if was_ready else "could not be started" if server.kind == "stdio" else "cannot be reached"
            )
            self.failure = await self._explain(f"{verb}: {cause_of(error)}")
        finally:
            self.failure = self.failure or "was shut down"
            self._settled.set()
            if self._stdio:
                await self._stdio.process.stop(at_once=not was_ready)

    async def _explain(self, problem: str) -> str:
        code, stderr = await self._stdio.last_words() if self._stdio else (None, "")
        if code is not None:
            problem = f"exited with code {code}" if code >= 0 else f"was killed by signal {-code}"
        return f"{problem}; the end of its stderr:\n{stderr}" if stderr else problem
