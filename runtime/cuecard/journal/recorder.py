"""Writes one conversation into the journal."""

import json
import uuid
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import Any, Literal

from pydantic import TypeAdapter

from cuecard.cards.files import File
from cuecard.journal.store import Journal, Kind, Record
from cuecard.messages import Message, digest_of, to_json
from cuecard.registry.snapshot import Snapshot
from cuecard.secrets import Secrets

Histories = Mapping[str, Sequence[Message]]


class Recorder:
    def __init__(self, journal: Journal, session: str) -> None:
        self._journal, self.session = journal, session
        self._last: int | None = None
        self._turn = self._snapshot = ""
        self._secrets = Secrets()
        self._blobs: dict[str, str] = {}
        self._sources: tuple[object, str] = (None, "")
        self._edits: list[tuple[str, Mapping[str, Any]]] = []

    def start_turn(self, snapshot: Snapshot, agents: Sequence[str], messages: Iterable[Message]) -> None:
        """`agents` are the one spoken to, then the ToolCards that it has."""
        self._turn, self._snapshot, self._secrets = uuid.uuid4().hex, snapshot.digest, snapshot.secrets
        if self._sources[0] != (key := (snapshot.digest, *agents)):
            files = [file for entry in snapshot.reachable(agents) for file in entry.files]
            self._sources = key, self._manifest([*snapshot.settings.files, *files])
        facts = {"sources": self._sources[1], "input": self.stored(messages), "edits": self._edits}
        self.write("turn_started", agents[0], agents[0], "", **facts)
        self._edits = []

    def note(self, edit: Literal["rename", "take_back"], by_agent: Mapping[str, str]) -> None:
        """A change to the histories between turns. It is stored with the next one."""
        self._edits.append((edit, by_agent))

    def end_turn(self, agent: str, before: Histories, after: Histories, **facts: Any) -> None:
        """Stores each history that has changed as how much of it was kept, and what was added."""
        changed = {}
        for name, messages in after.items():
            if messages is not (old := before.get(name, ())):
                kept = next(
                    (n for n, pair in enumerate(zip(old, messages, strict=False)) if pair[0] is not pair[1]), None
                )
                kept = min(len(old), len(messages)) if kept is None else kept
                changed[name] = {"kept": kept, "added": self.stored(messages[kept:])}
        self.write("turn_failed" if "error" in facts else "turn_finished", agent, agent, "", histories=changed, **facts)

    def stored(self, messages: Iterable[Message]) -> list[str]:
        """The hashes under which these messages are stored with the next entry."""
        return [self._blob(self._secrets.mask_json(message.json)) for message in messages]

    def write(self, kind: Kind, agent: str, step: str, request: str = "", **data: Any) -> None:
        data = self._secrets.mask(data)
        record = Record(self._last, self.session, self._turn, kind, agent, step, self._snapshot, request, data=data)
        self._last = self._journal.append(record, self._blobs)
        self._blobs = {}

    def _manifest(self, files: Iterable[File]) -> str:
        public = {str(file.path): file for file in files if not file.holds_secrets}
        texts = {path: file.content.decode(errors="surrogateescape") for path, file in public.items()}
        return self._blob(
            to_json({path: self._blob(to_json(self._secrets.mask(text))) for path, text in texts.items()})
        )

    def _blob(self, content: str) -> str:
        self._blobs[digest := digest_of(content)] = content
        return digest


def read_history(journal: Journal, session: str) -> Mapping[str, list[Message]]:
    """What each agent remembers of a session, rebuilt from the journal alone."""
    now: dict[str, list[Message]] = {}
    before = now
    for record in journal.records(session).values():
        for edit, renamed in record.data.get("edits", ()):
            now = before if edit == "take_back" else now
            now, before = ({renamed.get(name, name): each for name, each in both.items()} for both in (now, before))
        if record.kind == "turn_started":
            before = now
        for agent, change in record.data.get("histories", {}).items():
            added = [_adapter().validate_python(json.loads(journal.blob(each))) for each in change["added"]]
            now = now | {agent: now.get(agent, [])[: change["kept"]] + added}
    return now


@cache
def _adapter() -> TypeAdapter[Message]:
    return TypeAdapter(Message)
