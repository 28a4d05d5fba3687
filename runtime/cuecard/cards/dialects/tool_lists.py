"""`tools` as a list of what may be used: Claude Code, Copilot and Gemini CLI."""

import re

from cuecard.cards.dialects.grants import Action, Grants
from cuecard.cards.dialects.places import Dialect
from cuecard.cards.dialects.source import Source, action_of
from cuecard.cards.dialects.tool_names import EDIT, READ, SUBAGENT, WRITE, is_editor_tool, mcp_tool, names_in, ours_for
from cuecard.cards.nodes import Scalar, folded

# `allowed-tools` belongs to skills, but whoever writes it on an agent means to restrict it.
TOOLS_FIELDS = ("tools", "allowed_tools", "tool")
_CALL = re.compile(r"(?P<name>[^()]+?)\((?P<pattern>.*)\)")


def read_tool_list(source: Source, grants: Grants) -> list[str]:
    """Returns the names that mean nothing here."""
    value = source.take(*TOOLS_FIELDS)
    if isinstance(value, dict):
        value = [key for key, each in value.items() if action_of(each) != "deny"]
    # Bare names first, so that `Bash(git:*)` adds nothing to `Bash` and takes nothing from it.
    names = sorted(names_in(value), key=lambda name: "(" in name)
    return [name for name in names if not _apply(name, "allow", source, grants)]


def read_denials(source: Source, grants: Grants) -> None:
    value = source.peek(*TOOLS_FIELDS)
    denied = [source.take(field) for field in ("disallowed_tools", "exclude_tools")]
    if source.dialect != Dialect.OPENCODE and isinstance(value, dict):
        denied += (key for key, each in value.items() if action_of(each) == "deny")
    if isinstance(settings := source.peek("permissions"), dict):  # The shape that they have in a settings file.
        denied.append(settings.get("deny"))
    for name in names_in(denied):
        _apply(name, "deny", source, grants)
    if source.says("permission_mode", "plan") or source.says("readonly", "true"):
        grants.set((WRITE, EDIT), "deny")


def inherit(source: Source, grants: Grants) -> None:
    grants.set_all("allow")
    if source.dialect in (Dialect.CLAUDE, Dialect.GEMINI):  # Their subagents start no others unless told to.
        grants.set([SUBAGENT], "deny")


def _apply(item: str, action: Action, source: Source, grants: Grants) -> bool:
    name, pattern = call.groups() if (call := _CALL.fullmatch(item)) else (item, "*")
    name, is_copilot = name.strip(), source.dialect == Dialect.COPILOT
    if item == "*":
        inherit(source, grants) if action == "allow" else grants.set_all(action)
    elif (tools := ours_for(name)) is not None:
        if is_copilot and tools in ((WRITE,), (EDIT,)) and folded(name).removesuffix("/*") in ("edit", "write"):
            tools = (WRITE, EDIT)
        if action == "deny" and call and tools == (READ,):
            tools = (READ, "grep")
        for each in _patterns(name, pattern, tools, source) if call else ["*"]:
            grants.set(tools, action, each)
    elif (served := mcp_tool(name)) and (action == "deny" or not call):
        grants.set_mcp(source.place(served[0], item), served[1], action)
    elif is_copilot and not call and not is_editor_tool(name) and re.fullmatch(r"[\w.-]+", name):
        grants.set_mcp(source.place(name, item), "*", action)
    else:
        return False
    return True


def _patterns(name: str, written: str, tools: tuple[str, ...], source: Source) -> list[str]:
    written = written.strip()
    if not written:
        return []
    if tools == (SUBAGENT,):
        return list(names_in(Scalar.at(written, source.fields.place)))
    if tools == ("execute",):
        if folded(name) == "runshellcommand" and "*" not in written:  # There, every pattern is a prefix.
            return [f"{written} *"]
        # `git:*, npm:*` is two rules, but a comma may also belong to one command.
        several = [each.strip() for each in written.split(",")]
        commands = several if all(each.endswith("*") for each in several) else [written]
        return [re.sub(r": ?\*$", " *", each) for each in commands]
    if tools == ("fetch",):
        return [written.removeprefix("domain:")]
    # `/src` is relative to the project, and `//src` is absolute.
    return [re.sub(r"^\.?/", "", written)]
