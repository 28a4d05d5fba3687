import asyncio
import uuid
from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cuecard.app.attachments import with_files
from cuecard.app.turn import Announcer, Reply, remembering, value_of
from cuecard.cards.models import AgentCard, ServerCard
from cuecard.cards.servers import Server
from cuecard.concurrency import cancelled
from cuecard.engine.agent import specs
from cuecard.engine.compiler import NO_EXTRAS
from cuecard.engine.context import Ask, Context, Runnable, Turn, Wrapper
from cuecard.engine.conversation import Conversation, Memory
from cuecard.engine.output import OutputType
from cuecard.engine.steps import perform
from cuecard.engine.toolkit import Extras
from cuecard.events import Event, Listener, TurnFinished, TurnStarted
from cuecard.journal.recorder import Recorder
from cuecard.messages import Message, Usage, well_formed
from cuecard.models.protocol import ToolSpec

if TYPE_CHECKING:
    from cuecard.app.runtime import Runtime

Input = str | Message | Sequence[Message]
Paths = Sequence[str | Path]


class Session:
    """A conversation. It lives outside the snapshot, so it outlives every edit."""

    def __init__(self, runtime: "Runtime", agent: str, host: str) -> None:
        self.agent = agent
        # These two apply to the agent that is spoken to: a model in place of its own, and more MCP servers.
        self.model: str | None = None
        self.servers: dict[str, Server] = {}
        # Asks this conversation's person, in place of the runtime's `ask`.
        self.ask: Ask | None = None
        # Around every step, outside its permissions and its record: for stand-in results and the like.
        self.wrappers: tuple[Wrapper, ...] = ()
        self.usage_by_agent: dict[str, Usage] = {}
        # Sent during a turn. What the turn did not take in is still here after it.
        self.inbox: deque[Message] = deque()
        self._runtime = runtime
        # The one agent that has the ToolCards, and whatever else the runtime was given for the start agent.
        self._host = host
        self._renames: list[tuple[str, str]] = []
        self._one_at_a_time = asyncio.Lock()
        self._turns: set[asyncio.Task[Reply]] = set()
        self.clear()

    @property
    def history(self) -> tuple[Message, ...]:
        """What the current agent remembers."""
        return self._memory.get(self.agent, ())

    @property
    def usage(self) -> Usage:
        return sum(self.usage_by_agent.values(), Usage())

    async def send(self, message: Input, *, attachments: Paths = (), output: Any = None) -> Reply:
        """`output` is a JSON Schema or a type, such as a pydantic model, that `reply.value` will have."""
        return await self._start(self._messages(message, attachments), output)

    async def stream(
        self, message: Input, *, attachments: Paths = (), output: Any = None
    ) -> AsyncGenerator[Event, None]:
        """The turn's events as they happen. A failure is an event and then raised. Leaving early cancels the turn."""
        events: asyncio.Queue[Event | None] = asyncio.Queue()
        turn = self._start(self._messages(message, attachments), output, events.put_nowait)
        turn.add_done_callback(lambda _: events.put_nowait(None))
        try:
            while event := await events.get():
                yield event
            await turn
        finally:
            await cancelled(turn)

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
        self.id = uuid.uuid4().hex
        self._memory: Memory = {}
        self._grants: set[tuple[str, ...]] = set()
        self._recorder: Recorder | None = None
        # Whom the last turn was with, who ended it, and what was remembered before it.
        self._last: tuple[str, str, Memory] | None = None

    def take_back(self) -> None:
        """Forget the last turn, if it was with this agent. The journal keeps it."""
        if self._last and self._recorder and self._last[1] == self.agent:
            self.agent, _, self._memory = self._last
            self._recorder.note("take_back", {})
        self._last = None

    async def tools(self) -> tuple[Sequence[ToolSpec], dict[str, str]]:
        """What the agent would be offered now, and the error of each server that failed. Starts its servers."""
        compiler, extras = self._runtime.live.compiler, self._extras(self._chosen())
        toolkit, loaded = await compiler.equip(compiler.snapshot.entries[self.agent], extras)
        offer = await toolkit.offer(compiler.delegates(toolkit, extras, loaded))
        return specs(offer), compiler.snapshot.secrets.mask(offer.failures)

    def agent_servers(self) -> tuple[ServerCard | None, dict[str, Server]]:
        """The card of the agent spoken to, and all its MCP servers."""
        snapshot = self._runtime.snapshot
        entry = snapshot.entries[self._chosen()]
        if not isinstance(entry.card, ServerCard):
            return None, {}
        servers = {**snapshot.servers_of(entry), **self._extras(self.agent).servers}
        return entry.card, snapshot.settings.to_connect(servers)

    def follow_rename(self, old: str, new: str) -> None:
        self._renames.append((old, new))
        if not self._one_at_a_time.locked():  # A running turn still knows the agent by its old name.
            self._apply_renames()

    def _apply_renames(self) -> None:
        while self._renames:
            old, new = self._renames.pop(0)
            renamed = {old: new}.get
            self.agent, self._host = renamed(self.agent, self.agent), renamed(self._host, self._host)
            for memory in (self._memory, *(self._last or ())[2:]):
                if old in memory:
                    memory[new] = memory.pop(old)
            if self._last and self._recorder:
                began, ended, before = self._last
                self._last = renamed(began, began), renamed(ended, ended), before
            if self._recorder:
                self._recorder.note("rename", {old: new})

    def _messages(self, message: Input, attachments: Paths) -> list[Message]:
        given = Message("user", well_formed(message)) if isinstance(message, str) else message
        messages = [given] if isinstance(given, Message) else list(given)
        if not attachments and not any(each.text.strip() or each.attachments for each in messages):
            raise ValueError("the message is empty")
        return [*messages[:-1], with_files(messages[-1], attachments, self._runtime.snapshot.layout.workspace)]

    def _chosen(self) -> str:
        live = self._runtime.live
        return self.agent if self.agent in live.compiler.snapshot.entries else live.registry.choose(self.agent)

    def _extras(self, agent: str) -> Extras:
        snapshot = self._runtime.snapshot
        extras = self._runtime.extras if agent == self._equipped() else NO_EXTRAS
        if agent in snapshot.tool_cards:
            extras = replace(extras, tool_cards=())
        if agent != self.agent:
            return extras
        servers = self.servers if isinstance(snapshot.cards[agent], ServerCard) else {}
        return replace(extras, model=self.model, servers={**extras.servers, **servers})

    def _equipped(self) -> str:
        """The host, or if that is a workflow, the first plain agent in it."""
        entries, name = self._runtime.snapshot.entries, self._host
        while name in entries and not isinstance(card := entries[name].card, AgentCard):
            name = next((each for each, _ in card.calls()), "")
        return name

    def _start(self, messages: list[Message], output: Any, *listeners: Listener) -> asyncio.Task[Reply]:
        wanted = None if output is None else OutputType.of(output)
        turn = asyncio.create_task(self._take_turn(messages, wanted, listeners))
        self._turns.add(turn)
        turn.add_done_callback(self._turns.discard)
        return turn

    async def _take_turn(
        self, messages: list[Message], output: OutputType | None, listeners: Sequence[Listener]
    ) -> Reply:
        async with self._one_at_a_time:
            try:
                if self._runtime.watch:
                    await self._runtime.live.catch_up()
                self._apply_renames()
                return await self._run(messages, output, listeners)
            finally:
                self._apply_renames()

    async def _run(self, messages: list[Message], output: OutputType | None, listeners: Sequence[Listener]) -> Reply:
        runtime, compiler, agent = self._runtime, self._runtime.live.compiler, self.agent
        snapshot, memory = compiler.snapshot, self._memory
        emit = Announcer(snapshot.secrets, (runtime.emit, *listeners), self.usage_by_agent)
        emit(TurnStarted(agent=agent, session=self.id, snapshot=snapshot.digest, text=messages[-1].text))
        self._last = None
        with emit.failures(agent):
            entry = snapshot.entries[self._chosen()]
            extras = {name: self._extras(name) for name in (agent, self._equipped()) if name in snapshot.entries}

            def compiled(name: str) -> Awaitable[Runnable]:
                return compiler.compiled(name, extras.get(name, NO_EXTRAS))

            runnable = await compiled(agent)
            recorder = self._recorder = self._recorder or Recorder(runtime.journal, self.id)
            recorder.start_turn(
                snapshot, (agent, *(name for each in extras.values() for name in each.tool_cards)), messages
            )
            turn = Turn(
                snapshot,
                compiled,
                perform,
                runtime.models,
                compiler.models,
                recorder,
                memory,
                self.ask or runtime.ask,
                self.inbox,
                self._grants,
                self.wrappers,
            )
            conversation = Conversation(memory.get(agent, ()) if entry.card.keeps_history else (), entry.opening)
            context, before = Context(turn, agent, agent, conversation, emit, output=output), dict(memory)
            try:
                with remembering(context):
                    answer = await runnable(messages, context)
            finally:
                self.agent = (self.agent, *turn.speakers)[-1]
                self._last = (agent, (agent, *turn.speakers)[-1], before) if memory is self._memory else None
            value = value_of(answer, context)
        total = sum(emit.usage.values(), Usage())
        emit(TurnFinished(agent=agent, text=answer.text, usage=total, usage_by_agent=emit.usage))
        return Reply(answer.text, total, emit.usage, snapshot.digest, answer.attachments, value)
