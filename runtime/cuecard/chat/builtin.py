"""The commands that every chat has."""

import difflib
import os
from collections.abc import Iterator, Mapping

from cuecard.chat.commands import all_commands, command
from cuecard.chat.controller import Chat
from cuecard.chat.status import model_of
from cuecard.diagnostics import counted
from cuecard.errors import CardError, RunError
from cuecard.project.model_names import OFFLINE_MODELS, aliases
from cuecard.terminal.cards import card_details, card_table, card_tree
from cuecard.terminal.output import one_line
from cuecard.terminal.progress import spent

Parts = Iterator[tuple[str, str]]

_CHANGES = {"-": "bad", "+": "good", " ": "quiet"}
_KEYS = {
    "@agent": "talk to another agent",
    "@path": "attach text, an image or a PDF",
    "!command": "run a shell command",
    "Alt-Enter": "new line; so does \\ before Enter",
    "Ctrl-G": "write the message in $EDITOR",
    "Ctrl-R": "search what you have typed",
    "Esc, Ctrl-C": "cancel the turn",
}


def agent_names(chat: Chat, _: str = "") -> Parts:
    snapshot = chat.runtime.snapshot
    for name, entry in sorted(snapshot.entries.items()):
        yield name, snapshot.secrets.mask(entry.description)


def _model_names(chat: Chat, _: str) -> Parts:
    yield "default", "the card's own"
    yield from aliases().items()
    yield from ((name, "needs no key") for name in OFFLINE_MODELS)


@command("help", "list the commands and keys", anytime=True)
async def _help(chat: Chat, _: str) -> None:
    commands = {f"/{name} {each.argument}": each.summary for name, each in all_commands(chat.runtime).items()}
    chat.screen.show(_columns(commands | _KEYS, chat))


@command("agents", "list the cards", anytime=True)
async def _agents(chat: Chat, _: str) -> None:
    snapshot, columns = chat.runtime.snapshot, chat.screen.columns
    table = card_table(snapshot, columns) if columns >= 80 else _columns(dict(agent_names(chat)), chat)
    chat.screen.show([*table, *card_tree(snapshot)])


@command("card", "show a card's prompt and tools", "[agent]", complete=agent_names, anytime=True)
async def _card(chat: Chat, name: str) -> None:
    live = chat.runtime.live
    name = live.registry.choose(name or chat.session.agent)
    chat.screen.show(card_details(chat.runtime.snapshot, name, live.compiler.models))


@command("edit", "open a card in $EDITOR", "[agent]", complete=agent_names, anytime=True)
async def _edit(chat: Chat, name: str) -> None:
    runtime = chat.runtime
    name = name or chat.session.agent
    try:
        path = runtime.snapshot.entries[runtime.live.registry.choose(name)].path
    except CardError as error:  # A card that did not load is the one most in need of an edit.
        if not (place := error.diagnostics[0].at):
            raise
        path = place.file
    if not os.path.isfile(path):
        raise RunError(f"`{name}` has no file; `cuecard init` writes a first card")
    await chat.screen.edit(path)
    await runtime.live.catch_up()


@command("reload", "read the files again", anytime=True)
async def _reload(chat: Chat, _: str) -> None:
    await chat.runtime.reload()


@command("retry", "send the last message again, and compare the answers")
async def _retry(chat: Chat, _: str) -> None:
    if not chat.said:
        raise RunError("there is no message to send again")
    before, messages = chat.answer, chat.said
    chat.readable(tuple(file for message in messages for file in message.files))
    chat.session.take_back()
    try:
        await chat.send(*messages)
        if before is not None and chat.answer is not None:
            chat.screen.show(_difference(before, chat.answer))
    finally:
        chat.answer = before if chat.answer is None else chat.answer


@command("tools", "list the tools that the agent is offered", anytime=True)
async def _tools(chat: Chat, _: str) -> None:
    tools, failures = await chat.session.tools()
    described = {tool.name: chat.runtime.snapshot.secrets.mask(tool.description) for tool in tools}
    chat.screen.show(_columns(described, chat) if tools else [(f"{chat.session.agent} has no tools", "quiet")])
    for error in failures.values():
        chat.screen.show([("warning", "warning"), (f": {error}", "text")])


@command("skills", "list the agent's skills", anytime=True)
async def _skills(chat: Chat, _: str) -> None:
    snapshot, agent = chat.runtime.snapshot, chat.runtime.live.registry.choose(chat.session.agent)
    own = snapshot.entries[agent].skills
    rows = {skill.name: skill.description for skill in (snapshot.settings.skills if own is None else own).values()}
    chat.screen.show(_columns(rows, chat) if rows else [(f"{agent} has no skills", "quiet")])


@command("model", "show or change the model", "[name]", complete=_model_names)
async def _model(chat: Chat, name: str) -> None:
    runtime, session = chat.runtime, chat.session
    if name == "default":
        session.model = None
    elif name:
        models = runtime.live.compiler.models
        models.resolve(name)
        session.model = name
        try:
            models.name_for(None)
        except CardError:  # There was no model at all, so children need this one too.
            runtime.use_model(name)
    undo = " until /model default" if session.model else ""
    chat.screen.show([(f"{session.agent} uses ", "quiet"), (model_of(runtime, session).name, "place"), (undo, "quiet")])


@command("history", "show what the agent remembers", anytime=True)
async def _history(chat: Chat, _: str) -> None:
    speakers = {"user": "you", "assistant": chat.session.agent, "tool": "tool"}
    rows = {}
    for number, message in enumerate(chat.session.history, 1):
        calls = (f"→ {call.name} {call.arguments}" for call in message.calls)
        files = (f"[{each.name or each.media_type}]" for each in message.attachments)
        rows[f"{number} {speakers[message.role]}"] = " ".join((*files, message.text, *calls))
    chat.screen.show(_columns(chat.runtime.snapshot.secrets.mask(rows), chat) if rows else [("nothing yet", "quiet")])


@command("reasoning", "unfold the reasoning of the last turn", anytime=True)
async def _reasoning(chat: Chat, _: str) -> None:
    chat.screen.show([("".join(chat.status.reasoning).strip() or "the model showed no reasoning", "quiet")])


@command("usage", "show tokens and cost by agent", anytime=True)
async def _usage(chat: Chat, _: str) -> None:
    rows = {agent: spent(usage) for agent, usage in chat.session.usage_by_agent.items()}
    if len(rows) != 1:
        rows["in all"] = spent(chat.session.usage)
    chat.screen.show(_columns(rows, chat, cut=False))


@command("clear", "start a new conversation")
async def _clear(chat: Chat, _: str) -> None:
    forgotten = counted(len(chat.session.history), "message")
    chat.session.clear()
    chat.pending.clear()
    chat.status.latest.clear()
    chat.screen.show([(f"a new conversation; {forgotten} forgotten", "quiet")])


@command("quit", "leave; so does Ctrl-D", anytime=True)
async def _quit(chat: Chat, _: str) -> None:
    chat.screen.close()


def _columns(rows: Mapping[str, str], chat: Chat, *, cut: bool = True) -> Parts:
    width = min(max(map(len, rows)), 32) + 2
    for number, (name, text) in enumerate(rows.items()):
        label = f"{name}  ".ljust(width)
        yield "\n" * bool(number) + label, "place"
        yield one_line(text, max(chat.screen.columns - len(label) - 1, 16)) if cut else text, "text"


def _difference(before: str, after: str) -> Parts:
    if before == after:
        yield "the same answer as before", "quiet"
        return
    yield "compared with the answer before:", "quiet"
    for line in list(difflib.unified_diff(before.splitlines(), after.splitlines(), n=1, lineterm=""))[3:]:
        yield ("\n  ⋮", "quiet") if line[0] == "@" else (f"\n{line[0]} {line[1:]}", _CHANGES[line[0]])
