"""Starts a session's next turn, or takes up its last one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

from cuecard.app.resuming import compiler_for, no_such_approval, record_answer, reply_of
from cuecard.app.thread import Thread
from cuecard.app.turn import Reply, TurnRun
from cuecard.cards.models import AgentCard, ServerCard
from cuecard.diagnostics import Diagnostic
from cuecard.engine.compiler import NO_EXTRAS, Compiler
from cuecard.engine.output import OutputType
from cuecard.engine.policy.compaction import compact_now
from cuecard.engine.toolkit import Extras
from cuecard.errors import CardError, CuecardError, JournalError
from cuecard.events import Listener
from cuecard.journal.history import Memory, messages_at
from cuecard.journal.steps import Past, read_past
from cuecard.messages import Message, Usage
from cuecard.registry.changes import renames
from cuecard.registry.snapshot import Snapshot

if TYPE_CHECKING:
    from cuecard.app.runtime import Runtime
    from cuecard.app.session import Session


@dataclass(frozen=True)
class _Plan:
    agent: str
    messages: Sequence[Message]
    output: OutputType | None
    compiler: Compiler
    extras: dict[str, Extras]
    memory: Memory
    past: Past | None


@dataclass(frozen=True)
class Starter:
    session: "Session"
    runtime: "Runtime"
    thread: Thread
    # The one agent that has the ToolCards, and whatever else the runtime was given for the start agent.
    host: str
    listeners: Sequence[Listener] = ()

    def chosen(self) -> str:
        live, agent = self.runtime.live, self.session.agent
        return agent if agent in live.compiler.snapshot.entries else live.registry.choose(agent)

    def extras(self, snapshot: Snapshot, agent: str, model: str | None) -> dict[str, Extras]:
        # If the host is a workflow, the first plain agent in it takes its place.
        entries, host = snapshot.entries, self.host
        while host in entries and not isinstance(card := entries[host].card, AgentCard):
            host = next((each for each, _ in card.calls()), "")
        given = replace(self.runtime.extras, tool_cards=() if host in snapshot.tool_cards else snapshot.tool_cards)
        extras = {host: given} if host in entries else {}
        own = extras.get(agent, NO_EXTRAS)
        servers = self.session.servers if isinstance(snapshot.cards[agent], ServerCard) else {}
        return extras | {agent: replace(own, model=model, servers={**own.servers, **servers})}

    async def begin(self, messages: list[Message], output: Any) -> Reply:
        """With no messages, the turn is one that compacts the history."""
        if self.thread.is_unfinished:
            await self._abandon()
        compiler, agent, recorder = self.runtime.live.compiler, self.chosen(), self.thread.recorder
        model, steering = self.session.model, self.session.steering
        wanted = None if output is None else OutputType.of(output)
        extras = self.extras(compiler.snapshot, agent, model)

        def record_start() -> None:
            recorder.use(compiler.snapshot)
            cards = [agent, *(name for each in extras.values() for name in each.tool_cards)]
            stored = {"sources": recorder.sources(compiler.snapshot, cards), "setup": recorder.data(self.runtime.setup)}
            wishes = {"host": self.host, "model": model, "output": wanted and dict(wanted.schema)}
            recorder.write("turn_started", agent, agent, input=recorder.stored(messages), **stored, **wishes)

        self.thread.last = None
        past = steering and Past(steering.journal, steering=steering.steering)
        return await self._run(_Plan(agent, messages, wanted, compiler, extras, self.thread.memory, past), record_start)

    async def resume(self, answering: tuple[int, str] | None, *, abandon: bool = False) -> Reply:
        thread, journal, live = self.thread, self.runtime.journal, self.runtime.live
        if not (saved := thread.load()).turns:
            raise CardError(Diagnostic("no-input", "the session has no turn to finish", None, "send a message"))
        turn, data = saved.turns[-1], saved.turns[-1].started.data
        if turn.status == "done" and not answering:
            return reply_of(turn, journal, self.runtime.snapshot)
        past, agent = read_past(journal, turn), turn.started.agent
        past.abandoned = abandon
        if answering and (turn.status != "waiting" or answering[0] not in (each.id for each in past.approvals())):
            raise no_such_approval(answering[0])
        compiler = compiler_for(turn, journal, live.compiler)
        if agent not in compiler.snapshot.entries:
            live.registry.choose(agent)

        def record_start() -> None:
            thread.recorder.use(compiler.snapshot, turn.started.turn)
            with journal.transaction():
                if answering:
                    record_answer(past, thread.recorder, *answering)
                histories = thread.recorder.changes(saved.memory, saved.before_last_turn)
                thread.recorder.write("turn_resumed", agent, agent, histories=histories)
            thread.memory = saved.before_last_turn
            for old, new in renames(compiler.snapshot, live.compiler.snapshot).items():
                self.session.follow_rename(old, new)  # Once the turn has ended.

        wanted = OutputType.of(data["output"]) if data.get("output") else None
        extras = replace(self, host=data["host"]).extras(compiler.snapshot, agent, data.get("model"))
        plan = _Plan(agent, messages_at(journal, data["input"]), wanted, compiler, extras, saved.before_last_turn, past)
        return await self._run(plan, record_start)

    async def _abandon(self) -> None:
        """Keeps what an unfinished turn had done, and gives each of its open calls a result."""
        agent = self.session.agent
        try:
            await replace(self, listeners=()).resume(None, abandon=True)
        except JournalError:
            raise
        except CuecardError:
            pass  # It ends in an error by design, and one whose cards are gone can only be left as it is.
        self.session.agent = agent
        self.session.apply_renames()

    async def _run(self, plan: _Plan, record_start: Callable[[], None]) -> Reply:
        session, thread = self.session, self.thread

        def start() -> None:
            record_start()
            thread.is_unfinished = True

        def count(agent: str, usage: Usage) -> None:
            session.usage_by_agent[agent] = session.usage_by_agent.get(agent, Usage()) + usage

        run = TurnRun(
            **vars(replace(plan, memory=dict(plan.memory))),
            model=self.runtime.models,
            recorder=thread.recorder,
            listeners=self.listeners,
            count=count,
            ask=session.ask or self.runtime.ask,
            inbox=session.inbox,
            grants=thread.grants,
            wrappers=session.wrappers,
            record_start=start,
            instead=None if plan.messages else partial(compact_now, model=plan.extras[plan.agent].model),
        )
        try:
            return await run.run()
        finally:
            if run.ended:
                thread.memory, thread.is_unfinished = run.memory, False
                thread.last = plan.agent, run.speaker, plan.memory
                session.agent = run.speaker if run.speakers or plan.past else session.agent
