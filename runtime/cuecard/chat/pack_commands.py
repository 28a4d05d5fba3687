"""`/cards`: packs, without leaving the chat."""

import argparse
import asyncio
import shlex
import time
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from typing import TYPE_CHECKING, Any, NoReturn

from cuecard.chat.commands import command
from cuecard.chat.controller import Chat
from cuecard.chat.screen import Parts
from cuecard.concurrency import in_thread
from cuecard.diagnostics import Diagnostic
from cuecard.errors import CardError
from cuecard.messages import Question
from cuecard.project.layout import AGENT_CARDS, CARD_PACKS

if TYPE_CHECKING:
    from cuecard.terminal.packs import PackCommands

_ACTIONS = {
    "list": "the installed packs",
    "search": "the packs of the registries",
    "readme": "a pack's README",
    "add": "install a pack",
    "update": "update a pack, or all; with no name, only look",
    "remove": "remove a pack",
    "sync": "install what cards.lock pins",
}
_PROGRESS_SECONDS = 3


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        help = f"write /cards {'|'.join(_ACTIONS)} [PACK] [--registry R] [--ref R] [--path P] [--force] [--yes]"
        raise CardError(Diagnostic("bad-command", message, None, help))


def _parse(text: str) -> argparse.Namespace:
    parser = _Parser(add_help=False)
    parser.add_argument("action", nargs="?", default="list", choices=_ACTIONS)
    parser.add_argument("words", nargs="*")
    for option in ("--registry", "--ref", "--path"):
        parser.add_argument(option)
    for flag in ("--force", "--yes"):
        parser.add_argument(flag, action="store_true")
    try:
        given = parser.parse_intermixed_args(shlex.split(text))
    except ValueError:
        parser.error("a quote is never closed")
    counts = {"add": (1,), "remove": (1,), "list": (0,), "sync": (0,)}.get(given.action, (0, 1))
    if given.action != "search" and len(given.words) not in counts:
        parser.error(f"/cards {given.action} takes {'one pack' if 1 in counts else 'no pack'}")
    return given


def _run(commands: "PackCommands", given: argparse.Namespace) -> None:
    pack = next(iter(given.words), "")
    actions: dict[str, Callable[[], None]] = {
        "list": commands.show_installed,
        "search": lambda: commands.search(given.words),
        "readme": lambda: commands.readme(pack or None),
        "add": lambda: commands.add(pack, given.ref, given.path, force=given.force),
        "update": lambda: commands.update(pack or None, force=given.force),
        "remove": lambda: commands.remove(pack, force=given.force),
        "sync": lambda: commands.sync(force=given.force),
    }
    actions[given.action]()


class _Errand:
    """Does the work in a thread and talks to the screen from there. Once called off, it stops at its next word."""

    def __init__(self, chat: Chat, given: argparse.Namespace) -> None:
        self._chat, self._given, self._loop = chat, given, asyncio.get_running_loop()
        self._next_progress = time.monotonic() + _PROGRESS_SECONDS
        self._asking: asyncio.Task[Any] | None = None
        self._is_called_off = False

    async def run(self) -> None:
        try:
            await in_thread(self._work)
        finally:
            self._is_called_off = True
            if self._asking:
                self._asking.cancel()

    def _work(self) -> None:
        from cuecard.packs.manager import Packs
        from cuecard.terminal.packs import PackCommands

        with Packs(self._chat.runtime.snapshot.layout, self._given.registry, self._progress) as packs:
            _run(PackCommands(packs, self._say, self._say, self._confirm, self._chat.screen.columns), self._given)

    def _say(self, parts: Parts) -> None:
        self._go_on()
        self._loop.call_soon_threadsafe(self._chat.screen.show, list(parts))

    def _progress(self, text: str) -> None:
        self._go_on()
        if time.monotonic() > self._next_progress:
            self._next_progress = time.monotonic() + _PROGRESS_SECONDS
            self._say([(f"fetching: {text}", "quiet")])

    def _confirm(self, text: str) -> bool:
        async def ask() -> bool:
            self._go_on()
            self._asking = asyncio.current_task()
            return await self._chat.screen.ask(Question("cuecard", text, choices=("yes", "no"))) == "yes"

        return self._given.yes or asyncio.run_coroutine_threadsafe(ask(), self._loop).result()

    def _go_on(self) -> None:
        if self._is_called_off:
            raise CancelledError


def _completions(chat: Chat, typed: str) -> Iterator[tuple[str, str]]:
    action, space, _ = typed.partition(" ")
    if not space:
        yield from _ACTIONS.items()
    elif action in ("readme", "update", "remove") and (home := chat.runtime.snapshot.layout.home):
        yield from ((f"{action} {path.name}", "") for path in sorted((home / CARD_PACKS).glob("[!.]*")))


@command("cards", "list, add, update or remove packs", "[action]", complete=_completions)
async def _cards(chat: Chat, text: str) -> None:
    given, live = _parse(text), chat.runtime.live
    try:
        await _Errand(chat, given).run()
    finally:
        await live.catch_up()
    home = live.registry.layout.home
    if given.action == "add" and home and home / AGENT_CARDS not in live.registry.discovery.folders:
        chat.screen.show([("its agents are not in this chat, which was started with `--agent-cards`", "warning")])
