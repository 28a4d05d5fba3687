"""One turn of a session: its events, its record, and what is remembered of it."""

import asyncio
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

from cuecard.engine.context import Context
from cuecard.engine.output import OutputType, Unfit
from cuecard.errors import CuecardError, JournalError, RunError, cause_of
from cuecard.events import Event, Listener, ModelFinished, TurnFailed
from cuecard.messages import Attachment, Message, Usage
from cuecard.secrets import Secrets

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


class Announcer:
    """Counts a turn's usage, and passes on its events with the secrets taken out."""

    def __init__(self, secrets: Secrets, listeners: Sequence[Listener], session_usage: dict[str, Usage]) -> None:
        self._secrets, self._listeners, self._session_usage = secrets, listeners, session_usage
        self.usage: dict[str, Usage] = {}

    def __call__(self, event: Event) -> None:
        if isinstance(event, ModelFinished):
            for tally in (self.usage, self._session_usage):
                tally[event.agent] = tally.get(event.agent, Usage()) + event.usage
        if self._secrets:
            facts = vars(event)
            masked = {name: self._secrets.mask(facts[name]) for name in facts if name in _MAY_HOLD_SECRETS}
            if any(facts[name] != value for name, value in masked.items()):
                event = event.model_copy(update=masked)
        for listener in self._listeners:
            listener(event)

    @contextmanager
    def failures(self, agent: str) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            interrupted = isinstance(error, asyncio.CancelledError)
            self(
                TurnFailed(
                    agent=agent, error="interrupted" if interrupted else cause_of(error), interrupted=interrupted
                )
            )
            if isinstance(error, CuecardError):
                error.args = self._secrets.mask(error.args)
            raise


@contextmanager
def remembering(context: Context) -> Iterator[None]:
    """Ends a turn in the memory and the journal, however it went."""
    turn, conversation = context.turn, context.conversation
    before = dict(turn.memory)

    def end(error: BaseException | None) -> None:
        # A message that only made the model fail is not kept, or it could fail every later turn too.
        refused = isinstance(error, CuecardError) and all(message.role == "user" for message in conversation.new)
        speaker = (context.agent, *turn.speakers)[-1]
        if turn.snapshot.cards[speaker].keeps_history and not refused:
            turn.memory[speaker] = (*conversation.history, *conversation.merged)
        facts = {"speaker": speaker} | ({"error": cause_of(error)} if error else {})
        turn.recorder.end_turn(context.agent, before, turn.memory, **facts)

    try:
        yield
    except BaseException as error:
        with suppress(JournalError):  # The first failure is the one to report.
            end(error)
        raise
    end(None)


def value_of(answer: Message, context: Context) -> Any:
    schema = context.turn.snapshot.cards[(context.agent, *context.turn.speakers)[-1]].output_schema
    wanted = context.output or (OutputType.of(schema) if schema else None)
    try:
        return wanted.read(answer.text)[1] if wanted else None
    except Unfit as problem:
        raise RunError(f"once redacted, the answer of `{context.agent}` does not fit its schema: {problem}") from None
