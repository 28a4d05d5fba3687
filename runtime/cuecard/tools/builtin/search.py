"""Finding files and lines. What git ignores is left out."""

import os
import stat
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Annotated

import regex
import rignore
from pathspec import GitIgnoreSpec
from pydantic import Field

from cuecard.errors import ToolError
from cuecard.tools.builtin.workspace import Workspace, has_private_name
from cuecard.tools.functions import function_tool
from cuecard.tools.tool import Tool

_SECONDS = 60
_LARGEST_SEARCHED = 16 * 2**20
_LONGEST_LINE = 400

Folder = Annotated[str, "A folder or file, relative to the working folder."]
Limit = Annotated[int, "Most results.", Field(ge=1)]


def ls_tool(workspace: Workspace) -> Tool:
    def ls(path: Folder = ".") -> str:
        """List what is in one folder. The names of folders end in a slash."""
        if not (folder := workspace.resolve(path)).is_dir():
            raise ToolError(f"`{path}` is not a folder")
        return _first(sorted(each.name + "/" * each.is_dir() for each in os.scandir(folder)), 1000, "It is empty.")

    return _reading(function_tool(ls, "ls", effect="reads"), workspace)


def find_tool(workspace: Workspace) -> Tool:
    def find(
        pattern: Annotated[str, "A glob, such as `*.py` or `src/**/test_*`."], path: Folder = ".", limit: Limit = 500
    ) -> str:
        """Find files by name, at any depth."""
        return _first(sorted(shown for shown, _ in _files(workspace, path, pattern)), limit, "No file matches.")

    return _reading(function_tool(find, "find", effect="reads"), workspace)


def grep_tool(workspace: Workspace) -> Tool:
    def grep(
        pattern: Annotated[str, "A regular expression."],
        path: Folder = ".",
        glob: Annotated[str | None, "Search only files that match, such as `*.py`."] = None,
        ignore_case: bool = False,
        limit: Limit = 200,
    ) -> str:
        """Find the lines that match, as `file:line:text`."""
        try:
            wanted = regex.compile(pattern, regex.MULTILINE | (regex.IGNORECASE if ignore_case else 0))
        except regex.error as error:
            raise ToolError(f"invalid regular expression: {error}") from None
        try:
            return _first(
                _matches(workspace, sorted(_files(workspace, path, glob)), wanted, path), limit, "No line matches."
            )
        except TimeoutError:
            raise ToolError(f"the search took longer than {_SECONDS}s; narrow it or simplify the pattern") from None

    return _reading(function_tool(grep, "grep", effect="reads"), workspace)


def _reading(tool: Tool, workspace: Workspace) -> Tool:
    return replace(tool, access=lambda arguments: workspace.reading(arguments.get("path", ".")))


def _first(results: Iterable[str], limit: int, otherwise: str) -> str:
    taken = list(islice(results, limit + 1))
    more = [f"[there are more than these {limit}]"] if len(taken) > limit else []
    return "\n".join(taken[:limit] + more) or otherwise


def _files(workspace: Workspace, path: str, glob: str | None) -> Iterator[tuple[str, str]]:
    """Each as it is shown and as it is opened. Links to folders are not followed."""
    if not (top := workspace.resolve(path)).exists():
        raise ToolError(f"`{path}` does not exist")
    if not top.is_dir():
        yield workspace.shown(top), str(top)
        return
    wanted = GitIgnoreSpec.from_lines([glob.removeprefix("./")]) if glob else None
    prefix, start = f"{workspace.shown(top)}/".removeprefix("./"), len(os.path.join(top, ""))
    for found in map(str, rignore.walk(top, ignore_hidden=False, require_git=False, overrides=["!.git"])):
        relative = found[start:]
        named = not wanted or wanted.match_file(relative) or (prefix and wanted.match_file(prefix + relative))
        if relative and named and not os.path.isdir(found):
            yield prefix + relative, found


def _matches(
    workspace: Workspace, files: Iterable[tuple[str, str]], wanted: "regex.Pattern[str]", path: str
) -> Iterator[str]:
    deadline = time.monotonic() + _SECONDS
    for shown, found in files:
        text, position, number = _searchable(found), 0, 1
        while position < len(text):
            match = wanted.search(text, position, timeout=max(deadline - time.monotonic(), 1e-6))
            # Checked only for a file that matches, since it costs more than the search.
            if not match or (position == 0 and not _may_read(workspace, found, path)):
                break
            start = text.rfind("\n", 0, match.start()) + 1
            end = text.find("\n", match.start()) % (len(text) + 1)
            number += text.count("\n", position, start)
            shown_from = start if match.start() - start < _LONGEST_LINE // 2 else match.start() - 40
            yield f"{shown}:{number}:{text[shown_from : min(end, shown_from + _LONGEST_LINE)]}"
            position, number = end + 1, number + 1


def _searchable(found: str) -> str:
    with suppress(OSError):
        status = os.stat(found)
        if stat.S_ISREG(status.st_mode) and status.st_size <= _LARGEST_SEARCHED:
            with open(found, "rb", buffering=0) as file:
                content = file.readall()
            if b"\0" not in content[:8192]:
                return content.decode(errors="replace").removeprefix("\ufeff").replace("\r\n", "\n")
    return ""


def _may_read(workspace: Workspace, found: str, path: str) -> bool:
    real = Path(os.path.realpath(found))
    if has_private_name(os.path.basename(found)) or not workspace.holds(real) or workspace.is_private(real):
        return False
    # A rule that keeps a file from being read would be worthless if grep could print it.
    approved = workspace.rules.asks("grep", workspace.reading(path))
    tools = ("read_text_file",) if approved else ("read_text_file", "grep")
    denied = workspace.rules.denies("grep", access := workspace.reading(found))
    return not denied and not any(workspace.rules.singles_out(tool, access) for tool in tools)
