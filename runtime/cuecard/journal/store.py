"""The journal's SQLite file. Everything else reaches it through these few methods."""

import json
import os
import sqlite3
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from cuecard.diagnostics import short_path
from cuecard.errors import JournalError
from cuecard.messages import to_json

Kind = Literal["turn_started", "turn_finished", "turn_failed", "step_started", "step_finished", "step_failed"]

FORMAT = 1
_BUSY_SECONDS = 30
_TABLES = (
    "CREATE TABLE blobs (hash TEXT PRIMARY KEY, content TEXT NOT NULL)",
    """CREATE TABLE entries (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        parent INTEGER,
        session TEXT NOT NULL,
        turn TEXT NOT NULL,
        kind TEXT NOT NULL,
        agent TEXT NOT NULL,
        step TEXT NOT NULL,
        snapshot TEXT NOT NULL,
        request TEXT NOT NULL,
        at REAL NOT NULL,
        data TEXT NOT NULL
    )""",
    "CREATE INDEX entries_of_session ON entries (session, id)",
)


@dataclass(frozen=True)
class Record:
    # The entry before this one in its conversation.
    parent: int | None
    session: str
    turn: str
    kind: Kind
    agent: str
    step: str
    snapshot: str
    # A hash of what the step was asked to do.
    request: str = ""
    at: float = field(default_factory=time.time)
    # Small facts, and the hashes of the blobs that hold the large ones.
    data: Mapping[str, Any] = field(default_factory=dict)


class Journal:
    def __init__(self, path: Path | None) -> None:
        """Without a path the journal is in memory."""
        self._path = path
        with self._explained():
            if path:
                create_private(path)
            self._db = sqlite3.connect(path or ":memory:", timeout=_BUSY_SECONDS, isolation_level=None)
            try:
                self._prepare()
            except BaseException:
                self._db.close()
                raise

    def append(self, record: Record, blobs: Mapping[str, str]) -> int:
        """Stores the record and its blobs, by hash, all or nothing. Returns the record's id."""
        row = {**vars(record), "data": to_json(record.data)}
        with self._explained(), self._db:
            self._db.execute("BEGIN IMMEDIATE")
            self._db.executemany("INSERT OR IGNORE INTO blobs VALUES (?, ?)", blobs.items())
            values = ":parent, :session, :turn, :kind, :agent, :step, :snapshot, :request, :at, :data"
            return self._db.execute(f"INSERT INTO entries VALUES (NULL, {values})", row).lastrowid or 0

    def records(self, session: str) -> dict[int, Record]:
        with self._explained():
            rows = self._db.execute("SELECT * FROM entries WHERE session = ? ORDER BY id", (session,)).fetchall()
        return {row[0]: Record(*(*row[1:-1], json.loads(row[-1]))) for row in rows}

    def blob(self, digest: str) -> str:
        with self._explained():
            row = self._db.execute("SELECT content FROM blobs WHERE hash = ?", (digest,)).fetchone()
            if row is None:
                raise sqlite3.DatabaseError(f"the blob {digest} is missing")
        return str(row[0])

    def close(self) -> None:
        self._db.close()

    def _prepare(self) -> None:
        if (version := self._version()) > FORMAT:
            raise sqlite3.DatabaseError(f"it has format {version}, written by a newer cuecard")
        # Safe against a killed process. Only losing power can cost the last moments.
        self._db.execute("PRAGMA synchronous = NORMAL")
        if version == FORMAT:
            return
        self._use_wal()
        with self._db:
            self._db.execute("BEGIN IMMEDIATE")
            if self._version() == 0:  # Another process may have been first.
                for table in _TABLES:
                    self._db.execute(table)
                self._db.execute(f"PRAGMA user_version = {FORMAT}")

    def _version(self) -> int:
        return int(self._db.execute("PRAGMA user_version").fetchone()[0])

    def _use_wal(self) -> None:
        deadline = time.monotonic() + _BUSY_SECONDS
        while True:
            try:
                self._db.execute("PRAGMA journal_mode = WAL")
                return
            except sqlite3.OperationalError as error:  # This one statement does not wait for a lock by itself.
                if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise
                time.sleep(0.01)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            where = f" `{short_path(self._path)}`" if self._path else ""
            cause = getattr(error, "strerror", None) or error
            raise JournalError(f"the journal{where} cannot be used: {cause}; `--noenv` runs without it") from error


def create_private(path: Path) -> None:
    if path.exists():
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    ignore, rule = path.parent / ".gitignore", f"/{path.name}*".encode()
    rules = ignore.read_bytes() if ignore.exists() else b""
    if rule not in rules.split():
        with ignore.open("ab") as file:
            file.write((b"" if not rules or rules.endswith(b"\n") else b"\n") + rule + b"\n")
    os.close(os.open(path, os.O_CREAT | os.O_WRONLY, 0o600))
