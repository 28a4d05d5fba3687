"""The connections of a runtime. They live outside the snapshot, so an edit does not restart them."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

from cuecard.cards.models import ServerCard
from cuecard.cards.servers import Server
from cuecard.errors import ToolError
from cuecard.tools.mcp.connection import Connection
from cuecard.tools.mcp.served import Served
from cuecard.tools.tool import Tool

# A server that hangs would otherwise cost every turn its whole timeout.
_PAUSE_AFTER_HANG_SECONDS = 60


@dataclass(frozen=True)
class ServerState:
    name: str
    transport: str
    state: Literal["not started", "starting", "connected", "failed"]
    protocol_version: str = ""
    tools: int = 0
    # Kept after a new connection has mended it.
    last_error: str = ""
    needs_sign_in: bool = False


class ServerPool:
    def __init__(self, workspace: Path, wanted: Callable[[], Collection[str]]) -> None:
        """`wanted` gives the identities of the servers that the live cards use."""
        self._workspace, self._wanted = workspace, wanted
        self._connections: dict[str, Connection] = {}
        self._earlier_failures: dict[str, str] = {}
        self._users: Counter[str] = Counter()
        # Also those that have been replaced, until their last call and their process have ended.
        self._open: set[Connection] = set()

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
                self._forget(identity)

    def restart(self, server: Server) -> None:
        """The next use connects afresh."""
        self._forget(server.identity)

    def served(self, label: str, server: Server, card: ServerCard) -> Served:
        return Served(label, server, card, partial(self._connect, label, server))

    async def offer(self, label: str, server: Server, card: ServerCard) -> tuple[list[Tool], str]:
        """The server's tools that the card's filters let through, and its instructions."""
        return await self.served(label, server, card).offer()

    def state(self, label: str, server: Server) -> ServerState:
        if not (connection := self._connections.get(server.identity)):
            return ServerState(label, server.kind, "not started")
        version, error = connection.protocol_version, self._earlier_failures.get(server.identity, "")
        if connection.lost:
            error = connection.failure or "has exited"
            return ServerState(label, server.kind, "failed", last_error=error, needs_sign_in=connection.needs_sign_in)
        state: Literal["connected", "starting"] = "connected" if version else "starting"
        return ServerState(label, server.kind, state, version, len(connection.tools), error)

    async def close(self) -> None:
        self._connections.clear()
        await asyncio.gather(*(connection.close() for connection in self._open))

    async def _connect(self, label: str, server: Server) -> Connection:
        connection = self._connections.get(server.identity)
        if connection and connection.lost and not _is_resting(connection, server):
            failure = self._earlier_failures[server.identity] = connection.failure or "has exited"
            if connection.protocol_version and not server.reconnect_on_disconnect:
                raise ToolError(f"the MCP server `{label}` {failure}")
            connection.end()
            connection = None
        if not connection:
            new = connection = self._connections[server.identity] = Connection(label, server, self._workspace)
            self._open.add(new)
            new.owner.add_done_callback(lambda _: self._open.discard(new))
        await connection.ready(label)
        return connection

    def _forget(self, identity: str) -> None:
        self._earlier_failures.pop(identity, None)
        if connection := self._connections.pop(identity, None):
            connection.end("was shut down")


def _is_resting(connection: Connection, server: Server) -> bool:
    pause = min(_PAUSE_AFTER_HANG_SECONDS, 2 * server.connect_timeout_seconds)
    return connection.hung_at is not None and time.monotonic() < connection.hung_at + pause
