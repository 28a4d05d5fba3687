"""One live connection to one server, from its start to the end of its process."""

import asyncio
import contextvars
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from cuecard.cards.servers import Server
from cuecard.concurrency import cancelled, preload
from cuecard.errors import CuecardError, ToolError
from cuecard.tools.mcp.calls import Calls
from cuecard.tools.mcp.stdio import StdioServer
from cuecard.tools.tool import Caller

if TYPE_CHECKING:
    import mcp_types
    from mcp import Client

T = TypeVar("T")
_GOODBYE_SECONDS = 3


class NeverRanError(ToolError):
    """The server turned the request away unread, so it is safe to repeat on a new connection."""


class Connection:
    _client: "Client"

    def __init__(self, label: str, server: Server, workspace: Path) -> None:
        self._label, self._server, self._workspace = label, server, workspace
        self._stdio: StdioServer | None = None
        self._calls = Calls()
        self._settled, self._ending, self._listing = asyncio.Event(), asyncio.Event(), asyncio.Lock()
        self._stale, self._refusal = True, ""
        self.tools: list[mcp_types.Tool] = []
        self.has_resources = False
        self.instructions = ""
        # Set once the server has been ready.
        self.protocol_version = ""
        # Why the connection is of no more use, as the end of a sentence about the server.
        self.failure: str | None = None
        self.hung_at: float | None = None
        self.needs_sign_in = False
        # In a context of its own, or it would hold on to the turn that happened to start it.
        self.owner = asyncio.create_task(self._own(), context=contextvars.Context())

    @property
    def lost(self) -> bool:
        return self._ending.is_set() or bool(self.protocol_version and self._stdio and self._stdio.gone)

    async def ready(self, label: str) -> None:
        await self._settled.wait()
        if not self.protocol_version:
            raise ToolError(f"the MCP server `{label}` {self.failure}")

    async def request(
        self, label: str, what: str, send: "Callable[[Client], Awaitable[T]]", caller: Caller | None = None
    ) -> T:
        """However it fails, the ToolError names the server and `what`."""
        from cuecard.tools.mcp.client import describe, ends_the_connection, never_ran

        seconds = self._server.read_timeout_seconds if caller else self._server.connect_timeout_seconds
        try:
            async with self._calls.running(label, caller, seconds):
                return await send(self._client)
        except TimeoutError:
            setting = "read_timeout_seconds" if caller else "connect_timeout_seconds"
            problem = await self._explain(f"did not answer {what} within {seconds:g}s (`{setting}`)")
            raise ToolError(f"the MCP server `{label}` {problem}") from None
        except Exception as error:
            if isinstance(error, CuecardError) and not isinstance(error, ToolError):
                raise
            cause = describe(error, label, self._refusal)
            if not (ends_the_connection(error) or self.lost):
                raise ToolError(f"the MCP server `{label}` failed in {what}: {cause}") from error
            self.end(await self._explain(f"was lost: {cause}"))
            kind = NeverRanError if never_ran(error) else ToolError
            raise kind(f"during {what}, the MCP server `{label}` {self.failure}") from error

    async def catch_up(self, label: str) -> None:
        """List the tools again if the server has said that they changed."""
        if self._stale or self._listing.locked():
            async with self._listing:
                await self.request(label, "`tools/list`", self._list)

    def end(self, failure: str | None = None) -> None:
        """The connection closes, and its process ends, once the running calls have finished."""
        self.failure = self.failure or failure
        self._ending.set()
        if not self._settled.is_set() and not self.owner.cancelling():
            self.owner.cancel()
            self._settled.set()

    async def close(self) -> None:
        self.end("was shut down")
        await asyncio.wait([self.owner], timeout=_GOODBYE_SECONDS)
        await cancelled(self.owner)

    async def _own(self) -> None:
        server = self._server
        probe = server.protocol_mode != "legacy" and server.kind != "sse"
        try:
            await self._serve(probe)
            exited = self._stdio and self._stdio.gone and not self.protocol_version
            if exited and probe and server.protocol_mode == "auto":
                # Some servers exit when the first thing that they read is not the handshake.
                await self._stop_process()
                self.failure = None
                await self._serve(probe=False)
        finally:
            self.failure = self.failure or "was shut down"
            self._ending.set()
            self._settled.set()
            await self._stop_process()

    async def _stop_process(self) -> None:
        if self._stdio:
            await self._stdio.process.stop(at_once=not self.protocol_version)

    async def _serve(self, probe: bool) -> None:
        server = self._server
        try:
            if server.connector_id:
                raise ToolError("connectors that a model's vendor hosts are not supported; give a `target`")
            if server.kind == "stdio":  # First, so that the server starts while the SDK is imported.
                self._stdio = await StdioServer.start(server, self._workspace)
            await preload("cuecard.tools.mcp.client")
            async with asyncio.timeout(server.connect_timeout_seconds) as limit, self._new_client(probe) as client:
                await self._attend(client, limit)
        except TimeoutError:
            self.hung_at = time.monotonic()
            problem = f"did not answer within {server.connect_timeout_seconds:g}s (`connect_timeout_seconds`)"
            self.failure = await self._explain(problem)
        except Exception as error:
            await preload("cuecard.tools.mcp.client")
            from cuecard.tools.mcp.client import describe, wants_sign_in

            self.needs_sign_in = wants_sign_in(error)
            verb = "was lost" if self.protocol_version else "cannot be used"
            self.failure = self.failure or await self._explain(f"{verb}: {describe(error, self._label, self._refusal)}")

    def _new_client(self, probe: bool) -> "Client":
        from cuecard.tools.mcp import answers, client, oauth, transports

        def on_end() -> None:
            if self.protocol_version:
                self._ending.set()

        def on_refusal(status: str) -> None:
            self._refusal = status

        server = self._server
        transport: Any
        if self._stdio:
            transport = transports.over_stdio(self._stdio, on_end)
        else:
            auth = oauth.TokenWhenAsked(server) if server.uses_oauth else None
            transport = transports.over_http(server, auth, on_refusal, on_end)
        callbacks = answers.callbacks(server, self._workspace, self._calls)
        return client.client_for(server, transport, probe, self._changed, **callbacks)

    async def _attend(self, client: "Client", limit: asyncio.Timeout) -> None:
        from cuecard.tools.mcp.client import is_modern, listen

        if self._server.protocol_mode == "modern" and not is_modern(client):
            raise ToolError(f"it speaks MCP {client.protocol_version}, and `protocol_mode` is `modern`")
        listening = asyncio.Event()
        chores = [asyncio.create_task(listen(client, listening, self._changed))]
        try:
            await listening.wait()
            await self._list(client)
            limit.reschedule(None)
            self._client, self.instructions = client, client.instructions or ""
            self.protocol_version = client.protocol_version
            self._settled.set()
            chores.append(asyncio.create_task(self._keep_pinging(client)))
            await self._ending.wait()
            problem = f"was lost: {self._refusal}" if self._refusal else "closed the connection"
            self.failure = self.failure or await self._explain(problem)
            await self._calls.idle.wait()
        finally:
            for chore in chores:
                chore.cancel()
            await asyncio.wait(chores)

    def _changed(self) -> None:
        self._stale = True

    async def _list(self, client: "Client") -> None:
        from cuecard.tools.mcp.client import everything, has_resources

        if self._stale:
            self._stale = False
            try:
                self.tools, self.has_resources = await everything(client, "tools"), await has_resources(client)
            except BaseException:
                self._stale = True
                raise

    async def _keep_pinging(self, client: "Client") -> None:
        from cuecard.tools.mcp.client import ends_the_connection, ping

        seconds, missed = self._server.ping_interval_seconds, 0
        while seconds > 0 and missed < self._server.max_missed_pings:
            await asyncio.sleep(0 if missed else seconds)
            await self._calls.idle.wait()  # A server that is busy with a call may well not answer.
            try:
                async with asyncio.timeout(seconds):
                    await ping(client)
                missed = 0
            except TimeoutError:
                missed = missed + 1 if self._calls.idle.is_set() else 0
            except Exception as error:
                if ends_the_connection(error):
                    self.end(await self._explain("closed the connection"))
                    return
                missed = 0  # A refusal is a sign of life too.
        if missed:
            self.end(await self._explain(f"did not answer {missed} pings in a row"))

    async def _explain(self, problem: str) -> str:
        return await self._stdio.explain(problem) if self._stdio else problem
