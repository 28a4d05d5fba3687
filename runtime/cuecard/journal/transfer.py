"""A session as JSON Lines: a header, then its blobs, then its records."""

import json
import uuid
from collections.abc import Iterable, Iterator
from dataclasses import replace

from pydantic import TypeAdapter

from cuecard.diagnostics import Diagnostic
from cuecard.errors import CardError, JournalError
from cuecard.journal.database import FORMAT
from cuecard.journal.history import read_session
from cuecard.journal.records import Record
from cuecard.journal.store import Journal
from cuecard.journal.trace import read_trace
from cuecard.messages import digest_of, to_json

# These hold code and the options of a run. Taken from a file, they would make resuming it run a stranger's program.
_LOCAL = ("sources", "setup", "forked_from", "forked_at")


def export_session(journal: Journal, session: str) -> Iterator[str]:
    records = journal.records(session).values()
    local = {record.data[key] for record in records for key in ("sources", "setup") if key in record.data}
    sources = {record.data["sources"] for record in records if "sources" in record.data}
    local |= {digest for each in sources for digest in journal.data(each)["files"].values()}
    local -= {record.data.get("instructions") for record in records}
    yield to_json({"cuecard_session": FORMAT, "id": session})
    for digest in journal.held_by(session):
        if digest not in local:
            yield to_json({"blob": journal.blobs([digest])[digest]})
    for record in records:
        yield to_json({**vars(record), "parent": None, "data": _portable(record)})


def import_session(journal: Journal, lines: Iterable[str]) -> str:
    """All or nothing. Returns the session's id, which is a new one if the file's is taken."""
    adapter, number = TypeAdapter(Record), 0
    blobs: dict[str, str] = {}
    session, head = "", None
    try:
        with journal.transaction():
            for number, line in enumerate(lines, 1):  # noqa: B007 - the error below names it
                if not line.strip():
                    continue
                entry = json.loads(line)
                if not session:
                    if entry["cuecard_session"] > FORMAT:
                        raise ValueError("it was written by a newer cuecard")
                    usable = entry["id"].isalnum() and not journal.session(entry["id"])
                    session = entry["id"] if usable else uuid.uuid4().hex
                elif "blob" in entry:
                    blobs[digest_of(entry["blob"])] = entry["blob"]
                else:
                    record = adapter.validate_python(entry)
                    if not 0 <= record.at < 2**35:
                        raise ValueError("its time is out of range")
                    head = journal.append(replace(record, parent=head, session=session, data=_portable(record)), blobs)
                    blobs = {}
            if head is None:
                raise ValueError("it holds no records")
            # It must be readable before it is kept.
            read_session(journal, session), read_trace(journal, session)
    except (KeyError, TypeError, AttributeError, IndexError, StopIteration, RecursionError, JournalError) as error:
        cause = error.__cause__ or error
        if isinstance(cause, OSError) or getattr(cause, "sqlite_errorcode", None):
            raise
        problem = f"it lacks {cause}" if isinstance(cause, KeyError) else str(cause).partition("\n")[0]
        help = "import a file that `cuecard sessions export` wrote, whole"
        raise CardError(Diagnostic("bad-session", f"line {number} cannot be imported: {problem}", None, help)) from None
    return session


def _portable(record: Record) -> dict[str, object]:
    return {key: value for key, value in record.data.items() if key not in _LOCAL}
