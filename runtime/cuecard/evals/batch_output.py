"""The results of a batch: one JSON line a row, in order. With the journal, it is all that a resumed batch needs."""

import fcntl
import json
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, BinaryIO, NoReturn

from cuecard.diagnostics import Diagnostic, Span, short_path
from cuecard.errors import CardError, CuecardError
from cuecard.messages import well_formed

Line = dict[str, Any]
_OPENING = b'{"row": '


def encoded(line: Line) -> bytes:
    return well_formed(json.dumps(line, ensure_ascii=False)).encode() + b"\n"


class OutputFile(ExitStack):
    """Locked against a second batch until the `with` block is left."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self.path = Path(os.path.realpath(path))
        if self.path.exists() and not self.path.is_file():
            self.refuse(1, "the output must be a regular file", "leave out --output to print the results")
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.push(self._explain)
        self._file = self._locked(self.path)

    def lines(self) -> Iterator[Line]:
        """The whole lines that are there. Once all are read, half a line after them is cut off."""
        self._file.seek(end := 0)
        for number, content in enumerate(self._file, 1):
            if not content.endswith(b"\n") and (content.startswith(_OPENING) or _OPENING.startswith(content)):
                self._file.truncate(end)
                return
            try:
                line = json.loads(content)
            except (ValueError, RecursionError):
                line = None
            if not (content.endswith(b"\n") and isinstance(line, dict) and line.get("row") == number and "id" in line):
                self.refuse(number, "this is not a result of a batch", "name another --output")
            end += len(content)
            yield line

    def write(self, line: Line) -> None:
        self._file.write(encoded(line))
        self._file.flush()

    @contextmanager
    def rewritten(self) -> Iterator[Callable[[Line], object]]:
        """The lines written in the block replace the file's, if it ends well."""
        path = self.path.with_name(f".{self.path.name}.draft")
        draft = self._locked(path)
        try:
            draft.truncate(0)
            shutil.copymode(self.path, path)
            yield lambda line: draft.write(encoded(line))
            draft.flush()
            os.fsync(draft.fileno())
            path.replace(self.path)
            self._file = draft
        finally:
            path.unlink(missing_ok=True)

    def refuse(self, line: int, message: str, help: str) -> NoReturn:
        raise CardError(Diagnostic("bad-output", message, Span(self.path, line), help))

    def _explain(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, OSError) and not error.filename:  # As when the disk is full.
            raise CuecardError(f"`{short_path(self.path)}` cannot be written: {error.strerror}") from error

    def _locked(self, path: Path) -> BinaryIO:
        file = self.enter_context(path.open("a+b"))
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            file.close()
            self.refuse(1, "another batch is writing to this file", "wait for it, or name another --output")
        return file
