"""The tools that cuecard brings. A card has one only if it, or a flag, asks."""

from collections.abc import Iterable
from dataclasses import replace

from cuecard.secrets import Secrets
from cuecard.tools.builtin import fetch, files, search, shell, todo
from cuecard.tools.builtin.workspace import Workspace
from cuecard.tools.tool import Arguments, Caller, Output, Tool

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
    # Only long secrets: a short one, such as the password `postgres`, is also a word that files need.
    keys = Secrets(each for each in workspace.secrets if len(each) >= 16)
    return [_without(keys, _MAKERS[name](workspace)) for name in names]


def _without(keys: Secrets, tool: Tool) -> Tool:
    """What a tool reads goes to the model's provider."""

    async def call(arguments: Arguments, caller: Caller) -> Output:
        return Output(keys.mask((await tool.call(arguments, caller)).text))

    return replace(tool, call=call) if keys else tool
