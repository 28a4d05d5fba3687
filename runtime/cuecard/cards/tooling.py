"""The fields that grant built-in tools and guard tool calls, in a card or in the config."""

import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator

from cuecard.cards.fields import AnyCase, Fields, Many, Text, about, invalid, required

BuiltinName = Annotated[
    Literal[
        "execute", "read_text_file", "write_text_file", "edit_file", "grep", "find", "ls", "fetch", "todo", "subagent"
    ],
    AnyCase,
]
SHELL_TOOLS = ("execute", "read_text_file", "write_text_file", "edit_file", "grep", "find", "ls")

RULE = re.compile(r"(?P<tool>[^\s()]+)(?:\((?P<subject>.*)\))?", re.DOTALL)


def _rule(text: str) -> str:
    if not RULE.fullmatch(text):
        raise invalid(
            f"`{text}` is not a permission rule", "write `tool` or `tool(pattern)`, as in `execute(git diff *)`"
        )
    return text


def _regex(text: str) -> str:
    try:
        re.compile(text if text != "*" else "")
    except re.error as error:
        raise invalid(f"invalid regular expression: {error}", "escape special characters with a backslash") from None
    return text


def _code_spec(spec: str) -> str:
    path, _, function = spec.rpartition(":")
    if not path.lower().endswith(".py") or not function.isidentifier():
        raise invalid(f"`{spec}` does not name a function in a Python file", "write `file.py:function`")
    return spec


CodeSpec = Annotated[Text, AfterValidator(_code_spec)]
Rule = Annotated[Text, AfterValidator(_rule)]
Regex = Annotated[str, AfterValidator(_regex)]


class Permissions(Fields):
    """Rules of the form `tool` or `tool(pattern)`, where `*` matches anything. Deny wins, then ask, then allow."""

    allow: Many[Rule] = about("Calls that run without asking.", ())
    ask: Many[Rule] = about("Calls that need a person's yes.", ())
    deny: Many[Rule] = about("Calls that never run.", ())
    only: Many[Rule] = about("A tool that is named here is refused any call that matches none of its rules.", ())


class Command(Fields):
    """A shell command that gets the event as JSON on stdin, and blocks it by exiting with 2."""

    type: Literal["command"] = about("The kind of hook.", "command")
    command: Text = required("The command line.")
    timeout: float = about("Seconds that it may take.", 60, gt=0)


class Matcher(Fields):
    """Commands for the tools whose names match."""

    matcher: Regex = about("A regular expression for the whole name of the tool. By default every tool.", "")
    hooks: tuple[Command, ...] = required("The commands, in order.")

    @classmethod
    def from_shorthand(cls, data: Any) -> Any:
        data = {"command": data} if isinstance(data, str) else data
        if not isinstance(data, dict) or "command" not in data:
            return data
        own = {key: value for key, value in data.items() if key != "matcher"}
        return {"matcher": data.get("matcher"), "hooks": [own]}


class CommandHooks(Fields):
    """Commands by event."""

    PreToolUse: Many[Matcher] = about("Before a tool call.", ())
    PostToolUse: Many[Matcher] = about("After a tool call.", ())
    UserPromptSubmit: Many[Matcher] = about("Before the agent reads a message.", ())
    Stop: Many[Matcher] = about("When the agent has its answer.", ())
