import asyncio
import uuid
from collections import deque
from collections.abc import AsyncGenerator, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from cuecard.app.attachments import with_files
from cuecard.concurrency import cancelled
from cuecard.engine.compiler import CompiledAgent, Extras
from cuecard.engine.context import Context, Turn
from cuecard.engine.conversation import Conversation, Memory
from cuecard.engine.steps import wrapped
from cuecard.errors import CuecardError, JournalError, RunError, cause_of
from cuecard.events import Event, Listener, ModelFinished, TurnFailed, TurnFinished, TurnStarted
from cuecard.journal.recorder import Recorder
from cuecard.journal.store import Kind
from cuecard.messages import Attachment, Message, Usage, well_formed
from cuecard.models.protocol import ToolSpec
from cuecard.secrets import Secrets

if TYPE_CHECKING:
    from cuecard.app.runtime import Runtime

Input = str | Message | Sequence[Message]


@dataclass(frozen=True)
class Reply:
    text: str
    # Of the whole turn, children included.
    usage: Usage
    usage_by_agent: Mapping[str, Usage]
    # The digest of the snapshot that the turn ran on.
    snapshot: str
    attachments: tuple[Attachment, ...] = field(default=(), repr=False)

    def __str__(self) -> str:
        return self.text


class Session:
    """A conversation. It lives outside the snapshot, so it outlives every edit."""

    def __init__(self, runtime: "Runtime", agent: str, host: str) -> None:
        self.id = uuid.uuid4().hex
        self.agent = agent
        # When set, it overrides the model of the agent that is spoken to.
        self.model: str | None = None
        self.usage_by_agent: dict[str, Usage] = {}
        # Sent during a turn. What the turn did not take in is still here after it.
        self.inbox: deque[Message] = deque()
        self._runtime = runtime
        # The one agent that has the ToolCards.
        self._host = host
        self._memory = Memory()
        self._recorder: Recorder | None = None
        # Whom the last turn was with, and how long every history was before it.
        self._before_last: tuple[str, dict[str, int]] | None = None
        self._renames: list[tuple[str, str]] = []
        self._one_at_a_time = asyncio.Lock()
        self._turns: set[asyncio.Task[Reply]] = set()

    @property
    def history(self) -> tuple[Message, ...]:
        """What the current agent remembers."""
        return tuple(self._memory.of(self.agent))

    @property
    def usage(self) -> Usage:
        return sum(self.usage_by_agent.values(), Usage())

    async def send(self, message: Input, *, attachments: Sequence[str | Path] = ()) -> Reply:
        return await self._start(message, attachments, None)

    async def stream(self, message: Input, *, attachments: Sequence[str | Path] = ()) -> AsyncGenerator[Event, None]:
        """The turn's events as they happen. A failure is an event and then raised. Leaving early cancels the turn."""
        events: asyncio.Queue[Event | None] = asyncio.Queue()
        turn = self._start(message, attachments, events.put_nowait)
        turn.add_done_callback(lambda _: events.put_nowait(None))
        try:
            while event := await events.get():
                yield event
            await turn
        finally:
            await cancelled(turn)

    def steer(self, message: str, *, attachments: Sequence[str | Path] = ()) -> None:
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
        self.id, self._memory, self._recorder = uuid.uuid4().hex, Memory(), None
        self._before_last = None

    def take_back(self) -> None:
        """Forget the last turn, if it was with this agent. The journal keeps it."""
        if self._before_last and self._before_last[0] == self.agent:
            self._memory.cut(self._before_last[1])
            if self._recorder:
                self._recorder.note("cut", self._before_last[1])
        self._before_last = None

    async def tools(self) -> tuple[Sequence[ToolSpec], Mapping[str, str]]:
        """What the agent would be offered now, and the error of each server that failed. Starts its servers."""
        runnable = await self._runtime.live.compiler.compiled(self._chosen(), self._extras())
        if not isinstance(runnable, CompiledAgent):
            return (), {}
        agent, failures = await runnable.assemble()
        return agent.ask.request.tools, self._runtime.snapshot.secrets.mask(failures)

    def follow_rename(self, old: str, new: str) -> None:
        self._renames.append((old, new))
        if not self._one_at_a_time.locked():  # A running turn still knows the agent by its old name.
            self._apply_renames()

    def _apply_renames(self) -> None:
        while self._renames:
            old, new = self._renames.pop(0)
            self.agent, self._host = (new if name == old else name for name in (self.agent, self._host))
            self._memory.rename(old, new)
            if self._recorder:
                self._recorder.note("rename", {old: new})
            if self._before_last:
                agent, sizes = self._before_last
                self._before_last = new if agent == old else agent, sizes | {new: sizes.get(old, 0)}

    def _messages(self, message: Input, attachments: Sequence[str | Path]) -> list[Message]:
        given = Message("user", well_formed(message)) if isinstance(message, str) else message
        messages = [given] if isinstance(given, Message) else list(given)
        if not attachments and not any(each.text.strip() or each.attachments for each in messages):
            raise ValueError("the message is empty")
        return [*messages[:-1], with_files(messages[-1], attachments, self._runtime.snapshot.layout.workspace)]

    def _chosen(self) -> str:
        live = self._runtime.live
        return self.agent if self.agent in live.compiler.snapshot.entries else live.registry.choose(self.agent)

    def _extras(self) -> Extras:
        tool_cards = self._runtime.snapshot.tool_cards
        if self.agent != self._host or self.agent in tool_cards:
            return Extras(model=self.model)
        return Extras(tool_cards, self._runtime.functions, self.model)

    def _start(
        self, message: Input, attachments: Sequence[str | Path], listener: Listener | None
    ) -> asyncio.Task[Reply]:
        turn = asyncio.create_task(self._take_turn(self._messages(message, attachments), listener))
        self._turns.add(turn)
        turn.add_done_callback(self._turns.discard)
        return turn

    async def _take_turn(self, messages: list[Message], listener: Listener | None) -> Reply:
        async with self._one_at_a_time:
            try:
                if self._runtime.watch:
                    await self._runtime.live.catch_up()
                self._apply_renames()
                return await self._run(messages, listener)
            finally:
                self._apply_renames()

    async def _run(self, messages: list[Message], listener: Listener | None) -> Reply:
        runtime, compiler, agent = self._runtime, self._runtime.live.compiler, self.agent
        snapshot, memory, extras = compiler.snapshot, self._memory, self._extras()
        usage: dict[str, Usage] = {}
        self._before_last = agent, memory.sizes()

        def emit(event: Event) -> None:
            if isinstance(event, ModelFinished):
                for tally in (usage, self.usage_by_agent):
                    tally[event.agent] = tally.get(event.agent, Usage()) + event.usage
            event = _masked(event, snapshot.secrets)
            runtime.emit(event)
            if listener:
                listener(event)

        emit(TurnStarted(agent=agent, session=self.id, snapshot=snapshot.digest, text=messages[-1].text))
        try:
            entry = snapshot.entries[self._chosen()]
            runnable = await compiler.compiled(agent, extras)
            recorder = self._recorder = self._recorder or Recorder(runtime.journal, self.id)
            recorder.start_turn(snapshot, (agent, *extras.tool_cards), messages)
            remembers = getattr(entry.card, "use_history", True)
            conversation = Conversation((*entry.opening, *(memory.of(agent) if remembers else ())))
            turn = Turn(
                snapshot, wrapped(), runtime.models, compiler.models, recorder, memory, emit, runtime.ask, self.inbox
            )
            context = Context(turn, agent, agent, conversation)
            with _remembering(context, remembers):
                answer = await runnable(messages, context)
        except BaseException as error:
            interrupted = isinstance(error, asyncio.CancelledError)
            emit(
                TurnFailed(
                    agent=agent, error="interrupted" if interrupted else cause_of(error), interrupted=interrupted
                )
            )
            if isinstance(error, RunError):
                error.args = snapshot.secrets.mask(error.args)
            raise
        total = sum(usage.values(), Usage())
        emit(TurnFinished(agent=agent, text=answer.text, usage=total, usage_by_agent=usage))
        return Reply(answer.text, total, usage, snapshot.digest, answer.attachments)


@contextmanager
def _remembering(context: Context, remembers: bool) -> Iterator[None]:
    """Ends a turn in the memory and the journal, however it went."""
    memory, recorder = context.turn.memory, context.turn.recorder

    def end(error: BaseException | None) -> None:
        new = context.conversation.new
        # A message that only made the model fail is not kept, or it could fail every later turn too.
        refused = isinstance(error, CuecardError) and all(message.role == "user" for message in new)
        if remembers and not refused:
            memory.add(context.agent, new)
        remembered = {agent: recorder.stored(messages) for agent, messages in memory.take_unrecorded().items()}
        facts = {"error": cause_of(error)} if error else {}
        kind: Kind = "turn_failed" if error else "turn_finished"
        recorder.write(kind, context.agent, context.path, "", remembered=remembered, **facts)

    try:
        yield
    except BaseException as error:
        with suppress(JournalError):  # The first failure is the one to report.
            end(error)
        raise
    end(None)


def _masked(event: Event, secrets: Secrets) -> Event:
    if not secrets:
        return event
    facts = vars(event)
    masked: dict[str, object] = {
        name: secrets.mask(facts[name]) for name in ("text", "output", "error", "arguments") if name in facts
    }
    return event if all(facts[name] == value for name, value in masked.items()) else event.model_copy(update=masked)
