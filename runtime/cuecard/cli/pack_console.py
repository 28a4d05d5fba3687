"""Packs and URL cards at a command line: consent, progress, and what `go` needs of them."""

import shutil
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from cuecard.cli.options import Where
from cuecard.diagnostics import printable
from cuecard.packs.manager import Packs
from cuecard.packs.refusals import refuse
from cuecard.packs.url_cards import fetch_card
from cuecard.project.layout import AGENT_CARDS, TOOL_CARDS, Layout
from cuecard.project.settings import find_layout
from cuecard.terminal.output import one_line, write_parts
from cuecard.terminal.packs import DeclinedError, PackCommands, Parts, powers_list

_PATIENCE_SECONDS = 1


class Console:
    def __init__(self, where: Where, *, yes: bool = False) -> None:
        self.where, self._yes = where, yes
        self.layout: Layout = find_layout(Path.cwd(), where.env, where.config, use_home=not where.noenv)
        self._next_progress = time.monotonic() + _PATIENCE_SECONDS
        self._line_is_open = False

    @contextmanager
    def commands(self, registry: str | None = None) -> Iterator[PackCommands]:
        with Packs(self.layout, registry, self._progress) as packs:
            packs.callback(self._end_progress)
            yield PackCommands(packs, self._answer, self._say, self._confirm, shutil.get_terminal_size((120, 0))[0])

    def with_pack(self, written: str, registry: str | None) -> str | None:
        """Installs the pack if it is absent, adds the usual folders to `where`, and returns the pack's own agent."""
        with self.commands(registry) as commands:
            record, home = commands.ensure(written), commands.packs.home
            self.where = replace(
                self.where,
                agent_cards=_after(home / AGENT_CARDS, self.where.agent_cards),
                card_tools=_after(home / TOOL_CARDS, self.where.card_tools),
            )
            return record.start_agent

    def with_urls(self, scratch: Path) -> None:
        """Puts a file under `scratch` in the place of each URL of `where`."""
        paths: dict[str | Path, Path] = {}
        for url in self.where.urls:
            try:
                card = fetch_card(url, self.layout, Path(tempfile.mkdtemp(dir=scratch)), self._progress)
            finally:
                self._end_progress()
            if card.powers:
                powers = [f"{card.path.name}: {power}" for power in card.powers]
                self._say([(card.shown_url, "place"), *powers_list(powers)])
                if not self._confirm("Run this card?"):
                    raise DeclinedError("the card was not run")
            paths[url] = card.path
        agents, tools = (
            each and [paths.get(source, source) for source in each]
            for each in (self.where.agent_cards, self.where.card_tools)
        )
        self.where = replace(self.where, agent_cards=agents, card_tools=tools)

    def _confirm(self, question: str) -> bool:
        if self._yes:
            return True
        if not (sys.stdin and sys.stdin.isatty() and sys.stderr.isatty()):
            message = "this needs a yes, and there is no terminal to ask on; nothing was installed or run"
            refuse("consent-needed", message, "read what it can do, and pass `--yes`")
        import termios

        termios.tcflush(sys.stdin, termios.TCIFLUSH)  # What was typed during a download is no answer to this.
        print(printable(f"{question} [y/N] "), end="", file=sys.stderr, flush=True)
        return sys.stdin.readline().strip().lower() in ("y", "yes")

    def _answer(self, parts: Parts) -> None:
        self._end_progress()
        write_parts(parts, sys.stdout)

    def _say(self, parts: Parts) -> None:
        self._end_progress()
        write_parts(parts, sys.stderr)

    def _progress(self, text: str) -> None:
        if (now := time.monotonic()) < self._next_progress:
            return
        line = printable(one_line(f"fetching: {text}", shutil.get_terminal_size((120, 0)).columns - 1))
        self._line_is_open = sys.stderr.isatty()
        self._next_progress = now + (0.1 if self._line_is_open else 5)
        print(f"\r{line}\x1b[K" if self._line_is_open else f"{line}\n", end="", file=sys.stderr, flush=True)

    def _end_progress(self) -> None:
        if self._line_is_open:
            self._line_is_open = False
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)


def _after(usual: Path, given: Sequence[str | Path] | None) -> Sequence[str | Path] | None:
    return [usual, *given] if given and usual.is_dir() else given
