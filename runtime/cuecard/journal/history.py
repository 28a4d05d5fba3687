"""A session, rebuilt from the journal alone."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache

from pydantic import TypeAdapter

from cuecard.journal.records import STATUS_AFTER, Record, Status
from cuecard.journal.store import Journal
from cuecard.messages import Message

Memory = dict[str, tuple[Message, ...]]


@dataclass
class SavedTurn:
    id: int
    started: Record
    # The latest record about the turn as a whole.
    last: Record
    last_id: int

    @property
    def status(self) -> Status:
        return STATUS_AFTER[self.last.kind]


@dataclass
class Saved:
    agent: str = ""
    turns: list[SavedTurn] = field(default_factory=list)
    memory: Memory = field(default_factory=dict)
    before_last_turn: Memory = field(default_factory=dict)


def read_turns(journal: Journal, session: str) -> list[SavedTurn]:
    return _turns(journal.records(session, STATUS_AFTER))


def read_session(journal: Journal, session: str, turns: int | None = None) -> Saved:
    """`turns` stops after that many."""
    records = journal.records(session, (*STATUS_AFTER, "edited"))
    if turns is not None and (later := _turns(records)[turns:]):
        records = {id: record for id, record in records.items() if id < later[0].id}
    saved = Saved(turns=_turns(records))
    now: dict[str, list[str]] = {}
    before = now
    for id, record in records.items():
        if saved.turns and id == saved.turns[-1].id:
            before = {agent: list(hashes) for agent, hashes in now.items()}
        for agent, change in record.data.get("histories", {}).items():
            now.setdefault(agent, [])[change["kept"] :] = change["added"]
        saved.agent = record.data.get("speaker") or record.agent
    wanted = (each for both in (now, before) for hashes in both.values() for each in hashes)
    found = read_messages(journal, wanted, reveal=True)
    saved.memory, saved.before_last_turn = (
        {agent: tuple(found[each] for each in hashes) for agent, hashes in both.items() if hashes}
        for both in (now, before)
    )
    return saved


def read_history(journal: Journal, session: str) -> Mapping[str, list[Message]]:
    return {agent: list(messages) for agent, messages in read_session(journal, session).memory.items()}


def read_messages(journal: Journal, hashes: Iterable[str], *, reveal: bool = False) -> dict[str, Message]:
    blobs = journal.blobs(hashes, reveal=reveal)
    with journal.explained():
        return {digest: to_message(content) for digest, content in blobs.items()}


def messages_at(journal: Journal, hashes: list[str]) -> list[Message]:
    """For a turn that is to run, so with their secrets."""
    found = read_messages(journal, hashes, reveal=True)
    return [found[each] for each in hashes]


def to_message(content: str) -> Message:
    return _adapter().validate_python(json.loads(content))


def _turns(records: Mapping[int, Record]) -> list[SavedTurn]:
    turns: list[SavedTurn] = []
    for id, record in records.items():
        if record.kind == "turn_started":
            turns.append(SavedTurn(id, record, record, id))
        elif record.kind in STATUS_AFTER:
            turns[-1].last, turns[-1].last_id = record, id
    return turns


@cache
def _adapter() -> TypeAdapter[Message]:
    return TypeAdapter(Message)
