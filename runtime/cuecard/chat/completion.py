"""Completion of commands, their arguments, agents and paths."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path

from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document

from cuecard.cards.files import absolute
from cuecard.chat.builtin import agent_names
from cuecard.chat.commands import COMMANDS, all_commands
from cuecard.chat.controller import Chat
from cuecard.diagnostics import printable
from cuecard.terminal.output import one_line

_MOST = 200
_MENTION = re.compile(r'(?<!\S)@("[^"\n]*|[^\s"]*)\Z')


class ChatCompleter(Completer):
    def __init__(self, chat: Chat) -> None:
        self._chat = chat

    def get_completions(self, document: Document, complete_event: CompleteEvent) -> Iterator[Completion]:
        typed, offers = self._offers(document.text_before_cursor, complete_event.completion_requested)
        fitting = (offer for offer in offers if offer[0].replace('"', "").startswith(typed.replace('"', "")))
        for text, about in islice(fitting, _MOST):
            yield Completion(printable(text), -len(typed), display_meta=printable(one_line(about, 60)))

    def _offers(self, text: str, asked: bool) -> tuple[str, Iterable[tuple[str, str]]]:
        """The end of the text that would be replaced, and what with."""
        chat, workspace = self._chat, self._chat.runtime.snapshot.layout.workspace
        if re.fullmatch(r"/[^\s/]*", text):
            return text, ((f"/{name}", each.summary) for name, each in all_commands(chat.runtime).items())
        name, _, argument = text.partition(" ")
        if name.startswith("/") and (command := COMMANDS.get(name[1:])) and command.complete:
            return argument, command.complete(chat, argument)
        if mention := _MENTION.search(text):
            agents = agent_names(chat) if mention.start() == 0 else ()
            return mention[1], chain(agents, _paths(mention[1].lstrip('"'), workspace))
        word = re.split(r"\s", text[-1000:])[-1]
        return word, _paths(word, workspace) if asked and text.startswith("!") else ()


def _paths(typed: str, workspace: Path) -> Iterator[tuple[str, str]]:
    folder, slash, start = typed.rpartition("/")
    with suppress(OSError, ValueError):
        for name in sorted(os.listdir(parent := absolute(folder + slash, workspace))):
            if name.startswith(start) and (start or not name.startswith(".")):
                path, is_folder = folder + slash + name, os.path.isdir(parent / name)
                quote = '"' if " " in path else ""
                yield quote + path + ("/" if is_folder else quote), ""
