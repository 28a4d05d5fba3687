"""What a file lets its agent use. Every dialect comes down to rules in order, of which the last to match wins."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any, Literal, NamedTuple, get_args

from cuecard.cards.dialects.tool_names import EDIT, HUMAN, READ, SKILLS, SUBAGENT, WRITE
from cuecard.cards.nodes import Map, span_of
from cuecard.cards.tooling import BuiltinName
from cuecard.diagnostics import Diagnostic
from cuecard.errors import CardError

MAX_RULES = 2_000
Action = Literal["allow", "ask", "deny"]
BUILTINS: tuple[str, ...] = get_args(get_args(BuiltinName)[0])
_FILE_TOOLS = (READ, WRITE, EDIT, "grep", "find", "ls")


class Rule(NamedTuple):
    pattern: str
    action: Action


@dataclass
class Grants:
    """Starts with nothing. `allow` offers a tool; whether a call asks first stays our decision."""

    fields: Map
    # For each tool, a rule for `*` and then the exceptions to it.
    rules: dict[str, list[Rule]] = field(default_factory=dict)
    # Globs of tools, by server. The server `*` stands for all that are configured, less `barred_servers`.
    servers: dict[str, list[str]] = field(default_factory=dict)
    barred_servers: list[str] = field(default_factory=list)
    mcp_rules: dict[str, Action] = field(default_factory=dict)
    _count: int = 0

    def set(self, tools: Iterable[str], action: Action, pattern: str = "*") -> None:
        self._count_rule()
        for tool in tools:
            if not pattern.strip("*") or pattern == "**/*":
                self.rules[tool] = [Rule("*", action)]
            else:
                self.rules.setdefault(tool, [Rule("*", "deny")]).append(Rule(pattern, action))

    def set_all(self, action: Action) -> None:
        self.set((*BUILTINS, SKILLS), action)
        if action == "deny":
            self.set([HUMAN], action)
        self.set_mcp("*", "*", action)

    def set_mcp(self, server: str, tool: str, action: Action) -> None:
        self._count_rule()
        if server == tool == "*":
            self.servers, self.barred_servers, self.mcp_rules = {}, [], {}
        if action == "deny" and tool == "*":
            self.servers = {name: tools for name, tools in self.servers.items() if not fnmatchcase(name, server)}
            self.barred_servers.append(server)
            return
        self.mcp_rules[f"{server}__{tool}"] = action
        # A filter of tools needs one server to belong to.
        if action != "deny" and not self.inherits_server(server) and (tool == "*" or "*" not in server):
            self.servers.setdefault(server, []).append(tool)

    def inherits_server(self, name: str) -> bool:
        return "*" in self.servers and not any(fnmatchcase(name, each) for each in self.barred_servers)

    def offers(self, tool: str) -> bool:
        return any(rule.action != "deny" for rule in self.rules.get(tool, ()))

    @property
    def builtin_tools(self) -> list[str]:
        # A rule with a pattern names child agents, which is less than leave to start any helper.
        starts_helpers = self.offers(SUBAGENT) and self.rules[SUBAGENT][0].action != "deny"
        return [tool for tool in BUILTINS if (starts_helpers if tool == SUBAGENT else self.offers(tool))]

    @property
    def children(self) -> dict[str, Action]:
        """By name or glob."""
        return dict(self.rules.get(SUBAGENT, [])[1:])

    def permissions(self) -> dict[str, Any]:
        found: dict[str, list[str]] = {"only": [], "ask": [], "deny": []}
        for tool in self.builtin_tools:
            usual = self.rules[tool][0].action
            found["ask"] += [tool] if usual == "ask" else []
            for pattern, action in self._exceptions(tool).items() if tool != SUBAGENT else ():
                if usual == "deny" and action != "deny":
                    found["only"].append(f"{tool}({pattern})")
                if action != "allow" and not usual == action == "ask":
                    found[action] += _guards(tool, pattern)
        children = {f"agent__{name.rpartition('/')[2]}": action for name, action in self.children.items()}
        for name, action in (children | self.mcp_rules).items():
            if action != "allow":
                found[action].append(re.sub(r"[\s()?]+", "*", name))
        return {key: list(dict.fromkeys(rules)) for key, rules in found.items() if rules}

    def overruled(self) -> list[str]:
        """Exceptions to an earlier `deny`, which here wins whatever the order."""
        lost = []
        for tool in self.builtin_tools:
            denied: list[str] = []
            for pattern, action in self._exceptions(tool).items():
                if action == "deny":
                    denied.append(pattern)
                elif any(fnmatchcase(pattern, each) for each in denied):
                    lost.append(pattern)
        return list(dict.fromkeys(lost))

    def _count_rule(self) -> None:
        self._count += 1
        if self._count > MAX_RULES:
            message = f"the file has more tools and rules than the limit of {MAX_RULES:,}"
            raise CardError(Diagnostic("too-many-rules", message, span_of(self.fields), "use wildcards"))

    def _exceptions(self, tool: str) -> dict[str, Action]:
        usual, *rest = self.rules.get(tool) or [Rule("*", "deny")]
        # Until something differs from the usual action, a rule only repeats it.
        first = next((index for index, rule in enumerate(rest) if rule.action != usual.action), len(rest))
        return dict(rest[first:])


def _guards(tool: str, pattern: str) -> list[str]:
    """Rules that hold back at least what the pattern does."""
    pattern = pattern.replace("?", "*")
    patterns = [pattern, pattern.removeprefix("**/")] if tool in _FILE_TOOLS else [pattern]
    return [f"{tool}({each})" for each in patterns]
