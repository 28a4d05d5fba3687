import asyncio
import os
import weakref
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from cuecard.app.live import LiveCards
from cuecard.app.session import Input, Session
from cuecard.app.turn import Reply
from cuecard.cards.models import FunctionTool
from cuecard.cards.servers import Server
from cuecard.cards.tooling import RULE
from cuecard.concurrency import cancelled
from cuecard.diagnostics import Diagnostic, did_you_mean, errors_in
from cuecard.engine.compiler import Compiler
from cuecard.engine.context import Ask
from cuecard.engine.toolkit import Extras, Policy
from cuecard.errors import CardError
from cuecard.events import Event, Listener, Reloaded
from cuecard.journal.store import Journal
from cuecard.models.protocol import Model
from cuecard.models.router import ModelRouter
from cuecard.project.endpoints import ModelChoice
from cuecard.project.layout import JOURNAL_NAME
from cuecard.project.model_names import check_model
from cuecard.project.settings import find_layout
from cuecard.registry.registry import CardSource, Registry
from cuecard.registry.snapshot import Snapshot
from cuecard.registry.watcher import Watcher


class Runtime:
    """A set of cards, ready to run. Use it with `async with`, which ends its servers and its watcher."""

    def __init__(
        self,
        agent_cards: Sequence[CardSource] | None = None,
        card_tools: Sequence[CardSource] | None = None,
        *,
        function_tools: Sequence[Callable[..., Any]] = (),
        agent: str | None = None,
        model: str | None = None,
        base_url: str | None = None,
        watch: bool = False,
        workspace: str | Path | None = None,
        env: str | Path | None = None,
        noenv: bool = False,
        config: str | Path | None = None,
        servers: Sequence[str | Server] = (),
        mcp_config: Sequence[str | Path] = (),
        shell: bool = False,
        allow: Sequence[str] = (),
        tools: Sequence[str] | None = None,
        exclude_tools: Sequence[str] = (),
        hooks: bool = True,
        ask: Ask | None = None,
        worker: Model | None = None,
    ) -> None:
        """Loads the cards. A broken one is left out and shows in `diagnostics`; a broken config raises CardError."""
        layout = find_layout(Path(os.path.abspath(workspace or "")), env, config, use_home=not noenv)
        registry = Registry(layout, agent_cards, card_tools, mcp_config)
        unusable = [*registry.discovery.problems, *registry.config_errors]
        if model and not base_url:
            unusable += errors_in(check_model(model, None, None))
        unusable += _usage_errors(allow, [each for each in servers if isinstance(each, str)], registry.settings.servers)
        if unusable:
            raise CardError(*dict.fromkeys((*unusable, *errors_in(registry.diagnostics()))))
        policy = Policy(tuple(allow), None if tools is None else tuple(tools), tuple(exclude_tools), hooks)
        models = ModelChoice(registry.settings, model, base_url)
        self.live = LiveCards(registry, models, policy, self.emit, self._rename, self._extra_servers)
        self._extras = Extras(functions=tuple(FunctionTool(function=each) for each in function_tools), shell=shell)
        self._servers = servers
        self.models: Model = ModelRouter(worker)
        self.ask, self.watch = ask, watch
        self._agent = agent
        self._listeners: list[Listener] = []
        self._sessions: weakref.WeakSet[Session] = weakref.WeakSet()
        self._journal: Journal | None = None
        self._watching: asyncio.Task[None] | None = None

    async def __aenter__(self) -> Self:
        if self.watch:
            self._watching = asyncio.create_task(Watcher(self.live.registry, self.live.on_file_event).run())
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        try:
            if self._watching:
                await cancelled(self._watching)
            for session in list(self._sessions):
                await session.cancel()
            await self.live.resources.lifecycles.close()
        finally:
            await asyncio.gather(self.live.resources.servers.close(), self.models.close())
            if self._journal:
                self._journal.close()

    @property
    def snapshot(self) -> Snapshot:
        return self.live.registry.snapshot

    @property
    def diagnostics(self) -> list[Diagnostic]:
        """All that is wrong with the files, as of the last load."""
        return self.live.registry.diagnostics()

    @property
    def extras(self) -> Extras:
        """What the start agent has besides its card."""
        known = self.snapshot.settings.servers
        servers = [known.get(each) if isinstance(each, str) else each for each in self._servers]
        return replace(self._extras, tool_cards=self.snapshot.tool_cards, servers={s.label: s for s in servers if s})

    @property
    def journal(self) -> Journal:
        if self._journal is None:
            home = self.snapshot.layout.home
            self._journal = Journal(home / JOURNAL_NAME if home else None)
        return self._journal

    def session(self, agent: str | None = None) -> Session:
        """A conversation that keeps its history. By default it is with the start agent."""
        name = self.live.registry.choose(agent or self._agent)
        session = Session(self, name, host=self._agent or self.snapshot.start or name)
        self._sessions.add(session)
        return session

    async def run(
        self, agent: str | None, message: Input, *, attachments: Sequence[str | Path] = (), output: Any = None
    ) -> Reply:
        """One turn in a fresh conversation."""
        if self.watch:  # The agent may be one that was only just saved.
            await self.live.catch_up()
        return await self.session(agent).send(message, attachments=attachments, output=output)

    async def reload(self) -> Reloaded:
        """Read the files again. What would break the cards is held back, and the report says why."""
        return await self.live.reload()

    def use_model(self, model: str) -> None:
        """Set the model of cards that name none."""
        old = self.live.compiler
        self.live.compiler = Compiler(old.snapshot, replace(old.models, model=model), old.resources)

    def subscribe(self, listener: Listener) -> Callable[[], None]:
        """Calls the listener with every event of every session, and of reloads. Returns the way to stop that."""
        self._listeners.append(listener)
        return lambda: self._listeners.remove(listener)

    def emit(self, event: Event) -> None:
        for listener in tuple(self._listeners):
            try:
                listener(event)
            except Exception as error:  # A reader of events must not be able to break the turn that it reads.
                asyncio.get_running_loop().call_exception_handler({"message": "a listener failed", "exception": error})

    def _rename(self, old: str, new: str) -> None:
        self._agent = new if self._agent == old else self._agent
        for session in self._sessions:
            session.follow_rename(old, new)

    def _extra_servers(self) -> list[Server]:
        return [
            *self.extras.servers.values(),
            *(each for session in self._sessions for each in session.servers.values()),
        ]


def _usage_errors(allow: Sequence[str], servers: Sequence[str], known: Collection[str]) -> Iterator[Diagnostic]:
    for rule in allow:
        if not RULE.fullmatch(rule):
            yield Diagnostic("bad-value", f"`{rule}` is not a permission rule", None, "write `tool` or `tool(pattern)`")
    for name in servers:
        if name not in known:
            help = did_you_mean(name, known, "define it under `mcp.servers` in the config, or in `.mcp.json`")
            yield Diagnostic("unknown-server", f"no MCP server is named `{name}`", None, help)
