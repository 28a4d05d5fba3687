"""One turn of a session: its events, its record, and what is remembered of it."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

from cuecard.engine.compiler import NO_EXTRAS, Compiler
from cuecard.engine.context import Ask, Context, Runnable, Turn, Wrapper
from cuecard.engine.conversation import Conversation
from cuecard.engine.output import OutputType, Unfit
from cuecard.engine.steps import perform
from cuecard.engine.toolkit import Extras
from cuecard.errors import CuecardError, JournalError, PersonNeededError, RunError, cause_of
from cuecard.events import Event, Listener, ModelFinished, TurnFailed, TurnFinished, TurnStarted
from cuecard.journal.history import Memory
from cuecard.journal.recorder import Recorder
from cuecard.journal.steps import Past
from cuecard.messages import Attachment, Message, Usage
from cuecard.models.protocol import Model

_MAY_HOLD_SECRETS = ("text", "output", "error", "arguments")


@dataclass(frozen=True)
class Reply:
    text: str
    # Of the whole turn, children included.
    usage: Usage
    usage_by_agent: Mapping[str, Usage]
    # The digest of the snapshot that the turn ran on.
    snapshot: str
    attachments: tuple[Attachment, ...] = field(default=(), repr=False)
    # The answer as the type that was asked for, or as data if the card has an `output_schema`.
    value: Any = None

    def __str__(self) -> str:
        return self.text


@dataclass
class TurnRun:
    """A turn from its first event to its last. Its copy of the memory becomes the session's when it ends."""

    agent: str
    messages: Sequence[Message]
    output: OutputType | None
    compiler: Compiler
    extras: Mapping[str, Extras]
    model: Model
    recorder: Recorder
    memory: Memory
    listeners: Sequence[Listener]
    count: Callable[[str, Usage], None]
    ask: Ask | None
    inbox: deque[Message]
    grants: set[tuple[str, ...]]
    wrappers: tuple[Wrapper, ...]
    # Writes the turn's first record. It is called only once the card has compiled.
    record_start: Callable[[], object]
    past: Past | None = None
    # What runs in the agent's place, as for `/compact`.
    instead: Runnable | None = None

    usage: dict[str, Usage] = field(default_factory=dict)
    speakers: list[str] = field(default_factory=list)
    ended: bool = False

    @property
    def speaker(self) -> str:
        return (self.agent, *self.speakers)[-1]

    async def run(self) -> Reply:
        snapshot = self.compiler.snapshot
        text = self.messages[-1].text if self.messages else ""
        self._emit(TurnStarted(agent=self.agent, session=self.recorder.session, snapshot=snapshot.digest, text=text))
        try:
            runnable = self.instead or await self._compiled(self.agent)
            self.record_start()
            context = self._context()
            with self._remembering(context.conversation) as answers:
                answers.append(answer := await runnable(self.messages, context))
                value = self._value(answer)
        except BaseException as error:
            interrupted = isinstance(error, asyncio.CancelledError)
            waiting = isinstance(error, PersonNeededError)
            cause = "interrupted" if interrupted else cause_of(error)
            self._emit(TurnFailed(agent=self.agent, error=cause, interrupted=interrupted, waiting=waiting))
            if isinstance(error, CuecardError):
                error.args = snapshot.secrets.mask(error.args)
            raise
        total = sum(self.usage.values(), Usage())
        self._emit(TurnFinished(agent=self.agent, text=answer.text, usage=total, usage_by_agent=self.usage))
        return Reply(answer.text, total, self.usage, snapshot.digest, answer.attachments, value)

    def _compiled(self, name: str) -> Awaitable[Runnable]:
        return self.compiler.compiled(name, self.extras.get(name, NO_EXTRAS))

    def _context(self) -> Context:
        snapshot = self.compiler.snapshot
        turn = Turn(
            snapshot=snapshot,
            compiled=self._compiled,
            perform=perform,
            model=self.model,
            models=self.compiler.models,
            recorder=self.recorder,
            past=self.past,
            memory=self.memory,
            ask=self.ask,
            inbox=self.inbox,
            grants=self.grants,
            wrappers=self.wrappers,
            speakers=self.speakers,
        )
        entry = snapshot.entries[self.agent]
        history = self.memory.get(self.agent, ()) if entry.card.keeps_history else ()
        return Context(
            turn, self.agent, self.agent, Conversation(history, entry.opening), self._emit, output=self.output
        )

    @contextmanager
    def _remembering(self, conversation: Conversation) -> Iterator[list[Message]]:
        """Ends the turn in the memory and the journal, however it went."""
        before, recorder, answers = dict(self.memory), self.recorder, list[Message]()

        def end(error: BaseException | None) -> None:
            if isinstance(error, PersonNeededError) and not (self.past and self.past.abandoned):
                recorder.write("turn_paused", self.agent, self.agent)
                return
            # A message that only made the model fail is not kept, or it could fail every later turn too.
            refused = isinstance(error, RunError) and all(message.role == "user" for message in conversation.new)
            if self.compiler.snapshot.cards[self.speaker].keeps_history and not refused:
                if self.speakers:  # The conversation has moved.
                    for name in (self.agent, *self.speakers):
                        self.memory.pop(name, None)
                self.memory[self.speaker] = (*conversation.history, *conversation.merged)
            facts: dict[str, Any] = {"error": cause_of(error)} if error else {"answer": recorder.stored(answers)}
            facts |= {"speaker": self.speaker, "histories": recorder.changes(before, self.memory)}
            recorder.write("turn_failed" if error else "turn_finished", self.agent, self.agent, **facts)
            self.ended = True

        try:
            yield answers
        except JournalError:
            raise  # The turn stays open, and can be resumed once the journal works again.
        except BaseException as error:
            with suppress(JournalError):  # The first failure is the one to report.
                end(error)
            raise
        end(None)

    def _value(self, answer: Message) -> Any:
        cards = self.compiler.snapshot.cards
        schema = next(
            (cards[name].output_schema for name in (self.agent, *self.speakers) if cards[name].output_schema), None
        )
        schema = None if self.instead else schema
        wanted = self.output or (OutputType.of(schema) if schema else None)
        try:
            return wanted.read(answer.text)[1] if wanted else None
        except Unfit as problem:
            raise RunError(f"once redacted, the answer of `{self.agent}` does not fit its schema: {problem}") from None

    def _emit(self, event: Event) -> None:
        if isinstance(event, ModelFinished):
            self.usage[event.agent] = self.usage.get(event.agent, Usage()) + event.usage
            self.count(event.agent, event.usage)
        if secrets := self.compiler.snapshot.secrets:
            facts = vars(event)
            masked = {name: secrets.mask(facts[name]) for name in facts if name in _MAY_HOLD_SECRETS}
            if any(facts[name] != value for name, value in masked.items()):
                event = event.model_copy(update=masked)
        for listener in self.listeners:
            listener(event)
