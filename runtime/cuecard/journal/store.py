"""The journal. Everything else reaches it through these methods."""

import json
import sqlite3
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from cuecard.diagnostics import Diagnostic, short_path
from cuecard.errors import CardError, JournalError
from cuecard.journal.database import connect, create_private
from cuecard.journal.locks import Locks
from cuecard.journal.records import STATUS_AFTER, Record, SessionRow
from cuecard.journal.seal import Seal
from cuecard.messages import to_json

__all__ = ["Journal", "create_private"]

_AMONG = "IN (SELECT value FROM json_each(?))"
_UPDATE_SUMMARY = """
    UPDATE sessions SET updated = :at, status = coalesce(:status, status), turns = turns + :turns,
        agent = coalesce(:speaker, agent), name = coalesce(:name, name), tokens = tokens + :tokens,
        cost = coalesce(cost + :cost, cost, :cost), title = iif(title = '', substr(:words, 1, 200), title)
    WHERE id = :session"""


def _having(columns: Mapping[str, str | None]) -> tuple[str, list[str]]:
    """A condition on sessions, and its values. None matches anything."""
    given = {name: value for name, value in columns.items() if value is not None}
    return " AND ".join(["1", *(f"sessions.{name} = ?" for name in given)]), list(given.values())


class Journal:
    def __init__(self, path: Path | None) -> None:
        """Without a path the journal is in memory."""
        self.path = path
        self.locks = Locks(path)
        with self.explained():
            self._db = connect(path)
        self.seal = Seal(self._rows("SELECT value FROM salt")[0][0])

    def append(self, record: Record, blobs: Mapping[str, str]) -> int:
        """Stores the record and its blobs, by hash, all or nothing. Returns the record's id."""
        row = {**vars(record), "data": to_json(record.data)}
        with self.transaction():
            if blobs:
                self._db.executemany("INSERT OR IGNORE INTO blobs VALUES (?, ?)", blobs.items())
                self._db.executemany(
                    "INSERT OR IGNORE INTO holds VALUES (?, ?)", ((record.session, each) for each in blobs)
                )
            values = ":parent, :session, :turn, :kind, :agent, :step, :snapshot, :request, :at, :data"
            entry = self._db.execute(f"INSERT INTO entries VALUES (NULL, {values})", row).lastrowid or 0
            if not record.kind.startswith("step_") or "usage" in record.data:
                self._summarise(entry, record)
        return entry

    def records(self, session: str, kinds: Collection[str] | None = None, since: int = 0) -> dict[int, Record]:
        where, values = ("", ()) if kinds is None else (f"AND kind {_AMONG}", (json.dumps(list(kinds)),))
        return self._entries(f"session = ? AND id >= ? {where} ORDER BY id", session, since, *values)

    def latest(self, kinds: Collection[str], limit: int) -> list[Record]:
        """Of all sessions, the latest first."""
        return [*self._entries(f"kind {_AMONG} ORDER BY id DESC LIMIT ?", json.dumps(list(kinds)), limit).values()]

    def head(self, session: str) -> int | None:
        """The id of the session's last record."""
        return self._rows("SELECT max(id) FROM entries WHERE session = ?", session)[0][0]  # type: ignore[no-any-return]

    def blobs(self, hashes: Iterable[str], *, reveal: bool = False) -> dict[str, str]:
        """`reveal` puts back the secrets that this process knows. It is for running, never for showing."""
        wanted = set(hashes)
        found = dict(self._rows(f"SELECT hash, content FROM blobs WHERE hash {_AMONG}", json.dumps(list(wanted))))
        with self.explained():
            if missing := wanted - found.keys():
                raise sqlite3.DatabaseError(f"it is damaged: the blob {min(missing)} is missing")
        return {digest: self.seal.reveal(content) for digest, content in found.items()} if reveal else found

    def data(self, digest: str, *, reveal: bool = False) -> Any:
        """A blob, parsed."""
        with self.explained():
            return json.loads(self.blobs([digest], reveal=reveal)[digest])

    def held_by(self, session: str) -> list[str]:
        return [row[0] for row in self._rows("SELECT hash FROM holds WHERE session = ?", session)]

    def sessions(
        self, limit: int = -1, offset: int = 0, *, label: str | None = "", **columns: str | None
    ) -> list[SessionRow]:
        """The latest first. By default those that no program has labelled as its own."""
        where, values = _having({"label": label, **columns})
        return self._summaries(f"{where} ORDER BY updated DESC LIMIT ? OFFSET ?", *values, limit, offset)

    def session(self, session: str) -> SessionRow | None:
        return next(iter(self._summaries("id = ?", session)), None)

    def find(self, wanted: str | None) -> SessionRow:
        """By id, by name, or by the start of an id. With none of these, the latest."""
        if not wanted:
            found = self.sessions(1)
        else:
            found = self._summaries("id = ?", wanted) or self._summaries(
                "name = ? ORDER BY updated DESC LIMIT 1", wanted
            )
            found = found or self._summaries("id >= ?1 AND id < ?1 || '~' LIMIT 2", wanted)
        if len(found) != 1:
            message = f"{'several sessions start with' if found else 'no session is named'} `{wanted}`"
            help = "`cuecard sessions list` shows them"
            raise CardError(Diagnostic("unknown-session", message if wanted else "there is no session yet", None, help))
        return found[0]

    def search(self, text: str, limit: int, **columns: str | None) -> list[tuple[SessionRow, str]]:
        """Sessions whose questions or answers hold all these words, the latest first, each with an excerpt."""
        query = " ".join('"{}"*'.format(word.replace('"', '""')) for word in text.split())
        found: dict[str, str] = {}
        where, values = _having(columns)
        with self.explained():
            matches = f"""SELECT session, snippet(words, 0, '', '', '…', 16) FROM words
                CROSS JOIN entries ON entries.id = words.rowid CROSS JOIN sessions ON sessions.id = session
                WHERE words MATCH ? AND {where} ORDER BY words.rowid DESC"""
            for session, excerpt in self._db.execute(matches, (query, *values)) if query else ():
                found.setdefault(session, excerpt)
                if len(found) == limit:
                    break
        return [(row, excerpt) for session, excerpt in found.items() if (row := self.session(session))]

    def delete(self, sessions: Collection[str]) -> None:
        """Also wipes from the file what only these sessions held."""
        ids = (json.dumps(list(sessions)),)
        self._rows("PRAGMA secure_delete = ON")
        with self.transaction():
            self._db.execute(f"DELETE FROM words WHERE rowid IN (SELECT id FROM entries WHERE session {_AMONG})", ids)
            self._db.execute("INSERT INTO words (words) VALUES ('optimize')")
            for table, column in (("entries", "session"), ("holds", "session"), ("sessions", "id")):
                self._db.execute(f"DELETE FROM {table} WHERE {column} {_AMONG}", ids)
            self._db.execute("DELETE FROM blobs WHERE hash NOT IN (SELECT hash FROM holds)")
        self._rows("PRAGMA wal_checkpoint(TRUNCATE)")

    def close(self) -> None:
        self._db.close()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        if self._db.in_transaction:
            yield
            return
        with self.explained(), self._db:
            self._db.execute("BEGIN IMMEDIATE")
            yield

    @contextmanager
    def explained(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError, ValueError) as error:
            where = f" `{short_path(self.path)}`" if self.path else ""
            cause = getattr(error, "strerror", None) or error
            raise JournalError(f"the journal{where} cannot be used: {cause}; `--no-session` runs without it") from error

    def _rows(self, statement: str, *values: object) -> list[Any]:
        with self.explained():
            return self._db.execute(statement, values).fetchall()

    def _entries(self, where: str, *values: object) -> dict[int, Record]:
        rows = self._rows(f"SELECT * FROM entries WHERE {where}", *values)
        with self.explained():
            return {row[0]: Record(*(*row[1:-1], json.loads(row[-1]))) for row in rows}

    def _summaries(self, where: str, *values: object) -> list[SessionRow]:
        def checked(row: SessionRow) -> SessionRow:
            with self.explained(), self.locks.attempt(row.id) as free:
                return replace(row, status="crashed") if free else row

        rows = (SessionRow(*row) for row in self._rows(f"SELECT * FROM sessions WHERE {where}", *values))
        return [checked(row) if row.status == "running" else row for row in rows]

    def _summarise(self, entry: int, record: Record) -> None:
        data, usage, words = record.data, record.data.get("usage", {}), ""
        if said := data.get("input") or data.get("answer"):
            words = "\n".join(self.data(each).get("text", "") for each in said)
            self._db.execute("INSERT INTO words (rowid, text) VALUES (?, ?)", (entry, words))
        if record.parent is None or "forked_from" in data:
            first = (record.session, record.agent, data.get("label", ""), data.get("forked_from"), record.at)
            self._db.execute(
                "INSERT INTO sessions (id, agent, label, forked_from, updated) VALUES (?, ?, ?, ?, ?)", first
            )
        changes = {
            "status": STATUS_AFTER.get(record.kind),
            "turns": record.kind == "turn_started",
            "speaker": data.get("speaker"),
            "name": data.get("name"),
            "tokens": usage.get("input_tokens", 0) + usage.get("output_tokens", 0),
            "cost": usage.get("cost"),
        }
        self._db.execute(_UPDATE_SUMMARY, changes | {"at": record.at, "session": record.session, "words": words})
