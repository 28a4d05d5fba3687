"""One turn on behalf of a client: its events, at the client's pace, and how it ended."""

import asyncio
import json
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal

from cuecard.app import Reply, Runtime, Session
from cuecard.errors import PersonNeededError, cause_of
from cuecard.events import Event, Listener, TurnFinished
from cuecard.journal.steps import Approval
from cuecard.messages import Attachment, Question, Usage

MAX_BACKLOG_BYTES = 4 * 2**20
# One large reply can fill the backlog at a stroke, before even the quickest client has had its turn.
_CATCH_UP_SECONDS = 2
_EVENT_BYTES = 500

Work = Callable[[Listener], Awaitable[Reply]]


@dataclass(frozen=True)
class Outcome:
    status: Literal["finished", "waiting", "failed", "cancelled"]
    # The answer, or why there is none. Secrets are masked.
    text: str
    usage: Usage = field(default_factory=Usage)
    reply: Reply | None = None
    error: BaseException | None = None
    approval: Approval | None = None
    # Messages for the turn that came after its last model call.
    unread: tuple[str, ...] = ()

    @property
    def attachments(self) -> tuple[Attachment, ...]:
        return self.reply.attachments if self.reply else ()

    @property
    def value(self) -> Any:
        """The answer as data, if it was held to a schema. Read from the text, which has no secrets."""
        return None if self.reply is None or self.reply.value is None else json.loads(self.text)


class Run:
    """Leaving it as a context manager cancels the turn, if that is still going."""

    def __init__(self, runtime: Runtime, session: Session, work: Work, *, streamed: bool) -> None:
        self.session, self._runtime, self._streamed = session, runtime, streamed
        self._backlog: list[Event] = []
        self._backlog_bytes, self._full_since = 0, 0.0
        self._news, self._passed_on = asyncio.Event(), asyncio.Event()
        self._unread: tuple[str, ...] = ()
        self._finished: TurnFinished | None = None
        self._cancelled_for = "the run was cancelled"
        self.task = asyncio.ensure_future(work(self._hear))
        self.task.add_done_callback(self._ended)

    def __enter__(self) -> "Run":
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.cancel()

    def cancel(self, reason: str = "the run was cancelled") -> None:
        if not self.task.cancelling():  # A second time would cut short its cleaning up.
            self._cancelled_for = reason
            self.task.cancel()

    async def batches(self) -> AsyncIterator[list[Event]]:
        """Each time, all the events since the last, so that a busy server makes fewer and larger writes."""
        while self._backlog or not self.task.done():
            await self._news.wait()
            self._news.clear()
            batch, self._backlog, self._backlog_bytes = self._backlog, [], 0
            if batch:
                yield batch
            if not self._backlog:
                self._passed_on.set()

    async def ready_to_ask(self, question: Question) -> Question:
        """The question without secrets, once the client has had the events that led to it."""
        await self._passed_on.wait()
        return Question(**self._runtime.snapshot.secrets.mask(asdict(question)))

    async def outcome(self) -> Outcome:
        await asyncio.wait([self.task])
        return replace(self._how_it_ended(), unread=self._unread)

    def _how_it_ended(self) -> Outcome:
        if self.task.cancelled():
            return Outcome("cancelled", self._cancelled_for)
        if error := self.task.exception():
            waiting = self._runtime.approvals(self.session.id) if isinstance(error, PersonNeededError) else []
            if waiting:
                return Outcome("waiting", _how_to_answer(waiting[0]), approval=waiting[0])
            return Outcome("failed", self._runtime.snapshot.secrets.mask(cause_of(error)), error=error)
        assert self._finished
        return Outcome("finished", self._finished.text, self._finished.usage, self.task.result())

    def _hear(self, event: Event) -> None:
        if isinstance(event, TurnFinished):
            self._finished = event
        if not self._streamed:
            return
        if self._backlog_bytes <= MAX_BACKLOG_BYTES:
            self._full_since = time.monotonic()
        elif time.monotonic() - self._full_since > _CATCH_UP_SECONDS:
            self._streamed, self._backlog = False, []
            self.cancel("the run was cancelled, because the client did not keep up with its events")
            return
        self._backlog.append(event)
        self._backlog_bytes += _EVENT_BYTES + len(getattr(event, "text", None) or getattr(event, "output", ""))
        self._passed_on.clear()
        self._news.set()

    def _ended(self, task: "asyncio.Task[Reply]") -> None:
        self._unread = tuple(message.text for message in self.session.inbox)
        self.session.inbox.clear()
        self._news.set()
        if not task.cancelled():
            task.exception()  # The client may not stay to hear of it.


def _how_to_answer(approval: Approval) -> str:
    question = approval.question
    asked = "\n".join(filter(None, (question.text, question.detail)))
    return f"`{question.agent}` waits for a person: {asked}\nAnswer with `cuecard approve {approval.id}` or `deny`."
