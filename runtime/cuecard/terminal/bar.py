"""A progress bar on stderr. Where that is no terminal, there is none."""

import sys
from collections.abc import Iterable
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from cuecard.terminal.output import write_parts


class Bar:
    def __init__(self, total: int, *, shown: bool = True) -> None:
        self._shown = shown and total > 0 and sys.stderr.isatty()
        columns = BarColumn(), MofNCompleteColumn(), TimeRemainingColumn(), TextColumn("{task.description}", "red")
        self._progress = Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
        self._task = self._progress.add_task("", total=total)

    def __enter__(self) -> Self:
        if self._shown:
            self._progress.start()
        return self

    def __exit__(self, *exc_info: object) -> None:
        if self._shown:
            self._progress.stop()

    def show(self, done: int, failed: int) -> None:
        self._progress.update(self._task, completed=done, description=f"{failed:,} failed" if failed else "")

    def say(self, parts: Iterable[tuple[str, str]]) -> None:
        """A line that stays, above the bar."""
        self.__exit__()
        write_parts(parts, sys.stderr)
        self.__enter__()
