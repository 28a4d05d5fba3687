"""Markdown that arrives in pieces. Finished blocks are laid out once; only a short tail is laid out again."""

import re
import time
from collections.abc import Callable, Iterator
from typing import ClassVar

from markdown_it import MarkdownIt
from markdown_it.token import Token
from rich import markdown
from rich.console import Console, ConsoleOptions, RenderResult
from rich.table import Table

from cuecard.diagnostics import printable
from cuecard.terminal.painting import highlighted, paint

# A block longer than this is cut, so that the work for a frame has a bound.
_LONGEST_TAIL = 4000
# Everything that would not be shown, or be shown without its target, stays text.
_parser = MarkdownIt("js-default").disable(["reference", "image"])


class _Code(markdown.CodeBlock):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        yield highlighted(str(self.text), self.lexer_name)


class _Heading(markdown.Heading):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        yield self.text


class _Table(markdown.TableElement):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for table in super().__rich_console__(console, options):
            assert isinstance(table, Table)
            table.show_edge = False
            for column in table.columns:
                column.overflow = "fold"
            yield table


class _Markdown(markdown.Markdown):
    elements: ClassVar = markdown.Markdown.elements | {
        "fence": _Code,
        "code_block": _Code,
        "heading_open": _Heading,
        "table_open": _Table,
    }

    def __init__(self, text: str) -> None:
        super().__init__("", hyperlinks=False)
        self.parsed = _parser.parse(text)
        for block in self.parsed:
            if block.children:
                block.children = list(_for_a_terminal(block.children))


def _for_a_terminal(tokens: list[Token]) -> Iterator[Token]:
    for token in tokens:
        if token.type == "softbreak":
            yield token.copy(type="hardbreak")
        elif token.markup != "autolink":  # Its text is its target.
            yield token


def _laid_out(text: str, width: int) -> list[str]:
    lines = paint(_Markdown(text), width)
    filled = [number for number, line in enumerate(lines) if line]
    return lines[filled[0] : filled[-1] + 1] if filled else []


class MarkdownStream:
    def __init__(self, width: Callable[[], int], commit: Callable[[list[str]], None]) -> None:
        """`commit` is given lines that will not change again."""
        self._width, self._commit = width, commit
        self._tail = ""
        # What separates the tail from the lines before it.
        self._gap: list[str] = []
        self._shown: tuple[object, list[str]] = (None, [])
        self._rest_until = 0.0

    def add(self, text: str) -> None:
        for start in range(0, len(text), 1000):
            self._tail += text[start : start + 1000]
            if len(self._tail) > _LONGEST_TAIL:
                self._settle()
            while len(self._tail) > _LONGEST_TAIL:
                done, self._tail = _cut(self._tail)
                self._put(done, gap=False)

    def unfinished(self) -> list[str]:
        """Commits the blocks that are finished, and returns the lines of the rest."""
        began = time.monotonic()
        if self._shown[0] != (self._tail, self._width()) and began >= self._rest_until:
            self._settle()
            lines = _laid_out(printable(self._tail), self._width())
            self._shown = (self._tail, self._width()), self._gap + lines
            # However slow the machine, most of its time is left for the keyboard and the stream.
            self._rest_until = time.monotonic() + 4 * (time.monotonic() - began)
        return self._shown[1]

    def finish(self) -> None:
        self._put(self._tail, gap=True)
        self._tail = ""

    def _settle(self) -> None:
        lines = self._tail.split("\n")
        # The line that is still being written may yet turn out to belong to the block before it.
        whole = printable("\n".join([*lines[:-1], ""]))
        starts = [token.map[0] for token in _parser.parse(whole) if token.map and token.level == 0]
        if len(starts) > 1:
            self._tail = "\n".join(lines[starts[-1] :])
            self._put("\n".join(lines[: starts[-1]]), gap=True)

    def _put(self, text: str, *, gap: bool) -> None:
        if lines := _laid_out(printable(text), self._width()):
            self._commit(self._gap + lines)
            self._gap = [""] if gap else []
        self._shown, self._rest_until = (None, []), 0.0


def _cut(text: str) -> tuple[str, str]:
    """One long block as two that look like it: the second gets the first one's fence, header or next number."""
    lines, tokens = text.split("\n"), _parser.parse(printable(text))
    kind, first = (tokens[0].type, tokens[0].map[0]) if tokens and tokens[0].map else ("", 0)
    header = "".join(f"{line}\n" for line in lines[first : first + {"fence": 1, "table_open": 2}.get(kind, 0)])
    header = header if len(header) < _LONGEST_TAIL // 4 else ""
    items = [token for token in tokens if token.type == "list_item_open" and token.level == 1 and token.map]
    if kind.endswith("list_open") and len(items) > 1 and (last := items[-1]).map:
        rest = "\n".join(lines[last.map[0] :])
        number = int(tokens[0].attrs.get("start", 1)) + len(items) - 1
        return "\n".join(lines[: last.map[0]]), rest.replace(last.info, str(number), 1) if last.info else rest
    # A line that is not indented is the likeliest to be outside a string or a comment.
    for boundary in (r"\n\n(?=\S)", r"\n(?=.)", r"\s"):
        if ends := [found.end() for found in re.finditer(boundary, text) if found.end() > len(text) // 2]:
            return text[: ends[-1]], header + text[ends[-1] :]
    return text[:-1], header + text[-1]
