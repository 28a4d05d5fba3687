"""Reading files, and knowing which of them have changed since."""

import os
import re
import stat
import time
from bisect import bisect_right
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from cuecard.diagnostics import Diagnostic, Span, short_path
from cuecard.errors import CardError
from cuecard.messages import digest_of
from cuecard.secrets import names_a_secret

MAX_FILE_BYTES = 2 * 2**20
_EXCERPT_MARGIN = 80
# Timestamps are coarse, so two saves this close together can look like one.
_CLOCK_TICK_NS = 2 * 10**9
_KEY_AND_VALUE = re.compile(r"""([\w-]+)["']?\s*[:=]\s+(?!["']?\$\{)([^,}]+)""")
_FOLDER = ("unreadable-file", "is a folder")

_Stamp = tuple[int, int, int, int] | None


@dataclass(frozen=True)
class File:
    """What was at a path when it was read."""

    path: Path
    content: bytes = field(default=b"", repr=False)
    # Why there is no content, as a diagnostic's code and the end of its message.
    problem: tuple[str, str] | None = None

    @property
    def missing(self) -> bool:
        return self.problem is not None and self.problem[0] == "missing-file"

    @property
    def is_folder(self) -> bool:
        return self.problem == _FOLDER

    @property
    def names(self) -> list[str]:
        """What a folder holds."""
        return [os.fsdecode(name) for name in self.content.split(b"/") if name] if self.is_folder else []

    @property
    def holds_secrets(self) -> bool:
        return self.path.name == ".env" or ".secrets." in self.path.name

    @cached_property
    def digest(self) -> str:
        content = self.content.removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n")
        return digest_of(content.decode("latin-1"), *(self.problem or ()))

    def readable(self, named_at: Span | None = None) -> "File":
        if self.problem:
            code, reason = self.problem
            message = f"`{short_path(self.path)}` {reason}"
            raise CardError(Diagnostic(code, message, named_at or Span(self.path), _FIXES[code]))
        return self

    @cached_property
    def text(self) -> str:
        try:
            text = self.readable().content.decode("utf-8-sig")
        except UnicodeDecodeError as error:
            at = Span(self.path, error.object.count(b"\n", 0, error.start) + 1)
            message = f"the file is not UTF-8 text: it holds the byte {error.object[error.start]:#04x}"
            raise CardError(Diagnostic("bad-encoding", message, at, "save it as UTF-8")) from None
        return text.replace("\r\n", "\n").replace("\r", "\n")

    @cached_property
    def _line_starts(self) -> list[int]:
        return [0, *(match.end() for match in re.finditer("\n", self.text)), len(self.text) + 1]

    def span(self, start: int, end: int) -> Span:
        """The place of `text[start:end]`, or of as much as lies on its first line."""
        start = min(start, len(self.text))
        number = bisect_right(self._line_starts, start)
        line_start, line_end = self._line_starts[number - 1], self._line_starts[number] - 1
        end = min(max(start, end), line_end, start + _EXCERPT_MARGIN)
        left, right = max(line_start, start - _EXCERPT_MARGIN), min(line_end, end + _EXCERPT_MARGIN)
        shown = self._without_secrets(self.text[left:right])
        parts = shown[: start - left], shown[start - left : end - left], shown[end - left :]
        return Span(self.path, number, start - line_start + 1, *parts)

    def line_span(self, line: int, column: int = 1) -> Span:
        start = self._line_starts[min(line, len(self._line_starts) - 1) - 1] + column - 1
        return self.span(start, len(self.text))

    def _without_secrets(self, line: str) -> str:
        if self.holds_secrets:
            key = re.match(r"\s*(?:[\w-]+[:=])?\s*", line)
            return (key[0] if key else "").ljust(len(line), "*")
        for pair in _KEY_AND_VALUE.finditer(line):
            if names_a_secret(pair[1]):
                line = line[: pair.start(2)].ljust(pair.end(2), "*") + line[pair.end(2) :]
        return line


_FIXES = {
    "missing-file": "create the file, or correct the path",
    "file-too-large": "split the file, or let a tool read it",
    "unreadable-file": "point to a regular file that you may read",
}


class Files:
    """Every file that has been asked for, also those that do not exist."""

    def __init__(self) -> None:
        self._known: dict[Path, tuple[File, _Stamp, bool]] = {}
        # Goes up whenever `paths` changes.
        self.generation = 0

    @property
    def paths(self) -> Collection[Path]:
        return self._known.keys()

    def read(self, path: Path) -> File:
        if path not in self._known:
            self._known[path] = _read(path)
            self.generation += 1
        return self._known[path][0]

    def refresh(self, paths: Iterable[Path]) -> set[Path]:
        """Look at these known files again, and return those whose content differs."""
        changed = set()
        for path in paths:
            before, stamp, settled = self._known[path]
            if not settled or _stamp(path) != stamp:
                now, stamp, settled = _read(path)
                if (now.content, now.problem) == (before.content, before.problem):
                    now = before
                else:
                    changed.add(path)
                self._known[path] = now, stamp, settled
        return changed

    def pin(self, file: File) -> None:
        """Have this version read in place of the one on disk."""
        self._known[file.path] = file, None, True

    def forget(self, path: Path) -> None:
        del self._known[path]
        self.generation += 1


class Inputs(dict[Path, File]):
    """The files that one thing was made from."""

    def __init__(self, files: Files) -> None:
        self._files = files

    def read(self, path: Path) -> File:
        return self.setdefault(path, self._files.read(path))


def absolute(path: str | Path, base: Path) -> Path:
    # `..` is left to the system, which alone knows where it leads from a linked folder.
    return base / os.path.expanduser(path)


def _stamp(path: Path) -> _Stamp:
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return status.st_ctime_ns, status.st_ino, status.st_size, status.st_mode


def _read(path: Path) -> tuple[File, _Stamp, bool]:
    began, stamp = time.time_ns(), _stamp(path)
    return _content(path, stamp), stamp, stamp is None or began - stamp[0] > _CLOCK_TICK_NS


def read_once(path: Path, limit: int) -> File:
    return _content(path, _stamp(path), limit)


def _content(path: Path, stamp: _Stamp, limit: int = MAX_FILE_BYTES) -> File:
    if stamp is None:
        return File(path, problem=("missing-file", "does not exist"))
    _, _, size, mode = stamp
    if stat.S_ISDIR(mode):
        with suppress(OSError):
            return File(path, b"/".join(sorted(name for name in os.listdir(bytes(path)) if name[:1] != b".")), _FOLDER)
    if not stat.S_ISREG(mode):
        return File(path, problem=("unreadable-file", "is not a regular file"))
    if size > limit:
        return File(path, problem=("file-too-large", f"is larger than the limit of {limit // 2**20} MiB"))
    try:
        return File(path, path.read_bytes())
    except OSError as error:
        return File(path, problem=("unreadable-file", f"cannot be read: {error.strerror}"))
