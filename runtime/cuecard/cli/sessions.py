import json
import os
import sys
import time
from dataclasses import asdict
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cuecard.cli.options import Env
from cuecard.cli.saved import opened
from cuecard.diagnostics import Diagnostic, counted, printable
from cuecard.errors import CardError
from cuecard.terminal.output import write_parts

if TYPE_CHECKING:
    from cuecard.journal.records import SessionRow

app = typer.Typer(help="List, read, search, move and delete saved sessions.")

SessionId = Annotated[str | None, typer.Argument(help="A name, an id or its start. By default the latest session.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Limit = Annotated[int, typer.Option("-n", "--limit", min=0, max=10**9, help="Show this many; 0 is all.")]


class Format(StrEnum):
    JSONL = "jsonl"
    HTML = "html"


@app.callback(invoke_without_command=True)
def _list_by_default(context: typer.Context) -> None:
    if context.invoked_subcommand is None:
        list_sessions()


@app.command("list")
def list_sessions(
    limit: Limit = 20,
    everything: Annotated[bool, typer.Option("--all", help="Also those of card tests and batches.")] = False,
    as_json: AsJson = False,
    env: Env = None,
) -> None:
    """List sessions, the latest first."""
    with opened(env) as journal:
        _print_rows(journal.sessions(limit or -1, label=None if everything else ""), [], as_json)


@app.command()
def search(words: list[str], limit: Limit = 20, as_json: AsJson = False, env: Env = None) -> None:
    """Find sessions by their words. One question or answer must hold them all."""
    with opened(env) as journal:
        found = journal.search(" ".join(words), limit)
    _print_rows([row for row, _ in found], [excerpt for _, excerpt in found], as_json)


@app.command()
def show(session: SessionId = None, as_json: AsJson = False, env: Env = None) -> None:
    """Draw a session's turns and steps. Each has its timing, tokens, cost and card version."""
    from cuecard.journal.trace import read_trace
    from cuecard.terminal.sessions import trace_lines

    with opened(env) as journal:
        turns = read_trace(journal, (row := journal.find(session)).id)
    if as_json:
        print(json.dumps({"session": asdict(row), "turns": [asdict(turn) for turn in turns]}))
    else:
        write_parts(trace_lines(row, turns), sys.stdout)


@app.command()
def export(
    session: SessionId = None,
    output: Annotated[Path | None, typer.Option("-o", "--output", help="A file. By default stdout.")] = None,
    format: Annotated[Format | None, typer.Option("--format", help="By default from the file's name.")] = None,
    env: Env = None,
) -> None:
    """Write a session as JSON Lines or HTML. JSON Lines can be imported."""
    from cuecard.journal.trace import read_trace
    from cuecard.journal.transfer import export_session
    from cuecard.terminal.session_page import session_page

    with opened(env) as journal:
        row = journal.find(session)
        if format == Format.HTML or (not format and output and output.suffix.lower() in (".html", ".htm")):
            text = printable(session_page(row, read_trace(journal, row.id)))
        else:
            text = "".join(f"{line}\n" for line in export_session(journal, row.id))
    if not output:
        sys.stdout.buffer.write(text.encode())
        return
    with open(os.open(output, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
        file.write(text.encode())


@app.command("import")
def import_(file: Path, env: Env = None) -> None:
    """Add an exported session, and print its id."""
    from cuecard.journal.transfer import import_session

    if not file.exists():
        raise CardError(Diagnostic("missing-file", f"`{file}` does not exist", None, "correct the path"))
    with opened(env, create=True) as journal, file.open(encoding="utf-8-sig") as lines:
        print(import_session(journal, lines))


@app.command()
def delete(sessions: list[str], env: Env = None) -> None:
    """Delete sessions for good. Their forks stay whole."""
    with opened(env) as journal:
        rows = [journal.find(each) for each in sessions]
        if running := [row.id for row in rows if row.status == "running"]:
            raise CardError(Diagnostic("session-in-use", f"the session {running[0]} is running", None, "stop it first"))
        journal.delete([row.id for row in rows])
    print(f"{counted(len(rows), 'session')} deleted")


@app.command()
def prune(
    days: Annotated[float | None, typer.Option("--older-than", min=0, metavar="DAYS", help="Only older ones.")] = None,
    keep: Annotated[int | None, typer.Option("--keep", min=0, max=10**9, help="Keep this many of the latest.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only count them.")] = False,
    env: Env = None,
) -> None:
    """Delete old sessions. Those that have a name, are running or wait for a person stay."""
    if days is None and keep is None:
        raise typer.BadParameter("give --older-than, --keep or both")
    with opened(env) as journal:
        kept = {row.id for row in journal.sessions(keep or 0)}
        rows = (row for row in journal.sessions(label=None) if row.updated < time.time() - (days or 0) * 86400)
        old = [row.id for row in rows if not (row.id in kept or row.name or row.status in ("running", "waiting"))]
        if not dry_run:
            journal.delete(old)
    print(f"{counted(len(old), 'session')} {'would be ' * dry_run}deleted")


def _print_rows(rows: list["SessionRow"], excerpts: list[str], as_json: bool) -> None:
    from cuecard.terminal.sessions import session_table

    if as_json:
        print(json.dumps([asdict(row) for row in rows]))
    else:
        write_parts(session_table(rows, excerpts) if rows else [("no sessions", "quiet")], sys.stdout)
