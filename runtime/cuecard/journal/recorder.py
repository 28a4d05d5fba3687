"""Writes one conversation into the journal."""

import asyncio
import uuid
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager
from typing import Any

from cuecard.journal.records import Kind, Record
from cuecard.journal.store import Journal
from cuecard.messages import Message, digest_of, to_json
from cuecard.registry.snapshot import Snapshot
from cuecard.secrets import Secrets

Histories = Mapping[str, Sequence[Message]]


class Recorder:
    def __init__(self, journal: Journal, session: str, label: str = "") -> None:
        self.journal, self.session, self._label = journal, session, label
        # The last record that this writer knows of.
        self.head: int | None = None
        self.turn = self._snapshot = ""
        self._secrets = Secrets()
        self._pending: dict[str, str] = {}
        self._written: set[str] = set()
        self._sources: tuple[object, str] = (None, "")

    @asynccontextmanager
    async def exclusively(self) -> AsyncIterator[None]:
        """Waits until no other process or Session is writing this conversation."""
        while True:
            with ExitStack() as held:
                with self.journal.explained():
                    free = held.enter_context(self.journal.locks.attempt(self.session))
                if free:
                    yield
                    return
            await asyncio.sleep(0.05)

    @property
    def is_behind(self) -> bool:
        return self.journal.head(self.session) != self.head

    def follow(self, head: int | None) -> None:
        """Go on from what another writer has left."""
        self.head, self._written, self._sources = head, set(), (None, "")

    def use(self, snapshot: Snapshot, turn: str | None = None) -> None:
        """Begins a new turn, or takes up the given one."""
        self.turn, self._snapshot, self._secrets = turn or uuid.uuid4().hex, snapshot.digest, snapshot.secrets
        self.journal.seal.learn(snapshot.secrets)

    def sources(self, snapshot: Snapshot, agents: Sequence[str]) -> str:
        """Stores these cards and all that they pull in, so that the turn can be finished on them after any edit."""
        if self._sources[0] != (key := (snapshot.digest, *agents)):
            entries = snapshot.reachable(agents)
            files = (file for entry in entries for file in entry.files if not file.holds_secrets)
            texts = {str(file.path): self.data(file.content.decode(errors="surrogateescape")) for file in files}
            cards = {str(entry.path): [entry.origin.role, str(entry.origin.folder)] for entry in entries}
            self._sources = (
                key,
                self.data({"cards": cards, "files": texts, "workspace": str(snapshot.layout.workspace)}),
            )
        return self._sources[1]

    def changes(self, before: Histories, after: Histories) -> dict[str, Any]:
        """Each history that differs, as how much of it was kept and what was added."""
        changed = {}
        for name in {*before, *after}:
            if (new := after.get(name, ())) is not (old := before.get(name, ())):
                differing = (index for index, (a, b) in enumerate(zip(old, new, strict=False)) if a is not b)
                kept = next(differing, min(len(old), len(new)))
                changed[name] = {"kept": kept, "added": self.stored(new[kept:])}
        return changed

    def stored(self, messages: Iterable[Message]) -> list[str]:
        """The hashes under which these messages are stored with the next record."""
        return [self._blob(message.json) for message in messages]

    def data(self, value: object) -> str:
        return self._blob(to_json(value))

    def write(self, kind: Kind, agent: str, step: str = "", request: str = "", /, **data: Any) -> int:
        data |= {"error": self._secrets.mask(data["error"])} if "error" in data else {}
        data |= {"label": self._label} if self.head is None else {}
        record = Record(
            self.head or data.get("forked_at"),
            self.session,
            self.turn,
            kind,
            agent,
            step,
            self._snapshot,
            request,
            data=data,
        )
        self.head = self.journal.append(record, self._pending)
        self._written.update(self._pending)
        self._pending = {}
        return self.head

    def _blob(self, content: str) -> str:
        content = self.journal.seal.hide(content)
        if (digest := digest_of(content)) not in self._written:
            self._pending[digest] = content
        return digest
