"""The tools that cuecard brings. A card has one only if it, or a flag, asks."""

from collections.abc import Iterable

from cuecard.tools.builtin import fetch, files, search, shell, todo
from cuecard.tools.builtin.workspace import Workspace
from cuecard.tools.tool import Tool

_MAKERS = {
    "execute": shell.execute_tool,
    "read_text_file": files.read_tool,
    "write_text_file": files.write_tool,
    "edit_file": files.edit_tool,
    "grep": search.grep_tool,
    "find": search.find_tool,
    "ls": search.ls_tool,
    "fetch": fetch.fetch_tool,
    "todo": todo.todo_tool,
}


def builtin_tools(names: Iterable[str], workspace: Workspace) -> list[Tool]:
    return [_MAKERS[name](workspace) for name in names]
