import asyncio
import uuid
from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cuecard.app.attachments import with_files
from cuecard.app.resuming import compiler_for, no_such_approval, record_answer, reply_of
from cuecard.app.thread import Thread
from cuecard.app.turn import Reply, TurnRun
from cuecard.cards.models import AgentCard, ServerCard
from cuecard.cards.servers import Server
from cuecard.concurrency import cancelled
from cuecard.diagnostics import Diagnostic
from cuecard.engine.agent import specs
from cuecard.engine.compiler import NO_EXTRAS, Compiler
from cuecard.engine.context import Ask, Wrapper
from cuecard.engine.output import OutputType
from cuecard.engine.policy.compaction import compact_now
from cuecard.engine.toolkit import Extras
from cuecard.errors import CardError, CuecardError, JournalError
from cuecard.events import Event, Listener, ModelFinished
from cuecard.journal.history import Memory, messages_at, read_session
from cuecard.journal.records import Status
from cuecard.journal.steps import Past, read_past
from cuecard.messages import Message, Usage, well_formed
from cuecard.models.protocol import ToolSpec
from cuecard.registry.snapshot import Snapshot

if TYPE_CHECKING:
    from cuecard.app.runtime import Runtime

Input = str | Message | Sequence[Message]
Paths = Sequence[str | Path]
Listeners = Sequence[Listener]


class Session:
    """A conversation. It lives outside the snapshot, so it outlives every edit, and is saved as it goes."""

    def __init__(self, runtime: "Runtime", agent: str, host: str, id: str | None = None, label: str = "") -> None:
        self.agent = agent
        # These two apply to the agent that is spoken to: a model in place of its own, and more MCP servers.
        self.model: str | None = None
        self.servers: dict[str, Server] = {}
        # Asks this conversation's person, in place of the runtime's `ask`.
        self.ask: Ask | None = None
        # Around every step, outside its hooks and permissions: for stand-in results and the like.
        self.wrappers: tuple[Wrapper, ...] = ()
        # For a replay: the turn whose steering messages are to arrive again.
        self.steering: Past | None = None
        self.usage_by_agent: dict[str, Usage] = {}
        # Sent during a turn. What the turn did not take in is still here after it.
        self.inbox: deque[Message] = deque()
        self._runtime = runtime
        # The one agent that has the ToolCards, and whatever else the runtime was given for the start agent.
        self._host = host
        self._renames: list[tuple[str, str]] = []
        self._one_at_a_time = asyncio.Lock()
        self._turns: set[asyncio.Task[Reply]] = set()
        self._thread = Thread(lambda: runtime.journal, id or uuid.uuid4().hex, label)
        if id:
            self.agent = self._thread.load().agent or agent

    @property
    def id(self) -> str:
        return self._thread.id

    @property
    def status(self) -> Status:
        return self._thread.status

    @property
    def history(self) -> tuple[Message, ...]:
        """What the current agent remembers."""
        return self._thread.memory.get(self.agent, ())

    @property
    def usage(self) -> Usage:
        return sum(self.usage_by_agent.values(), Usage())

    async def send(
        self, message: Input, *, attachments: Paths = (), output: Any = None, listener: Listener | None = None
    ) -> Reply:
        """`output` is a JSON Schema or a type, such as a pydantic model, that `reply.value` will have."""
        return await self._start(partial(self._new_turn, self._messages(message, attachments), output, listener))

    async def stream(
        self, message: Input, *, attachments: Paths = (), output: Any = None
    ) -> AsyncGenerator[Event, None]:
        """The turn's events as they happen. A failure is an event and then raised. Leaving early cancels the turn."""
        events: asyncio.Queue[Event | None] = asyncio.Queue()
        turn = self._start(partial(self._new_turn, self._messages(message, attachments), output, events.put_nowait))
        turn.add_done_callback(lambda _: events.put_nowait(None))
        try:
            while event := await events.get():
                yield event
            await turn
        finally:
            await cancelled(turn)

    async def finish(self, answering: tuple[int, str] | None = None, *, listener: Listener | None = None) -> Reply:
        """Complete the last turn on the cards that it began with. No step that had finished runs again."""
        return await self._start(partial(self._resume, answering, listener))

    async def compact(self) -> Reply:
        """Put a summary, which is the reply, in place of the history. The journal keeps all of it."""
        return await self._start(partial(self._new_turn, [], None))

    def steer(self, message: str, *, attachments: Paths = ()) -> None:
        """Give the running turn a message, which its agent reads after its current tool calls."""
        self.inbox.extend(self._messages(message, attachments))

    async def cancel(self) -> None:
        """Stop the running turn. The conversation keeps what was finished, and can go on."""
        for turn in list(self._turns):
            await cancelled(turn)

    def switch(self, agent: str) -> None:
        """Speak to another agent. Each keeps its own history."""
        self.agent = self._runtime.live.registry.choose(agent)

    def clear(self) -> None:
        """Start afresh. The journal keeps the old conversation under the old id."""
        self._thread = Thread(lambda: self._runtime.journal, uuid.uuid4().hex)

    def open(self, id: str) -> None:
        """Go on with another saved conversation."""
        self._thread = Thread(lambda: self._runtime.journal, id)
        self.agent = self._thread.load().agent or self.agent

    def take_back(self) -> None:
        """Forget the last turn, if it was with this agent. The journal keeps it."""
        thread = self._thread
        if thread.last and thread.last[1] == self.agent:
            self.agent, _, before = thread.last
            thread.edit(before, self.agent, took_back=True)
        thread.last = None

    async def rename(self, name: str) -> None:
        """A name to find the session by."""
        async with self._thread.writing():
            self._thread.recorder.write("named", self.agent, name=well_formed(name.strip()))

    def fork(self, turns: int | None = None) -> "Session":
        """A new session that goes on from here, or from the end of that many turns."""
        journal = self._runtime.journal
        saved = read_session(journal, self.id, turns)
        fork = self.branch(self.id, saved.turns[-1].last_id if saved.turns else None, saved.memory)
        fork.agent = saved.agent if turns is not None and saved.agent else self.agent
        return fork

    def branch(self, parent: str, entry: int | None, memory: Memory) -> "Session":
        """A session like this one, below an entry of `parent` in the tree."""
        session = self._runtime.adopt(Session(self._runtime, self.agent, self._host))
        session.model, session.servers, session.ask = self.model, dict(self.servers), self.ask
        session._thread.memory, recorder = dict(memory), session._thread.recorder
        recorder.write(
            "edited", self.agent, forked_at=entry, forked_from=parent, histories=recorder.changes({}, memory)
        )
        return session

    async def tools(self) -> tuple[Sequence[ToolSpec], dict[str, str]]:
        """What the agent would be offered now, and the error of each server that failed. Starts its servers."""
        compiler = self._runtime.live.compiler
        extras = self._extras(compiler.snapshot, self._chosen(), self.model)[self.agent]
        toolkit, loaded = await compiler.equip(compiler.snapshot.entries[self.agent], extras)
        offer = await toolkit.offer(compiler.delegates(toolkit, extras, loaded))
        return specs(offer), compiler.snapshot.secrets.mask(offer.failures)

    def agent_servers(self) -> tuple[ServerCard | None, dict[str, Server]]:
        """The card of the agent spoken to, and all its MCP servers."""
        snapshot = self._runtime.snapshot
        entry = snapshot.entries[self._chosen()]
        if not isinstance(entry.card, ServerCard):
            return None, {}
        servers = {**snapshot.servers_of(entry), **self._extras(snapshot, self.agent, None)[self.agent].servers}
        return entry.card, snapshot.settings.to_connect(servers)

    def follow_rename(self, old: str, new: str) -> None:
        self._renames.append((old, new))
        if not self._one_at_a_time.locked():  # A running turn still knows the agent by its old name.
            self._apply_renames()

    def _apply_renames(self) -> None:
        while self._renames:
            old, new = self._renames.pop(0)
            self.agent, self._host = (new if name == old else name for name in (self.agent, self._host))
            self._thread.follow_rename(old, new, self.agent)

    def _messages(self, message: Input, attachments: Paths) -> list[Message]:
        given = Message("user", well_formed(message)) if isinstance(message, str) else message
        messages = [given] if isinstance(given, Message) else list(given)
        if not attachments and not any(each.text.strip() or each.attachments for each in messages):
            raise ValueError("the message is empty")
        return [*messages[:-1], with_files(messages[-1], attachments, self._runtime.snapshot.layout.workspace)]

    def _chosen(self) -> str:
        live = self._runtime.live
        return self.agent if self.agent in live.compiler.snapshot.entries else live.registry.choose(self.agent)

    def _extras(self, snapshot: Snapshot, agent: str, model: str | None) -> dict[str, Extras]:
        # If the host is a workflow, the first plain agent in it takes its place.
        entries, host = snapshot.entries, self._host
        while host in entries and not isinstance(card := entries[host].card, AgentCard):
            host = next((each for each, _ in card.calls()), "")
        given = replace(self._runtime.extras, tool_cards=() if host in snapshot.tool_cards else snapshot.tool_cards)
        extras = {host: given} if host in entries else {}
        own = extras.get(agent, NO_EXTRAS)
        servers = self.servers if isinstance(snapshot.cards[agent], ServerCard) else {}
        return extras | {agent: replace(own, model=model, servers={**own.servers, **servers})}

    def _start(self, work: Callable[[], Awaitable[Reply]]) -> asyncio.Task[Reply]:
        async def in_order() -> Reply:
            async with self._one_at_a_time:
                if self._runtime.watch:
                    await self._runtime.live.catch_up()
                self._apply_renames()
                try:
                    async with self._thread.writing() as moved_on:
                        self.agent = moved_on.agent if moved_on and moved_on.agent else self.agent
                        reply = await work()
                finally:
                    self._apply_renames()
            return reply

        turn = asyncio.create_task(in_order())
        self._turns.add(turn)
        turn.add_done_callback(self._turns.discard)
        return turn

    async def _new_turn(self, messages: list[Message], output: Any, listener: Listener | None = None) -> Reply:
        compiler, agent, recorder = self._runtime.live.compiler, self._chosen(), self._thread.recorder
        if self._thread.is_unfinished:
            await self._abandon()
        wanted = None if output is None else OutputType.of(output)
        extras = self._extras(compiler.snapshot, agent, self.model)

        def record_start() -> None:
            recorder.use(compiler.snapshot)
            cards = [name for each in extras.values() for name in each.tool_cards]
            facts = {
                "model": self.model,
                "output": wanted and dict(wanted.schema),
                "setup": recorder.data(self._runtime.setup),
            }
            sources = recorder.sources(compiler.snapshot, [agent, *cards])
            recorder.write("turn_started", agent, agent, input=recorder.stored(messages), sources=sources, **facts)

        self._thread.last = None
        past = self.steering and Past(self.steering.journal, steering=self.steering.steering)
        listeners = (self._runtime.emit, *filter(None, [listener]))
        return await self._run(
            agent, messages, wanted, compiler, extras, self._thread.memory, record_start, past, listeners
        )

    async def _resume(
        self, answering: tuple[int, str] | None, listener: Listener | None = None, *, abandon: bool = False
    ) -> Reply:
        thread, journal = self._thread, self._runtime.journal
        saved = thread.load()
        if not saved.turns:
            raise CardError(Diagnostic("no-input", "the session has no turn to finish", None, "send a message"))
        turn, data = saved.turns[-1], saved.turns[-1].started.data
        if turn.status == "done" and not answering:
            return reply_of(turn, journal, self._runtime.snapshot)
        past, agent = read_past(journal, turn), turn.started.agent
        past.abandoned = abandon
        if answering and (turn.status != "waiting" or answering[0] not in (each.id for each in past.approvals())):
            raise no_such_approval(answering[0])
        compiler = compiler_for(turn, journal, self._runtime.live.compiler)

        def record_start() -> None:
            thread.recorder.use(compiler.snapshot, turn.started.turn)
            with journal.transaction():
                if answering:
                    record_answer(past, thread.recorder, *answering)
                histories = thread.recorder.changes(saved.memory, saved.before_last_turn)
                thread.recorder.write("turn_resumed", agent, agent, histories=histories)
            thread.memory = saved.before_last_turn

        if agent not in compiler.snapshot.entries:
            self._runtime.live.registry.choose(agent)
        wanted = OutputType.of(data["output"]) if data.get("output") else None
        extras, listeners = (
            self._extras(compiler.snapshot, agent, data.get("model")),
            () if abandon else (self._runtime.emit, *filter(None, [listener])),
        )
        messages = messages_at(journal, data["input"])
        return await self._run(
            agent, messages, wanted, compiler, extras, saved.before_last_turn, record_start, past, listeners
        )

    async def _abandon(self) -> None:
        """Keeps what an unfinished turn had done, and gives each of its open calls a result."""
        agent = self.agent
        try:
            await self._resume(None, abandon=True)
        except JournalError:
            raise
        except CuecardError:
            pass  # It ends in an error by design, and one whose cards are gone can only be left as it is.
        self.agent = agent

    async def _run(
        self,
        agent: str,
        messages: list[Message],
        output: OutputType | None,
        compiler: Compiler,
        extras: dict[str, Extras],
        before: Memory,
        record_start: Callable[[], None],
        past: Past | None,
        listeners: Listeners,
    ) -> Reply:
        thread, runtime = self._thread, self._runtime

        def start() -> None:
            record_start()
            thread.is_unfinished = True

        def count(event: Event) -> None:
            if isinstance(event, ModelFinished) and listeners:
                self.usage_by_agent[event.agent] = self.usage_by_agent.get(event.agent, Usage()) + event.usage

        run = TurnRun(
            agent=agent,
            messages=messages,
            output=output,
            compiler=compiler,
            extras=extras,
            model=runtime.models,
            recorder=thread.recorder,
            memory=dict(before),
            listeners=(count, *listeners),
            ask=self.ask or runtime.ask,
            inbox=self.inbox,
            grants=thread.grants,
            wrappers=self.wrappers,
            record_start=start,
            past=past,
            instead=None if messages else partial(compact_now, model=extras[agent].model),
        )
        try:
            return await run.run()
        finally:
            if run.ended:
                thread.memory, thread.last, thread.is_unfinished = run.memory, (agent, run.speaker, before), False
                self.agent = run.speaker if run.speakers or past else self.agent
