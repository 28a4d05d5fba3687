import asyncio
import os
import weakref
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from cuecard.app.live import LiveCards
from cuecard.app.resuming import no_such_approval, waiting_approvals
from cuecard.app.session import Input, Session
from cuecard.app.setup import storable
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
from cuecard.journal.steps import Approval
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

if TYPE_CHECKING:
    from cuecard.app.replay import Replay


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
        save: bool = True,
        ask: Ask | None = None,
        worker: Model | None = None,
        need_keys: bool = True,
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
        models = ModelChoice(registry.settings, model, base_url, need_keys)
        self.live = LiveCards(registry, models, policy, self.emit, self._rename, self._extra_servers)
        self._extras = Extras(functions=tuple(FunctionTool(function=each) for each in function_tools), shell=shell)
        self._servers, self._save = servers, save and registry.settings.config.session_history is not False
        sources = {"agent_cards": agent_cards, "card_tools": card_tools, "config": config, "mcp_config": mcp_config}
        choices = {"agent": agent, "model": model, "base_url": base_url, "servers": servers, "shell": shell}
        self.setup = storable(sources | choices | vars(policy), layout)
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
        return replace(self._extras, servers={s.label: s for s in servers if s})

    @property
    def journal(self) -> Journal:
        if self._journal is None:
            home = self.snapshot.layout.home
            self._journal = Journal(home / JOURNAL_NAME if home and self._save else None)
        self._journal.seal.learn(self.snapshot.secrets)
        return self._journal

    def session(self, agent: str | None = None, *, id: str | None = None, label: str = "") -> Session:
        """A conversation that keeps its history. By default it is with the start agent.

        With an `id` that the journal has, it goes on from there. A `label` keeps it out of the person's own list.
        """
        name = self.live.registry.choose(agent or self._agent)
        return self.adopt(Session(self, name, self._agent or self.snapshot.start or name, id, label))

    def resume(self, session: str | None = None) -> Session:
        """A saved conversation, by its id or name. By default the latest."""
        row = self.journal.find(session)
        if live := [each for each in self._sessions if each.id == row.id]:
            return live[0]
        return self.adopt(Session(self, row.agent, self._agent or self.snapshot.start or row.agent, row.id))

    def adopt(self, session: Session) -> Session:
        self._sessions.add(session)
        return session

    def approvals(self, session: str | None = None) -> list[Approval]:
        """The questions that wait in the journal."""
        return waiting_approvals(self.journal, session)

    async def answer(self, approval: int, text: str, *, listener: Listener | None = None) -> Reply:
        """Answer a waiting question and finish its turn. Only the first answer counts, from whichever process."""
        return await self.resume(self._approval(approval).session).finish((approval, text), listener=listener)

    async def approve(self, approval: int) -> Reply:
        return await self.answer(approval, next(iter(self._approval(approval).question.choices), "yes"))

    async def deny(self, approval: int) -> Reply:
        return await self.answer(approval, next(reversed(self._approval(approval).question.choices), ""))

    async def replay(
        self,
        session: str | None = None,
        *,
        start: str | None = None,
        model: str | None = None,
        live_tools: bool = False,
    ) -> "Replay":
        """Run a saved conversation on today's cards, as a new session. From `start` on, model calls are new."""
        from cuecard.app.replay import replay

        return await replay(self, self.journal.find(session).id, start=start, model=model, live_tools=live_tools)

    async def run(
        self, agent: str | None, message: Input, *, attachments: Sequence[str | Path] = (), output: Any = None
    ) -> Reply:
        """One turn in a fresh conversation."""
        if self.watch:  # The agent may be one that was only just saved.
            await self.live.catch_up()
        reply = await (session := self.session(agent)).send(message, attachments=attachments, output=output)
        if not self.journal.path:  # No one can come back to it, and memory would grow with every run.
            self.journal.delete([session.id])
        return reply

    async def reload(self) -> Reloaded:
        """Read the files again. What would break the cards is held back, and the report says why."""
        return await self.live.reload()

    def use_model(self, model: str | None) -> None:
        """Set the model of cards that name none."""
        old = self.live.compiler
        self.setup["model"] = model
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

    def _approval(self, id: int) -> Approval:
        if found := [each for each in self.approvals() if each.id == id]:
            return found[0]
        raise no_such_approval(id)

    def _rename(self, old: str, new: str) -> None:
        self._agent = self.setup["agent"] = new if self._agent == old else self._agent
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
