"""The commands that work on the saved conversation."""

from collections.abc import Iterator

from cuecard.chat.commands import command
from cuecard.chat.controller import Chat
from cuecard.diagnostics import Diagnostic, counted
from cuecard.errors import CardError
from cuecard.terminal.output import one_line
from cuecard.terminal.sessions import session_table, session_tree, short


def _saved(chat: Chat, _: str) -> Iterator[tuple[str, str]]:
    return ((row.name or short(row.id), one_line(row.title, 60)) for row in chat.runtime.journal.sessions(30))


@command("resume", "list saved sessions, or go on with one", "[session]", complete=_saved)
async def _resume(chat: Chat, wanted: str) -> None:
    journal = chat.runtime.journal
    if not wanted:
        chat.screen.show(session_table(journal.sessions(15)))
        return
    _move_to(chat, journal.find(wanted).id, "resumed")
    if chat.session.status in ("crashed", "waiting"):
        chat.answer = (await chat.session.finish()).text


@command("new", "start a new session")
async def _new(chat: Chat, _: str) -> None:
    chat.session.clear()
    _move_to(chat, chat.session.id, "started")


@command("name", "name this session", "name")
async def _name(chat: Chat, name: str) -> None:
    if not name:
        raise CardError(Diagnostic("bad-command", "/name needs a name"))
    await chat.session.rename(name)
    chat.screen.show([(f"`cuecard go --resume` and /resume now know this session as {name}", "quiet")])


@command("fork", "go on in a copy of this session, or of its first turns", "[turns]")
async def _fork(chat: Chat, turns: str) -> None:
    if turns and not turns.isdecimal():
        raise CardError(Diagnostic("bad-command", "/fork takes the number of turns to keep"))
    _move_to(chat, chat.session.fork(int(turns) if turns else None).id, "forked into")


@command("tree", "draw this session among its forks", anytime=True)
async def _tree(chat: Chat, _: str) -> None:
    if chat.runtime.journal.session(chat.session.id):
        chat.screen.show(session_tree(chat.runtime.journal.sessions(label=None), chat.session.id))
    else:
        chat.screen.show([("this session has no turns yet", "quiet")])


@command("compact", "put a summary in place of the history")
async def _compact(chat: Chat, _: str) -> None:
    await chat.session.compact()


def _move_to(chat: Chat, session: str, how: str) -> None:
    chat.session.open(session)
    chat.said, chat.answer = [], None
    history = chat.session.history
    last = f"\n{one_line(history[-1].text, 200)}" if history else ""
    chat.screen.show([(f"{how} session {short(session)}, with {counted(len(history), 'message')}{last}", "quiet")])
