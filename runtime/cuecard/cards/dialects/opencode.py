"""opencode starts from every tool; `tools` and `permission` then change that, rule by rule."""

import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import Any

from cuecard.cards.dialects.grants import Action, Grants
from cuecard.cards.dialects.places import Dialect
from cuecard.cards.dialects.source import Source, action_of
from cuecard.cards.dialects.tool_names import EDIT, READ, WRITE, mcp_tool, ours_for

_OWN_NAMES = ("bash", "read", "edit", "grep", "glob", "list", "webfetch", "todowrite", "task", "skill")
_NOT_HERE = frozenset(("websearch", "codesearch", "lsp", "external_directory", "doom_loop", "batch"))


def guard_secrets(grants: Grants) -> None:
    """opencode does not read these unasked."""
    for pattern in ("*.env", "*.env.*"):
        grants.set([READ], "ask", pattern)


def read_rules(source: Source, grants: Grants, *, may_grant: bool) -> list[str]:
    """Returns the names of tools that are turned on there and mean nothing here."""
    is_map = may_grant and isinstance(source.peek("tools"), dict)
    switches = list(_rules(source.take("tools"), source)) if is_map else []
    fields = ("permissions", "permission") if source.dialect == Dialect.OPENCODE else ("permission",)
    rules = [rule for field in fields for rule in _rules(source.take(field), source)]
    if not may_grant:  # Beside a list of tools, rules can only take away.
        rules = [rule for rule in rules if rule[2] == "deny" or (rule[2] == "ask" and _is_offered(rule[0], grants))]
    switches_write = any(name == "write" for name, _, _ in switches)
    for name, pattern, action in switches:
        _apply(name, pattern, action, source, grants, edit_covers_write=not switches_write)
    # `write` is no key of `permission`, so it may only take away from what `edit` gives.
    for name, pattern, action in sorted(rules, key=lambda rule: rule[0] == "write"):
        if name != "write" or action == "deny" or (action == "ask" and _is_offered(name, grants)):
            _apply(name, pattern, action, source, grants, edit_covers_write=True)
    # Versions differ on which of the two fields wins, so a tool that is switched off stays off.
    for name, pattern, action in switches:
        if action == "deny" and ours_for(name):
            _apply(name, pattern, action, source, grants, edit_covers_write=not switches_write)
    return [name for name, _, action in (*switches, *rules) if action != "deny" and name in _NOT_HERE]


def _is_offered(name: str, grants: Grants) -> bool:
    """Wholly, so that to ask about it adds nothing."""
    tools = (WRITE, EDIT) if name == "edit" else ours_for(name) or ()
    return bool(tools) and all(grants.rules.get(tool, [])[:1] == [("*", "allow")] for tool in tools)


def _rules(value: Any, source: Source) -> Iterator[tuple[str, str, Action]]:
    if isinstance(value, list):
        for rule in value:
            if isinstance(rule, dict) and "effect" in rule:
                yield str(rule.get("action") or "*"), str(rule.get("resource") or "*"), _action(rule["effect"], source)
            elif isinstance(rule, dict):
                yield from _rules(rule, source)
            elif rule:
                source.lose("permissions", [str(rule)], "write `tool: allow`, `ask` or `deny`")
    elif isinstance(value, dict):
        for name, setting in value.items():
            for pattern, action in setting.items() if isinstance(setting, dict) else [("*", setting)]:
                if action is not None:
                    yield source.place(name.lower() if ours_for(name) else name, name), pattern, _action(action, source)
    elif value:
        yield "*", "*", _action(value, source)


def _action(value: Any, source: Source) -> Action:
    if not (action := action_of(value)):
        message = "this is not `allow`, `ask` or `deny`, so it is taken as `deny`"
        source.say("not-carried-over", message, value, "write one of the three")
    return action or "deny"


def _apply(name: str, pattern: str, action: Action, source: Source, grants: Grants, *, edit_covers_write: bool) -> None:
    if name == "*" and pattern == "*":
        grants.set_all(action)
        return
    for each in [own for own in _OWN_NAMES if fnmatchcase(own, name)] if "*" in name else [name]:
        tools = ours_for(each) or ()
        grants.set((WRITE, EDIT) if each == "edit" and edit_covers_write else tools, action, pattern)
    is_served = ours_for(name) is None and name not in _NOT_HERE and re.fullmatch(r"[\w.*/-]+", name)
    if is_served and (pattern == "*" or action == "deny"):
        for server, tool in _splits(name, every=action != "allow"):
            grants.set_mcp(source.place(server, name), tool, action)


def _splits(name: str, *, every: bool) -> list[tuple[str, str]]:
    """An MCP tool is `server_tool`, and either part may hold `_`. To hold one back, every reading counts."""
    if (name.startswith("mcp__") or "/" in name) and (served := mcp_tool(name)):
        return [served]
    splits = [(name[: cut.start()], name[cut.end() :]) for cut in re.finditer("(?<=.)_(?=.)", name[:200])]
    if not splits or (name.endswith("*") and not name.endswith("_*")):
        splits.append((name, "*"))
    return splits if every else [splits[-1 if name.endswith("_*") else 0]]
