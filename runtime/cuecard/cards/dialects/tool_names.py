"""What other tools call our tools. One table serves all, since people paste names from one tool to another."""

import re
from typing import Any

from cuecard.cards.nodes import Scalar, folded

READ, WRITE, EDIT, SUBAGENT = "read_text_file", "write_text_file", "edit_file", "subagent"
# Granted like tools, but turned on by fields of their own.
HUMAN, SKILLS = "human_input", "skills"

_THEIRS = {
    ("execute",): "Bash PowerShell shell execute runCommands runInTerminal terminal terminalCommand "
    "run_terminal_command run_shell_command",
    (READ,): "Read view readFile read_many_files read_text_file",
    (WRITE,): "Write create createFile write_file write_text_file",
    (EDIT,): "Edit MultiEdit replace edit_file replace_string_in_file multi_replace_string_in_file "
    "insert_edit_into_file",
    (WRITE, EDIT): "editFiles",
    ("grep",): "Grep textSearch grep_search search_file_content",
    ("find",): "Glob fileSearch",
    ("ls",): "LS list listDirectory list_dir",
    ("grep", "find", "ls"): "search",
    (READ, "grep", "find", "ls"): "codebase semantic_search",
    ("fetch",): "WebFetch fetch web fetch_webpage",
    ("todo",): "TodoWrite todo todos write_todos manage_todo_list TaskCreate TaskUpdate",
    (SUBAGENT,): "Task Agent subagent runSubagent custom-agent",
    (HUMAN,): "AskUserQuestion ask_user askQuestions question",
    (SKILLS,): "Skill activate_skill",
    # Parts of the tools above, which alone would not earn them.
    (): "BashOutput KillShell KillBash getTerminalOutput awaitTerminal killTerminal TodoRead TaskGet TaskList "
    "patch apply_patch",
}
_OURS = {folded(name): ours for ours, names in _THEIRS.items() for name in names.split()}
# Copilot writes `set/tool`, just as it writes `server/tool`.
_SETS = frozenset(
    ("execute", "read", "edit", "search", "web", "agent", "vscode", "runcommands", "runtasks", "runnotebooks", "new")
)
_EDITOR_TOOLS = frozenset(
    folded(name)
    for name in re.findall(
        r"\w+",
        "changes extensions findTestFiles githubRepo openSimpleBrowser problems runTests searchResults "
        "terminalLastCommand terminalSelection testFailure think usages vscodeAPI WebSearch",
    )
)

_ITEM = re.compile(r"(?:[^,\n(]|\([^()\n]*(?:\([^()\n]*\)[^()\n]*)*\)|\()+")
_NO_COMMA = re.compile(r"""(?<=\w['"]) (?=['"][\w/]+['"][,\]])""")
_WORD = re.compile(r"[^\s()]+(?:\([^()]*\))?")
_CLAUDE_MCP = re.compile(r"(?:mcp__|(?!mcp_)(?=.+__.))(?P<server>.+?)(?:__(?P<tool>.+))?")
_GEMINI_MCP = re.compile(r"mcp_(?P<server>[^_]+)(?:_(?P<tool>.+))?")
_COPILOT_MCP = re.compile(r"(?P<server>\S+)/(?P<tool>[^/\s]+)")


def ours_for(name: str) -> tuple[str, ...] | None:
    """None if the name is no built-in tool that we have."""
    group, slash, member = folded(name).partition("/")
    if not slash or (member == "*" and group in _SETS):
        return _OURS.get(group)
    return _OURS.get(member) if group in _SETS else None


def is_editor_tool(name: str) -> bool:
    """Whether it is built into Copilot, where any other name is an MCP server's."""
    return folded(name).partition("/")[0] in _SETS or folded(name) in _EDITOR_TOOLS


def mcp_tool(name: str) -> tuple[str, str] | None:
    """The server and a glob of its tools."""
    found = _CLAUDE_MCP.fullmatch(name) or _GEMINI_MCP.fullmatch(name)
    found = found or (None if is_editor_tool(name) else _COPILOT_MCP.fullmatch(name))
    return (found["server"], found["tool"] or "*") if found else None


def names_in(value: Any) -> list[Scalar]:
    """The items of a list, however it was written: `a, b(c, d)`, `[a, b]` or `a b`."""
    if isinstance(value, list):
        return [name for item in value for name in names_in(item)]
    if isinstance(value, dict):  # What YAML makes of the item `Bash(git: *)`.
        pairs = ((key, each) for key, each in value.items() if isinstance(key, Scalar))
        return [Scalar.at(f"{key}:{each}" if "(" in key else key, key.place) for key, each in pairs]
    if not isinstance(value, Scalar):
        return []
    items = [
        item.strip(" \t[]'\"`").removeprefix("- ").lstrip("#") for item in _ITEM.findall(_NO_COMMA.sub(",", value))
    ]
    if len(items) == 1 and len(words := _WORD.findall(items[0])) > 1 and all(map(_could_be_a_tool, words)):
        items = words
    return [Scalar.at(item, value.place) for item in items if item]


def _could_be_a_tool(word: str) -> bool:
    name = word.partition("(")[0]
    return bool(ours_for(name) is not None or mcp_tool(name) or re.fullmatch(r"(?:[A-Z][a-z]+){2,}", name))
