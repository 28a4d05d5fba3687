"""The connections of a runtime. They live outside the snapshot, so an edit does not restart them."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TYPE_CHECKING

from cuecard.cards.models import ServerCard
from cuecard.cards.servers import Server
from cuecard.errors import ToolError
from cuecard.tools.mcp.connection import Connection
from cuecard.tools.tool import Arguments, Output, Tool

if TYPE_CHECKING:
    import mcp_types

# A server that hangs would otherwise cost every turn its whole timeout.
_PAUSE_AFTER_HANG_SECONDS = 60


class ServerPool:
    def __init__(self, workspace: Path, wanted: Callable[[], Collection[str]]) -> None:
        """`wanted` gives the identities of the servers that the live cards use."""
        self._workspace, self._wanted = workspace, wanted
        self._connections: dict[str, tuple[Connection, float]] = {}
        self._users: Counter[str] = Counter()
        self._closing: set[asyncio.Task[None]] = set()

    @contextmanager
    def using(self, servers: Iterable[Server]) -> Iterator[None]:
        """Keeps these servers alive through a reload that replaces them."""
        identities = Counter(server.identity for server in servers)
        self._users += identities
        try:
            yield
        finally:
            self._users -= identities
            if identities:
                self.prune()

    def prune(self) -> None:
        if idle := self._connections.keys() - self._users.keys():
            for identity in idle.difference(self._wanted()):
                self._retire(identity)

    async def connect(self, label: str, server: Server) -> Connection:
        if server.identity in self._connections:
            connection, began = self._connections[server.identity]
            pause = server.connect_timeout_seconds + min(_PAUSE_AFTER_HANG_SECONDS, 2 * server.connect_timeout_seconds)
            resting = connection.timed_out and time.monotonic() < began + pause
            if connection.lost and connection.tools and not server.reconnect_on_disconnect:
                raise ToolError(f"the MCP server `{label}` {connection.failure or 'has exited'}")
            if connection.lost and not resting:
                self._retire(server.identity)
        if server.identity not in self._connections:
            self._connections[server.identity] = Connection(server, self._workspace), time.monotonic()
        connection = self._connections[server.identity][0]
        await connection.ready(label)
        return connection

    async def offer(self, label: str, server: Server, card: ServerCard) -> tuple[list[Tool], str]:
        """The server's tools that the card's filters let through, and its instructions."""
        globs, meta = card.tools.get(label), card.params.mcp_metadata

        def as_tool(listed: "mcp_types.Tool") -> Tool:
            async def call(arguments: Arguments, context: object) -> Output:
                return await (await self.connect(label, server)).call(label, listed.name, arguments, meta)

            return Tool(f"{label}__{listed.name}", listed.description or "", listed.input_schema, call)

        connection = await self.connect(label, server)
        allowed = (t for t in connection.tools if globs is None or any(fnmatchcase(t.name, glob) for glob in globs))
        return [as_tool(listed) for listed in allowed], connection.instructions if server.include_instructions else ""

    async def close(self) -> None:
        for identity in list(self._connections):
            self._retire(identity)
        await asyncio.gather(*self._closing)

    def _retire(self, identity: str) -> None:
        task = asyncio.create_task(self._connections.pop(identity)[0].close())
        self._closing.add(task)
        task.add_done_callback(self._closing.discard)
