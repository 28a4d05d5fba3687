"""A foreign file's fields to the fields of an agent card."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cuecard.cards.dialects import opencode
from cuecard.cards.dialects.grants import Grants
from cuecard.cards.dialects.hooks import read_hooks
from cuecard.cards.dialects.mcp_servers import read_servers
from cuecard.cards.dialects.model_names import model_for
from cuecard.cards.dialects.places import COPILOT_SUFFIX, Dialect, dialect_at
from cuecard.cards.dialects.recognise import Verdict
from cuecard.cards.dialects.source import Source, is_valid
from cuecard.cards.dialects.tool_lists import TOOLS_FIELDS, inherit, read_denials, read_tool_list
from cuecard.cards.dialects.tool_names import HUMAN, SKILLS, SUBAGENT, names_in
from cuecard.cards.models import AgentCard
from cuecard.cards.nodes import Map, Scalar, Seq, folded, to_data
from cuecard.cards.parse import FrontMatter
from cuecard.cards.request_params import RequestParams
from cuecard.diagnostics import Diagnostic, short_path
from cuecard.errors import CardError
from cuecard.messages import well_formed

_PARAMS = {
    "temperature": ("temperature",),
    "top_p": ("top_p",),
    "max_tokens": ("max_tokens",),
    "max_iterations": ("max_turns", "steps", "max_steps"),
}
_GEMINI_TURNS = 30
# Fields whose loss changes what the agent does. The loss of any other is only a note.
_OF_CONSEQUENCE = frozenset(
    folded(name)
    for name in (
        *("permissionMode", "isolation", "memory", "background", "initialPrompt", "skills", "hooks", "handoffs"),
        *("effort", "reasoningEffort", "model", "prompt", "timeout_mins", "permissions"),
        *(name for names in _PARAMS.values() for name in names),
    )
)
_RESTRICTION = re.compile(r"^[ \t]*((?:(?:dis)?allowed[-_]?)?tools|permissions?) *:", re.MULTILINE | re.IGNORECASE)


@dataclass(frozen=True)
class Foreign:
    """What linking needs to know of another tool's agent, besides its card."""

    dialect: Dialect
    # What else other files may call it.
    aliases: tuple[str, ...]
    # With these globs, servers are taken out of the `*` in its `servers`.
    barred_servers: tuple[str, ...]
    is_callable: bool


def translate(matter: FrontMatter, verdict: Verdict, problems: list[Diagnostic]) -> tuple[Map, Foreign]:
    source = Source(matter.fields, verdict.dialect, problems)
    if source.says("kind", "remote"):
        source.say("remote-agent", "a remote agent cannot run here", source.peek("kind"), "use an MCP server", "error")
        raise CardError(problems.pop())
    source.says("kind", "local")
    source.says("permission_mode", "default")
    is_disabled = source.says("disable", "true") or source.says("disabled", "true")
    is_child_only = source.says("mode", "subagent") or source.says("user_invocable", "false")
    # These hold of every card: no agent is called unless another names it.
    for field in ("mode", "infer", "disable_model_invocation", "user_invocable"):
        source.take(field)

    name, *aliases = _names(source, matter)
    card: dict[str, Any] = {"type": "agent", "name": name, "description": _description(source)}
    card["tool_only"] = is_child_only or is_disabled
    card |= _models(source) | _limits(source)
    grants, unknown = _grants(source, matter, verdict)
    card |= _tools(source, grants, unknown) | _skills(source, matter, grants)
    card["hooks"] = read_hooks(source)
    if is_disabled:
        card = {key: card[key] for key in ("type", "name", "description", "tool_only")} | {SKILLS: []}
        source.say("disabled", "the agent is disabled, so it has no tools and no other calls it", name, "enable it")

    # In what may be a card, any field that is not understood deserves a warning.
    grave = [key for key in source.untaken if folded(key) in _OF_CONSEQUENCE or not verdict.is_certain]
    source.lose("fields", grave, "the agent runs without them")
    source.lose("fields", sorted(set(source.untaken) - set(grave)), "they are ignored", "note")
    fields = Map.at(((key, value) for key, value in card.items() if value or key == SKILLS), matter.fields.place)
    return fields, Foreign(source.dialect, tuple(aliases), tuple(grants.barred_servers), not is_disabled)


def _names(source: Source, matter: FrontMatter) -> list[str]:
    path, given = matter.file.path, source.take("name")
    stem = well_formed(COPILOT_SUFFIX.sub("", path.stem)).strip() or "agent"
    if not isinstance(given, str) or not given.strip():
        return [stem]
    label = given.strip().partition("\n")[0]
    is_label = source.dialect == Dialect.COPILOT and (dialect_at(path) or " " in label)
    if is_label or source.dialect == Dialect.OPENCODE:
        return [stem, label]
    return [label if "${" in label else source.place(label, given), stem]


def _description(source: Source) -> str | None:
    """As plain `str`, in which no variable is expanded."""
    value = source.peek("description")
    if isinstance(value, Map | Seq):  # Prose that happens to be valid YAML, such as `[Draft]` or a list of uses.
        return "\n".join(_lines(source.take("description"))).strip()
    return str(source.take("description") or "").strip()


def _lines(node: Any) -> list[str]:
    if isinstance(node, dict):
        return [f"{key}: {' '.join(_lines(value))}" for key, value in node.items()]
    return [line for item in node for line in _lines(item)] if isinstance(node, list) else [node or ""]


def _models(source: Source) -> dict[str, Any]:
    value = source.peek("model")
    written = [each for each in (value if isinstance(value, list) else [value]) if _is_short_text(each)]
    if written:
        source.take("model")
    models = [source.place(model, each) for each in written if (model := model_for(each))]
    for field in ("effort", "reasoning_effort") if models and "?" not in models[0] else ():
        if source.says(field, "low", "medium", "high"):
            models[0] = source.place(f"{models[0]}?reasoning={source.peek(field).lower()}", models[0])
            break
    return {"model": models[0], "fallback_models": models[1:]} if models else {}


def _is_short_text(value: object) -> bool:
    return isinstance(value, Scalar) and len(value) <= 200


def _limits(source: Source) -> dict[str, Any]:
    params: dict[str, Any] = {"max_iterations": _GEMINI_TURNS} if source.dialect == Dialect.GEMINI else {}
    for ours, theirs in _PARAMS.items():
        if (value := source.peek(*theirs)) is not None and is_valid(RequestParams, {ours: value}):
            params[ours] = to_data(source.take(*theirs))
    minutes = to_data(source.peek("timeout_mins"))
    if type(minutes) in (int, float) and is_valid(AgentCard, {"timeout_sec": minutes * 60}):
        return {"request_params": params, "timeout_sec": to_data(source.take("timeout_mins")) * 60}
    return {"request_params": params}


def _grants(source: Source, matter: FrontMatter, verdict: Verdict) -> tuple[Grants, list[str]]:
    grants = Grants(source.fields)
    is_opencode = source.dialect == Dialect.OPENCODE
    is_list = bool(source.key(*TOOLS_FIELDS)) and not (is_opencode and isinstance(source.peek("tools"), dict))
    inherits = not is_list and _may_inherit(source, matter, verdict)
    if inherits:
        inherit(source, grants)
        if is_opencode:
            opencode.guard_secrets(grants)
    unknown = read_tool_list(source, grants) if is_list else []
    if is_list and not source.peek(*TOOLS_FIELDS) and not isinstance(source.peek(*TOOLS_FIELDS), list):
        help = "list some, or remove the field to inherit all"
        source.say("no-tools", "the list is blank, so the agent has no tools", source.key(*TOOLS_FIELDS), help)
    unknown += opencode.read_rules(source, grants, may_grant=inherits and is_opencode)
    read_denials(source, grants)
    if source.peek("agents") is not None:
        # Copilot lists here the children that its `agent` tool may call.
        names, may_call = names_in(source.take("agents")), grants.offers(SUBAGENT)
        if "*" not in names:
            grants.set([SUBAGENT], "deny")
        for name in names if may_call else ():
            grants.set([SUBAGENT], "allow", name)
        source.lose("agents", [] if may_call else names, "add `agent` to `tools`")
    return grants, unknown


def _may_inherit(source: Source, matter: FrontMatter, verdict: Verdict) -> bool:
    if not verdict.is_certain:
        message = "this could be a card or another tool's agent, so it inherits no tools"
        help = "list its `tools`, move it to `.claude/agents`, or mark it as a card with `type: agent`"
        source.say("no-tools", message, source.key("description"), help, "note")
        return False
    # A line that YAML could not place may have been meant to restrict the agent.
    start = matter.file.text.index("\n", matter.file.text.index("---")) if matter.yaml.refusal else matter.body_start
    for line in _RESTRICTION.finditer(matter.file.text, start, matter.body_start):
        if not source.key(line[1]) and (line[1].islower() or line[1].startswith("disallowed")):
            message = f"`{line[1]}` does not line up with the other fields, so the agent inherits no tools"
            source.say("no-tools", message, Scalar.at("", (matter.file, *line.span(1))), "correct its indentation")
            return False
    return True


def _tools(source: Source, grants: Grants, unknown: list[str]) -> dict[str, Any]:
    own = read_servers(source, grants)
    card: dict[str, Any] = {
        "builtin_tools": grants.builtin_tools,
        HUMAN: grants.offers(HUMAN),
        "agents": [name for name, action in grants.children.items() if action != "deny"],
        "servers": [name for name in grants.servers if name not in own],
        "mcp_connect": own,
    }
    if unknown and not any(card.values()):
        source.lose("the agent has no tools, since its tools are", unknown, "use names such as `Read` or `Bash`")
    else:
        source.lose("tools", unknown, "cuecard has no such tools; an MCP server may offer them")
    source.lose("exceptions to a `deny`", grants.overruled(), "here `deny` wins; make its pattern narrower")
    card["tools"] = {name: tools for name, tools in grants.servers.items() if "*" not in tools}
    return card | {"permissions": grants.permissions()}


def _skills(source: Source, matter: FrontMatter, grants: Grants) -> dict[str, Any]:
    """Skills that are named lie in a folder beside `agents`. A card that names none has the project's."""
    names = [name.rpartition(":")[2] for name in names_in(source.peek(SKILLS))]
    if not names or not all(re.fullmatch(r"\w[\w.-]*", name) for name in names):
        return {} if grants.offers(SKILLS) else {SKILLS: []}
    source.take(SKILLS)
    root = next((each.parent for each in matter.file.path.parents if each.name == "agents"), Path(".claude"))
    return {SKILLS: [short_path(root / "skills" / name) for name in names]}
