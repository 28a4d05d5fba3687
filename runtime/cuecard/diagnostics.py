"""A problem in a user's file, as data: where it is, what is wrong and how to fix it."""

import os
import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

Severity = Literal["error", "warning", "note"]

# Control characters other than tab and newline, and the marks that reorder a line of text.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """The text with nothing left in it that a terminal would act on."""
    return _UNPRINTABLE.sub("\ufffd", text.replace("\r\n", "\n"))


def short_path(path: Path) -> str:
    return str(path).removeprefix(os.path.join(os.getcwd(), ""))


@dataclass(frozen=True, slots=True)
class Span:
    """A place in a file. Lines and columns count from 1."""

    file: Path
    line: int = 1
    column: int = 1
    # The source line in three parts, kept here because the file may have changed when it is shown.
    before: str = ""
    marked: str = ""
    after: str = ""

    def __str__(self) -> str:
        return f"{short_path(self.file)}:{self.line}:{self.column}"


@dataclass(frozen=True, slots=True)
class Diagnostic:
    code: str
    message: str
    at: Span | None = None
    help: str | None = None
    severity: Severity = "error"
    related: tuple[tuple[str, Span], ...] = ()

    def __str__(self) -> str:
        return "".join(text for text, _ in self.parts())

    def parts(self) -> Iterator[tuple[str, str]]:
        """The report as pieces of text, each with the role that a front end may colour it by."""
        if self.at:
            yield printable(f"{self.at}: "), "place"
        yield f"{self.severity}[{self.code}]", self.severity
        yield printable(f": {self.message}"), "message"
        if self.at:
            yield from _excerpt(self.at, self.severity)
        for label, span in self.related:
            yield "\n  note: ", "note"
            yield printable(f"{span}: {label}"), "text"
            yield from _excerpt(span, "note")
        if self.help:
            yield "\n  help: ", "help"
            yield printable(self.help), "text"

    def as_json(self) -> dict[str, object]:
        return {
            "severity": self.severity,
            "code": self.code,
            "file": self.at and short_path(self.at.file),
            "line": self.at and self.at.line,
            "column": self.at and self.at.column,
            "message": self.message,
            "help": self.help,
        }


def _excerpt(span: Span, role: str) -> Iterator[tuple[str, str]]:
    before, marked, after = (printable(part).replace("\t", "    ") for part in (span.before, span.marked, span.after))
    if before or marked or after:
        yield f"\n  {span.line} | ", "gutter"
        yield before + marked + after, "text"
        yield f"\n  {' ' * len(str(span.line))} | ", "gutter"
        yield " " * _cells(before) + "^" * max(_cells(marked), 1), role


def _cells(text: str) -> int:
    visible = (char for char in text if not unicodedata.combining(char))
    return sum(2 if unicodedata.east_asian_width(char) in "WF" else 1 for char in visible)


def errors_in(diagnostics: Iterable[Diagnostic]) -> list[Diagnostic]:
    return [diagnostic for diagnostic in diagnostics if diagnostic.severity == "error"]


def near_miss(word: str, known: Collection[str]) -> str | None:
    """The known word that this one is a slip of the keyboard away from."""
    from rapidfuzz import distance, process

    slips = 1 if len(word) < 7 else 2
    found = process.extractOne(word, list(known), scorer=distance.OSA.distance, processor=str.lower, score_cutoff=slips)
    return found[0] if found else None


def did_you_mean(word: str, known: Collection[str], otherwise: str) -> str:
    from rapidfuzz import fuzz, process

    found = process.extractOne(word, list(known), scorer=fuzz.ratio, processor=str.lower, score_cutoff=65)
    return f"did you mean `{found[0]}`?" if found else otherwise


def listed(names: Iterable[str], most: int = 12) -> str:
    quoted = [f"`{name}`" for name in names]
    return ", ".join(quoted[:most]) + (f" and {len(quoted) - most} more" if len(quoted) > most else "")


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
