"""What every protocol shares: which cards are served, whose conversation is whose, and how many turns may run."""

import asyncio
from collections.abc import Callable
from typing import Any

from cachetools import LRUCache

from cuecard.app import Runtime, Session
from cuecard.app.session import Input
from cuecard.diagnostics import did_you_mean, listed
from cuecard.errors import CardError, CuecardError
from cuecard.events import Event, Reloaded
from cuecard.messages import Message, well_formed
from cuecard.registry.entry import Entry
from cuecard.serve.answer import Answer
from cuecard.serve.run import Run, Work

MAX_REQUEST_BYTES = 32 * 2**20
TOO_LARGE = "the request is larger than the limit of 32 MiB"
MAX_WAITING = 100
_SESSIONS_IN_MEMORY = 1_000
_LAST_WORDS_SECONDS = 0.2

# Done once the client has hung up.
Gone = asyncio.Future[None]


class Refusal(CuecardError):
    """A request that is not taken. The status is HTTP's, and other protocols give only the message."""

    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(well_formed(message))
        self.status, self.code = status, code


class Service:
    def __init__(
        self, runtime: Runtime, *, start: str | None = None, max_runs: int = 512, remember: bool = True
    ) -> None:
        """With `remember`, an MCP client that has a connection has one conversation with each agent for its length."""
        self.runtime, self.start, self.max_runs, self.remember = runtime, start, max_runs, remember
        self.runs: dict[str, Run] = {}
        self.draining = False
        # The others are read from the journal when they are next spoken to.
        self._sessions: LRUCache[tuple[str, str], Session] = LRUCache(_SESSIONS_IN_MEMORY)

    async def agents(self) -> dict[str, Entry]:
        """The cards that clients may speak to, with every save so far."""
        if self.runtime.watch:
            await self.runtime.live.catch_up()
        return self.served()

    def served(self) -> dict[str, Entry]:
        snapshot = self.runtime.snapshot
        names = snapshot.candidates or filter(None, [snapshot.start])
        return {name: snapshot.entries[name] for name in names if not snapshot.cards[name].tool_only}

    async def agent(self, name: str | None) -> Entry:
        """By default the start agent. A hidden card is refused just as one that does not exist."""
        try:
            name = self.runtime.live.registry.choose(self.start) if name is None else name
        except CardError as error:
            raise Refusal(404, "unknown_agent", f"name an agent: {error.diagnostics[-1].message}") from None
        if entry := self.served().get(name) or (await self.agents()).get(name):
            return entry
        help = did_you_mean(name[:200], self.served(), f"there are {listed(self.served()) or 'none'}")
        raise Refusal(404, "unknown_agent", f"no agent is named `{name[:200]}`; {help}")

    def when_changed(self, tell: Callable[[], None]) -> Callable[[], None]:
        """Calls `tell` whenever an edit goes live. Returns the way to stop that."""

        def listen(event: Event) -> None:
            if isinstance(event, Reloaded) and event.changes:
                tell()

        return self.runtime.subscribe(listen)

    def open(self, agent: Entry, protocol: str, *, keep: bool = True, id: str | None = None) -> Session:
        """A new conversation. Its id cannot be guessed, and only `protocol` can find it again."""
        session = self.runtime.session(agent.name, id=id, label=protocol)
        if keep:
            self._sessions[protocol, session.id] = session
        return session

    def find(self, id: str, protocol: str) -> Session:
        """Never one of the owner's own, which have no label, nor one that `id` is the name or the start of."""
        if (protocol, id) not in self._sessions:
            if not (row := id.isalnum() and self.runtime.journal.session(id)) or row.label != protocol:
                raise Refusal(404, "unknown_session", "there is no such session")
            self._sessions[protocol, id] = self.runtime.resume(id)
        return self._sessions[protocol, id]

    def send(self, session: Session, message: Input, *, output: Any = None, **how: Any) -> Run:
        """`how` is as for `_start`."""
        said = [Message("user", message)] if isinstance(message, str) else message
        if not any(each.text.strip() or each.attachments for each in ([said] if isinstance(said, Message) else said)):
            raise Refusal(422, "empty_message", "the message is empty")
        return self._start(session, lambda hear: session.send(message, output=output, listener=hear), **how)

    def answer(self, session: Session, approval_id: int, text: str, **how: Any) -> Run:
        """Goes on with a turn that waits in the journal."""
        waiting = (each for each in self.runtime.approvals(session.id) if each.id == approval_id)
        if not (approval := next(waiting, None)):
            raise Refusal(404, "unknown_approval", "the session waits for no such approval")
        if (choices := approval.question.choices) and text not in choices:
            raise Refusal(409, "bad_answer", f"the answer must be one of {listed(choices)}")
        return self._start(session, lambda hear: session.finish((approval_id, text), listener=hear), **how)

    def steer(self, session: Session, text: str) -> None:
        if session.id not in self.runs:
            raise Refusal(409, "session_idle", "no turn is running")
        if not text.strip():
            raise Refusal(422, "empty_message", "the message is empty")
        if len(session.inbox) >= MAX_WAITING:
            raise Refusal(429, "busy", f"{MAX_WAITING} messages are already waiting")
        session.steer(text)

    async def cancel(self, session: Session) -> None:
        if run := self.runs.get(session.id):
            run.cancel()
            await asyncio.wait([run.task])

    def _start(
        self,
        session: Session,
        work: Work,
        *,
        streamed: bool = True,
        answer: Answer | None = None,
        gone: Gone | None = None,
    ) -> Run:
        if self.draining:
            raise Refusal(503, "stopping", "the server is stopping")
        if session.id in self.runs:
            raise Refusal(409, "session_busy", "the session is in the middle of a turn")
        if len(self.runs) >= self.max_runs:
            raise Refusal(429, "busy", f"the server is at its limit of {self.max_runs} runs at once; try again")
        session.wrappers = (answer.watch,) if answer else ()
        run = self.runs[session.id] = Run(self.runtime, session, work, streamed=streamed)
        run.task.add_done_callback(lambda _: self.runs.pop(session.id))
        if gone:
            gone.add_done_callback(lambda _: run.cancel())
        return run

    async def drain(self, seconds: float) -> None:
        """Takes no more runs, and cancels those that do not end in time."""
        self.draining = True
        if runs := list(self.runs.values()):
            try:
                await asyncio.wait([run.task for run in runs], timeout=seconds)
            finally:
                for run in runs:
                    run.cancel("the run was cancelled, because the server is stopping")
                await asyncio.wait([run.task for run in runs])
                await asyncio.sleep(_LAST_WORDS_SECONDS)


def describe(agent: Entry) -> str:
    """Never the instruction, which stands in for a description elsewhere: that is not for clients to read."""
    return agent.card.description or f"The agent {agent.name}."
