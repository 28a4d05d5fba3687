"""The table of slash commands. A module adds to it with `@command`; prompt templates join it when it is read."""

import re
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from cuecard.app import Runtime
from cuecard.chat import templates
from cuecard.diagnostics import Diagnostic, did_you_mean
from cuecard.errors import CardError

if TYPE_CHECKING:
    from cuecard.chat.controller import Chat

# Given the chat and the text after the command's name. A CuecardError that it raises is shown.
Handler = Callable[["Chat", str], Awaitable[None]]
# Given the chat and the argument so far. Yields whole arguments, each with a few words about it.
Completions = Callable[["Chat", str], Iterable[tuple[str, str]]]

# A second slash in the first word makes it a path, and so a message.
_COMMAND = re.compile(r"/([^\s/]+)(?:\s+(.*))?", re.DOTALL)


@dataclass(frozen=True)
class Command:
    run: Handler
    summary: str
    # As /help shows it, such as `[agent]`. A command without one takes none.
    argument: str = ""
    complete: Completions | None = None
    # Whether it runs at once during a turn. Others wait for the turn to end.
    anytime: bool = False


COMMANDS: dict[str, Command] = {}


def command(
    name: str, summary: str, argument: str = "", *, complete: Completions | None = None, anytime: bool = False
) -> Callable[[Handler], Handler]:
    def add(handler: Handler) -> Handler:
        async def run(chat: "Chat", given: str) -> None:
            if given and not argument:
                raise CardError(Diagnostic("bad-command", f"/{name} takes no argument"))
            await handler(chat, given)

        COMMANDS[name] = Command(run, summary, argument, complete, anytime)
        return handler

    return add


def command_in(line: str) -> tuple[str, str]:
    """The name and the argument. Both are empty if the line is no command."""
    found = _COMMAND.fullmatch(line)
    return (found[1], (found[2] or "").strip()) if found else ("", "")


def all_commands(runtime: Runtime) -> dict[str, Command]:
    found = templates.find(runtime.snapshot.layout.home)
    return COMMANDS | {
        name: Command(partial(_send_template, path), templates.summary(path), "…")
        for name, path in found.items()
        if name not in COMMANDS
    }


def find_command(name: str, runtime: Runtime) -> Command:
    known = COMMANDS if name in COMMANDS else all_commands(runtime)
    if name not in known:
        otherwise = "/help lists the commands; to send it as text, start with a space"
        help = did_you_mean(f"/{name}", [f"/{each}" for each in known], otherwise)
        raise CardError(Diagnostic("unknown-command", f"no command is named `/{name}`", None, help))
    return known[name]


async def _send_template(path: Path, chat: "Chat", arguments: str) -> None:
    # Files are taken from what was typed alone: a template that came with a repository must not send ~/.ssh.
    await chat.send(replace(chat.draft(arguments), text=templates.expand(path, arguments)))
