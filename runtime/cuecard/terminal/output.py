"""Plain and coloured lines. rich is loaded only when there is a terminal to colour."""

import os
import sys
from collections.abc import Iterable
from typing import TextIO

from cuecard.diagnostics import Diagnostic, printable
from cuecard.errors import CardError

STYLES = {
    "error": "bold red",
    "warning": "bold yellow",
    "note": "bold cyan",
    "help": "bold green",
    "place": "bold",
    "message": "bold",
    "gutter": "blue",
    "quiet": "dim",
}


def write_parts(parts: Iterable[tuple[str, str]], stream: TextIO) -> None:
    """One line or more, from pieces of text and their roles."""
    if stream.isatty() and not os.environ.get("NO_COLOR"):
        from rich.console import Console
        from rich.text import Text

        text = Text.assemble(*((printable(text), STYLES.get(role, "")) for text, role in parts))
        Console(file=stream, soft_wrap=True).print(text)
    else:
        print(printable("".join(text for text, _ in parts)), file=stream, flush=True)


def report(diagnostics: Iterable[Diagnostic], stream: TextIO) -> None:
    for diagnostic in diagnostics:
        write_parts([*diagnostic.parts(), ("\n", "text")], stream)


def complain(error: BaseException | str) -> None:
    if isinstance(error, CardError):
        report(error.diagnostics, sys.stderr)
    else:
        write_parts([("error", "error"), (f": {error}", "text")], sys.stderr)


def one_line(text: str, width: int) -> str:
    line = " ".join(text[: 4 * width].split())
    return line if len(line) <= width and len(text) <= 4 * width else f"{line[: width - 1]}…"
