"""Reading, writing and editing one text file."""

import difflib
import os
import shutil
import threading
import uuid
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from pydantic import Field

from cuecard.diagnostics import counted
from cuecard.errors import ToolError
from cuecard.tools.builtin.workspace import Workspace
from cuecard.tools.functions import function_tool
from cuecard.tools.rules import Access
from cuecard.tools.tool import Arguments, Tool

MAX_EDITED_BYTES = 16 * 2**20
_MOST_READ = 80_000
# A model often edits one file in several parallel calls, and each must see the one before.
_one_writer = threading.Lock()

FilePath = Annotated[str, "Relative to the working folder."]


def read_tool(workspace: Workspace) -> Tool:
    def read_text_file(
        path: FilePath,
        line: Annotated[int, "The first line to read.", Field(ge=1)] = 1,
        limit: Annotated[int | None, "How many lines to read.", Field(ge=1)] = None,
    ) -> str:
        """Read a text file, or some of its lines."""
        return read_lines(workspace.resolve(path), path, line, limit)

    tool = function_tool(read_text_file, "read_text_file", effect="reads")
    return replace(tool, access=lambda arguments: workspace.reading(arguments.get("path")))


def write_tool(workspace: Workspace) -> Tool:
    def write_text_file(path: FilePath, content: str) -> str:
        """Create a file, or replace all of its text. Missing folders are created."""
        with _one_writer:
            _write(workspace.resolve(path), content)
        return f"Wrote {counted(len(content.splitlines()), 'line')} to {path}."

    tool = function_tool(write_text_file, "write_text_file", effect="idempotent")
    return replace(tool, access=_writing(workspace, lambda old, arguments: str(arguments.get("content"))))


def edit_tool(workspace: Workspace) -> Tool:
    def edit_file(
        path: FilePath,
        old_string: Annotated[
            str, "The exact text to replace, with enough around it to be unique.", Field(min_length=1)
        ],
        new_string: str,
        replace_all: bool = False,
    ) -> str:
        """Replace one piece of a file's text, or every occurrence of it."""
        with _one_writer:
            real = workspace.resolve(path)
            _write(real, _edited(_whole_text(real, path), old_string, new_string, replace_all))
        return f"Edited {path}."

    def preview(old: str, arguments: Arguments) -> str:
        return _edited(old, str(arguments.get("old_string")), str(arguments.get("new_string")), None)

    return replace(function_tool(edit_file, "edit_file"), access=_writing(workspace, preview))


def read_lines(real: Path, shown: str, first: int = 1, limit: int | None = None) -> str:
    _require_file(real, shown)
    lines: list[str] = []
    number, room = 1, _MOST_READ
    with real.open(encoding="utf-8-sig", errors="replace") as file:
        # In bounded pieces: one line can be the whole of a huge file.
        while (limit is None or number < first + limit) and (piece := file.readline(_MOST_READ)):
            if "\0" in piece:
                raise ToolError(f"`{shown}` is not a text file")
            if number >= first:
                if (room := room - len(piece)) < 0:
                    return "".join(lines) + f"\n[the file goes on; read from line {number + (number == first)}]"
                lines.append(piece)
            number += piece.endswith("\n")
    if not lines and first > 1:
        raise ToolError(f"`{shown}` ends before line {first}")
    return "".join(lines)


def _writing(workspace: Workspace, change: Callable[[str, Arguments], str]) -> Callable[[Arguments], Access]:
    def access(arguments: Arguments) -> Access:
        path = str(arguments.get("path"))
        real = workspace.resolve(path)  # No one is asked about what would be refused anyway.
        shown = os.path.relpath(real, os.path.realpath(workspace.root))

        def diff() -> str:
            old = _whole_text(real, path) if real.exists() else ""
            versions = old.splitlines(), change(old, arguments).splitlines()
            return "\n".join(difflib.unified_diff(*versions, shown, shown, lineterm="")) or f"{shown} keeps its lines"

        touched = workspace.reading(path)
        return replace(touched, asks_by_default=True, may_write=[real], pattern=shown, detail=diff, language="diff")

    return access


def _edited(text: str, old: str, new: str, replace_all: bool | None) -> str:
    """With `replace_all` None, any number of occurrences will do."""
    # The model reads and writes plain newlines.
    crlf = [each.replace("\r\n", "\n").replace("\n", "\r\n") for each in (old, new)]
    if crlf[0] in text and (old not in text or text.count("\r\n") * 2 > text.count("\n")):
        old, new = crlf
    if not (found := text.count(old)):
        raise ToolError("`old_string` is not in the file; read the file again and copy the text exactly")
    if found > 1 and replace_all is False:
        raise ToolError(f"`old_string` is in the file {found} times; add more of what is around it, or `replace_all`")
    return text.replace(old, new)


def _require_file(real: Path, shown: str) -> None:
    if not real.is_file():
        raise ToolError(f"`{shown}` {'is not a regular file' if real.exists() else 'does not exist'}")


def _whole_text(real: Path, shown: str) -> str:
    _require_file(real, shown)
    if real.stat().st_size > MAX_EDITED_BYTES:
        raise ToolError(f"`{shown}` is larger than the limit of 16 MiB for editing")
    # Bytes that are not UTF-8 go back into the file as they were.
    return real.read_bytes().decode(errors="surrogateescape")


def _write(real: Path, text: str) -> None:
    if real.exists() and not (real.is_file() and os.access(real, os.W_OK)):
        raise ToolError(f"`{real.name}` is not a file that can be written")
    real.parent.mkdir(parents=True, exist_ok=True)
    draft = real.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("xb") as file:
            if real.exists():
                shutil.copymode(real, draft)
            file.write(text.encode(errors="surrogateescape"))
            file.flush()
            os.fsync(file.fileno())
        draft.replace(real)
    finally:
        draft.unlink(missing_ok=True)
