import asyncio
import uuid
from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cuecard.app.attachments import with_files
from cuecard.app.starting import Starter
from cuecard.app.thread import Thread
from cuecard.app.turn import Reply
from cuecard.cards.models import ServerCard
from cuecard.cards.servers import Server
from cuecard.concurrency import cancelled
from cuecard.engine.agent import specs
from cuecard.engine.context import Ask, Wrapper
from cuecard.events import Event, Listener
from cuecard.journal.history import Memory, read_session
from cuecard.journal.records import Status
from cuecard.journal.steps import Past
from cuecard.messages import Message, Usage, well_formed
from cuecard.models.protocol import ToolSpec

if TYPE_CHECKING:
    from cuecard.app.runtime import Runtime

Input = str | Message | Sequence[Message]
Paths = Sequence[str | Path]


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
        messages = self._messages(message, attachments)
        return await self._start(lambda starter: starter.begin(messages, output), listener)

    async def stream(
        self, message: Input, *, attachments: Paths = (), output: Any = None
    ) -> AsyncGenerator[Event, None]:
        """The turn's events as they happen. A failure is an event and then raised. Leaving early cancels the turn."""
        events: asyncio.Queue[Event | None] = asyncio.Queue()
        messages = self._messages(message, attachments)
        turn = self._start(lambda starter: starter.begin(messages, output), events.put_nowait)
        turn.add_done_callback(lambda _: events.put_nowait(None))
        try:
            while event := await events.get():
                yield event
            await turn
        finally:
            await cancelled(turn)

    async def finish(self, answering: tuple[int, str] | None = None, *, listener: Listener | None = None) -> Reply:
        """Complete the last turn on the cards that it began with. No step that had finished runs again."""
        return await self._start(lambda starter: starter.resume(answering), listener)

    async def compact(self) -> Reply:
        """Put a summary, which is the reply, in place of the history. The journal keeps all of it."""
        return await self._start(lambda starter: starter.begin([], None))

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
        self.inbox.clear()

    def open(self, id: str) -> None:
        """Go on with another saved conversation."""
        self._thread = Thread(lambda: self._runtime.journal, id)
        self.inbox.clear()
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

    def branch(self, parent: str, entry: int | None, memory: Memory, label: str = "") -> "Session":
        """A session like this one, below an entry of `parent` in the tree."""
        session = self._runtime.adopt(Session(self._runtime, self.agent, self._host, label=label))
        session.model, session.servers, session.ask = self.model, dict(self.servers), self.ask
        session._thread.memory, recorder = dict(memory), session._thread.recorder
        recorder.write(
            "edited", self.agent, forked_at=entry, forked_from=parent, histories=recorder.changes({}, memory)
        )
        return session

    async def tools(self) -> tuple[Sequence[ToolSpec], dict[str, str]]:
        """What the agent would be offered now, and the error of each server that failed. Starts its servers."""
        compiler, starter = self._runtime.live.compiler, self._starter()
        extras = starter.extras(compiler.snapshot, starter.chosen(), self.model)[self.agent]
        toolkit, loaded = await compiler.equip(compiler.snapshot.entries[self.agent], extras)
        offer = await toolkit.offer(compiler.delegates(toolkit, extras, loaded))
        return specs(offer), compiler.snapshot.secrets.mask(offer.failures)

    def agent_servers(self) -> tuple[ServerCard | None, dict[str, Server]]:
        """The card of the agent spoken to, and all its MCP servers."""
        snapshot, starter = self._runtime.snapshot, self._starter()
        entry = snapshot.entries[starter.chosen()]
        if not isinstance(entry.card, ServerCard):
            return None, {}
        servers = {**snapshot.servers_of(entry), **starter.extras(snapshot, self.agent, None)[self.agent].servers}
        return entry.card, snapshot.settings.to_connect(servers)

    def follow_rename(self, old: str, new: str) -> None:
        self._renames.append((old, new))
        if not self._one_at_a_time.locked():  # A running turn still knows the agent by its old name.
            self.apply_renames()

    def apply_renames(self) -> None:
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

    def _starter(self, listener: Listener | None = None) -> Starter:
        return Starter(self, self._runtime, self._thread, self._host, (self._runtime.emit, *filter(None, [listener])))

    def _start(
        self, work: Callable[[Starter], Awaitable[Reply]], listener: Listener | None = None
    ) -> asyncio.Task[Reply]:
        async def in_order() -> Reply:
            async with self._one_at_a_time:
                if self._runtime.watch:
                    await self._runtime.live.catch_up()
                self.apply_renames()
                try:
                    async with self._thread.writing() as moved_on:
                        self.agent = moved_on.agent if moved_on and moved_on.agent else self.agent
                        return await work(self._starter(listener))
                finally:
                    self.apply_renames()

        turn = asyncio.create_task(in_order())
        self._turns.add(turn)
        turn.add_done_callback(self._turns.discard)
        return turn
