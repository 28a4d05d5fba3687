"""The MCP servers of the agent that a session speaks to: their state, prompts and resources."""

from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import TypeVar

from pydantic import ValidationError

from cuecard.app.runtime import Runtime
from cuecard.app.session import Session
from cuecard.cards.servers import Server
from cuecard.concurrency import preload, together
from cuecard.diagnostics import Diagnostic, did_you_mean, listed
from cuecard.errors import CardError, ToolError
from cuecard.messages import Message
from cuecard.tools.mcp.pool import ServerState
from cuecard.tools.mcp.served import Prompt, Resource, Served

__all__ = ["Prompt", "Resource", "ServerState", "Servers", "server_for"]

T = TypeVar("T")


def server_for(target: str, known: Mapping[str, Server], name: str | None = None) -> Server:
    """A known server by its name, or a new one from a URL, a package or a command line."""
    if target in known:
        return known[target]
    try:
        return Server.model_validate({"target": target, "name": name})
    except ValidationError as failure:
        error = failure.errors()[0]
        raise CardError(Diagnostic("bad-value", error["msg"], None, error.get("ctx", {}).get("help"))) from None


class Servers:
    """A server that fails raises ToolError. The card's `prompts` and `resources` filters hold here too."""

    def __init__(self, runtime: Runtime, session: Session) -> None:
        self._runtime, self._session = runtime, session
        self._pool = runtime.live.resources.servers

    def states(self) -> list[ServerState]:
        """Starts nothing."""
        states = (self._pool.state(name, server) for name, server in self._session.agent_servers()[1].items())
        return [replace(each, last_error=self._runtime.snapshot.secrets.mask(each.last_error)) for each in states]

    async def connect(self, target: str, name: str | None = None) -> ServerState:
        """Gives the agent one more server for this session: a configured one by name, a URL or a command line."""
        present = self._session.agent_servers()[1]
        server = server_for(target, {**self._runtime.snapshot.settings.servers, **present}, name)
        name = name or (target if target in present else server.label)
        if name in present and present[name].identity != server.identity:
            message = f"another server is already named `{name}`"
            raise CardError(Diagnostic("server-collision", message, None, "give this one another name"))
        if server.builtin_tools:
            message = f"`{name}` stands for built-in tools, and is no server to connect to"
            raise CardError(Diagnostic("bad-value", message, None, "name it in the card's `servers`"))
        if name not in present:
            self._session.servers[name] = server
        try:
            return await self._start(name, afresh=self._pool.state(name, server).state == "failed")
        except BaseException:
            # One that wants a sign-in stays, or there would be no name to sign in to.
            if name not in present and not self._pool.state(name, server).needs_sign_in:
                self.disconnect(name)
            raise

    def disconnect(self, name: str) -> None:
        if not self._session.servers.pop(name, None):
            self._named(name)
            message = f"`{name}` was not added in this session"
            raise CardError(Diagnostic("bad-value", message, None, "remove it from the card or the command line"))
        self._pool.prune()

    async def reconnect(self, name: str) -> ServerState:
        return await self._start(name, afresh=True)

    async def sign_in(self, name: str, show: Callable[[str], None]) -> ServerState:
        """Opens a browser, and gives `show` the address in case that fails."""
        await preload("cuecard.tools.mcp.oauth")
        from cuecard.tools.mcp.oauth import sign_in

        with self._using(name) as served:
            await sign_in(served.server, show)
        return await self.reconnect(name)

    async def prompts(self) -> list[Prompt]:
        """Of every server that answers. `states` tells of the others."""
        return await self._of_all(Served.prompts)

    async def resources(self) -> list[Resource]:
        """Of every server that answers, templates included."""
        return await self._of_all(Served.resources)

    async def prompt(self, server: str, name: str, arguments: Mapping[str, str] | None = None) -> list[Message]:
        """Messages for `Session.send`."""
        with self._using(server) as served:
            return await served.prompt(name, dict(arguments or {}))

    async def resource(self, server: str, uri: str) -> Message:
        """A message for `Session.send`, to go before the person's own."""
        with self._using(server) as served:
            content = await served.resource(uri)
        return replace(content, text=f'<resource server="{server}" uri="{uri}">\n{content.text}\n</resource>')

    async def _start(self, name: str, *, afresh: bool) -> ServerState:
        with self._using(name) as served:
            if afresh:
                self._pool.restart(served.server)
            await served.offer()
        return next(state for state in self.states() if state.name == name)

    async def _of_all(self, listing: Callable[[Served], Awaitable[list[T]]]) -> list[T]:
        errors: list[ToolError] = []

        async def of(name: str) -> list[T]:
            try:
                with self._using(name) as served:
                    return await listing(served)
            except ToolError as error:
                errors.append(error)
                return []

        found = [each for items in await together(map(of, self._session.agent_servers()[1])) for each in items]
        if errors and not found:
            raise errors[0]
        return found

    def _named(self, name: str) -> Served:
        card, servers = self._session.agent_servers()
        if not card or name not in servers:
            help = did_you_mean(name, servers, f"it has {listed(servers) or 'none'}")
            message = f"`{self._session.agent}` has no MCP server named `{name}`"
            raise CardError(Diagnostic("unknown-server", message, None, help))
        return self._pool.served(name, servers[name], card)

    @contextmanager
    def _using(self, name: str) -> Iterator[Served]:
        served, snapshot = self._named(name), self._runtime.snapshot
        for variables in (snapshot.settings.variables, snapshot.entries[self._session.agent].variables):
            variables.require(served.server)
        try:
            with self._pool.using([served.server]):
                yield served
        except ToolError as error:
            raise ToolError(snapshot.secrets.mask(str(error))) from None
