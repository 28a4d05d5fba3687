"""What a session remembers, kept in step with the journal that other processes may also write."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import cached_property

from cuecard.journal.history import Memory, Saved, read_session
from cuecard.journal.recorder import Recorder
from cuecard.journal.records import Status
from cuecard.journal.store import Journal


class Thread:
    def __init__(self, journal: Callable[[], Journal], id: str, label: str = "") -> None:
        self._journal, self.id, self._label = journal, id, label
        self.memory: Memory = {}
        # The calls that the person has allowed for the rest of the conversation. They end with the process.
        self.grants: set[tuple[str, ...]] = set()
        self.is_unfinished = self._writing = False
        # Whom the last turn was with, who ended it, and what was remembered before it.
        self.last: tuple[str, str, Memory] | None = None

    @cached_property
    def recorder(self) -> Recorder:
        return Recorder(self._journal(), self.id, self._label)

    @property
    def status(self) -> Status:
        row = self.recorder.journal.session(self.id)
        return row.status if row else "new"

    @asynccontextmanager
    async def writing(self) -> AsyncIterator[Saved | None]:
        """Yields the session as it was read again, if another writer had added to it."""
        async with self.recorder.exclusively():
            self._writing = True
            try:
                yield self.load() if self.recorder.is_behind else None
            finally:
                self._writing = False

    def load(self) -> Saved:
        journal = self.recorder.journal
        head = journal.head(self.id)  # First, so that a record that comes meanwhile is noticed later.
        saved = read_session(journal, self.id)
        self.recorder.follow(head)
        self.memory, turn = saved.memory, saved.turns[-1] if saved.turns else None
        self.is_unfinished = turn is not None and turn.status in ("running", "waiting")
        self.last = (turn.started.agent, saved.agent, saved.before_last_turn) if turn else None
        return saved

    def edit(self, memory: Memory, speaker: str, *, took_back: bool = False) -> None:
        """A change between turns. If another writer has gone on meanwhile, theirs is the conversation."""
        before, self.memory = self.memory, memory
        if "recorder" in vars(self) and (recorder := self.recorder).head:
            with recorder.journal.locks.attempt(self.id) as free:
                if (free or self._writing) and not recorder.is_behind:
                    recorder.write(
                        "edited",
                        speaker,
                        histories=recorder.changes(before, memory),
                        speaker=speaker,
                        took_back=took_back,
                    )

    def follow_rename(self, old: str, new: str, speaker: str) -> None:
        def renamed(memory: Memory) -> Memory:
            return {new if name == old else name: messages for name, messages in memory.items()}

        if old in self.memory:
            self.edit(renamed(self.memory), speaker)
        if self.last:
            began, ended, before = self.last
            self.last = new if began == old else began, new if ended == old else ended, renamed(before)
