"""Opens the journal's SQLite file, and never changes one that it does not understand."""

import os
import sqlite3
import time
from pathlib import Path

FORMAT = 1
_BUSY_SECONDS = 30
_TABLES = (
    "CREATE TABLE blobs (hash TEXT PRIMARY KEY, content TEXT NOT NULL)",
    "CREATE TABLE salt AS SELECT randomblob(32) AS value",
    "CREATE TABLE holds (session TEXT, hash TEXT, PRIMARY KEY (session, hash)) WITHOUT ROWID",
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
    """CREATE TABLE sessions (
        id TEXT PRIMARY KEY,
        name TEXT NOT NULL DEFAULT '',
        title TEXT NOT NULL DEFAULT '',
        agent TEXT NOT NULL,
        label TEXT NOT NULL,
        forked_from TEXT,
        status TEXT NOT NULL DEFAULT 'new',
        turns INTEGER NOT NULL DEFAULT 0,
        tokens INTEGER NOT NULL DEFAULT 0,
        cost REAL,
        updated REAL NOT NULL
    )""",
    "CREATE INDEX sessions_by_time ON sessions (label, updated)",
    "CREATE INDEX all_sessions_by_time ON sessions (updated)",
    # Its rowid is the entry's id.
    "CREATE VIRTUAL TABLE words USING fts5 (text)",
)


def connect(path: Path | None) -> sqlite3.Connection:
    if path:
        create_private(path)
    db = sqlite3.connect(path or ":memory:", timeout=_BUSY_SECONDS, isolation_level=None)
    try:
        _prepare(db)
    except BaseException:
        db.close()
        raise
    return db


def create_private(path: Path) -> None:
    """A file that only the user can read, and that git ignores."""
    if path.exists():
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    ignore, rule = path.parent / ".gitignore", f"/{path.name}*".encode()
    rules = ignore.read_bytes() if ignore.exists() else b""
    if rule not in rules.split():
        with ignore.open("ab") as file:
            file.write((b"" if not rules or rules.endswith(b"\n") else b"\n") + rule + b"\n")
    os.close(os.open(path, os.O_CREAT | os.O_WRONLY, 0o600))


def _prepare(db: sqlite3.Connection) -> None:
    version, tables = db.execute(
        "SELECT user_version, (SELECT count(*) FROM sqlite_master) FROM pragma_user_version"
    ).fetchone()
    if version > FORMAT:
        raise sqlite3.DatabaseError(f"it has format {version}, written by a newer cuecard")
    if tables and not version:
        raise sqlite3.DatabaseError("it is another program's database")
    # Safe against a killed process. Only losing power can cost the last moments.
    db.execute("PRAGMA synchronous = NORMAL")
    if version == FORMAT:
        return
    _use_wal(db)
    with db:
        db.execute("BEGIN IMMEDIATE")
        if not db.execute("PRAGMA user_version").fetchone()[0]:  # Another process may have been first.
            for table in _TABLES:
                db.execute(table)
            db.execute(f"PRAGMA user_version = {FORMAT}")


def _use_wal(db: sqlite3.Connection) -> None:
    deadline = time.monotonic() + _BUSY_SECONDS
    while True:
        try:
            db.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:  # This one statement does not wait for a lock by itself.
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)
