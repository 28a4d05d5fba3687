"""Data sets, read one row at a time, and the `{{column}}` templates that rows fill in."""

import csv
import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, NoReturn, TextIO

from cuecard.diagnostics import Diagnostic, Span, did_you_mean, listed
from cuecard.errors import CardError
from cuecard.messages import well_formed

MAX_LINE = 8 * 2**20
_TABLES, _JSON_LINES = (".csv", ".tsv"), (".jsonl", ".ndjson")
_COLUMN = re.compile(r"\\(\{\{)|\{\{([^{}\n]+)\}\}")


class BadRow(Exception):
    """Says why one row cannot be used. The others can."""


@dataclass(frozen=True)
class Row:
    line: int
    values: Mapping[str, Any]
    problem: str = ""

    def fill(self, template: str) -> str:
        """Values are not scanned again, so a row can hold braces of its own."""
        if self.problem:
            raise BadRow(self.problem)
        return _COLUMN.sub(lambda found: found[1] or self._text_of(found[2].strip()), template)

    def message(self, template: str | None) -> str:
        """Without a template: the column `input`, or the only column, or else the whole row as JSON."""
        if template or self.problem or self._column("input"):
            text = self.fill(template or "{{input}}")
        else:
            text = as_text(next(iter(self.values.values()), "") if len(self.values) < 2 else self.values)
        if not text.strip():
            raise BadRow("the message is empty")
        return text

    def _column(self, name: str) -> str | None:
        return name if name in self.values else next((k for k in self.values if k.lower() == name.lower()), None)

    def _text_of(self, name: str) -> str:
        if (column := self._column(name)) is None:
            help = did_you_mean(name, self.values, f"there are {listed(self.values) or 'none'}")
            raise BadRow(f"no column is named `{name}`; {help}")
        return as_text(self.values[column])


def as_text(value: Any) -> str:
    return well_formed(
        value if isinstance(value, str) else "" if value is None else json.dumps(value, ensure_ascii=False)
    )


def stream_rows(path: Path) -> Iterator[Row]:
    with path.open(encoding="utf-8-sig") as stream:
        try:
            yield from read_rows(stream, path)
        except UnicodeDecodeError:
            _refuse(path, 1, "the file is not UTF-8 text", "save it as UTF-8")


def read_rows(stream: TextIO, path: Path) -> Iterator[Row]:
    """Raises CardError for what leaves it open where the rows begin and end."""
    suffix, lines = path.suffix.lower(), _lines(stream, path)
    if suffix not in (*_TABLES, *_JSON_LINES):
        _refuse(path, 1, "this is not a data set", f"its name must end in one of {listed((*_TABLES, *_JSON_LINES))}")
    if suffix in _TABLES:
        return _table_rows(lines, path)
    return (_json_row(number, line) for number, line in enumerate(lines, 1) if line.strip())


def _lines(stream: TextIO, path: Path) -> Iterator[str]:
    for number, line in enumerate(iter(partial(stream.readline, MAX_LINE + 1), ""), 1):
        if len(line) > MAX_LINE:
            _refuse(path, number, f"the line is longer than the limit of {MAX_LINE:,} characters", "shorten it")
        yield line


def _json_row(number: int, line: str) -> Row:
    try:
        value = json.loads(line)
        json.dumps(value, allow_nan=False)
    except (ValueError, RecursionError) as error:
        return Row(number, {}, f"the line is not JSON: {getattr(error, 'msg', error)}")
    if not isinstance(value, dict | str):
        return Row(number, {}, "the line must be one JSON object or string")
    return Row(number, value if isinstance(value, dict) else {"input": value})


def _table_rows(lines: Iterator[str], path: Path) -> Iterator[Row]:
    before, first = next(((index, line) for index, line in enumerate(lines) if line.strip()), (0, ""))
    # Spreadsheets write semicolons where the decimal mark is a comma, and Excel may say so in a line of its own.
    if declared := re.fullmatch(r"sep=(.)\n", first):
        before, delimiter = before + 1, declared[1]
    else:
        lines, unquoted = chain([first], lines), re.sub(r'"[^"]*"', "", first)
        delimiter = "\t" if path.suffix.lower() == ".tsv" else max(",;\t", key=unquoted.count)
    csv.field_size_limit(MAX_LINE)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    header: list[str] = []
    line = before + 1
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                if header:
                    yield _table_row(line, header, cells)
                else:
                    header = _header(cells, path, line)
            line = before + reader.line_num + 1
    except csv.Error as error:
        _refuse(path, line, f"invalid CSV: {error}", 'close each quote, and write a quote inside one as ""')


def _header(cells: list[str], path: Path, line: int) -> list[str]:
    names, seen = [cell.strip() for cell in cells], set()
    for name in filter(None, names):
        if name in seen:
            _refuse(path, line, f"two columns are named `{name}`", "the first row must name each column once")
        seen.add(name)
    return names


def _table_row(line: int, header: list[str], cells: list[str]) -> Row:
    named = max(index for index, name in enumerate(header, 1) if name)
    if len(cells) < named or any(map(str.strip, cells[named:])):
        problem = (
            f"the row has {len(cells)} cells, but the first row names {named}; quote cells that hold the separator"
        )
        return Row(line, {}, problem)
    return Row(line, {name: cell for name, cell in zip(header, cells, strict=False) if name})


def _refuse(path: Path, line: int, message: str, help: str) -> NoReturn:
    raise CardError(Diagnostic("bad-data", message, Span(path, line), help))
