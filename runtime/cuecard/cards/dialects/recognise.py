"""Tells a card from another tool's agent file: by its path first, and else by its fields."""

import re
from typing import NamedTuple

from cuecard.cards.dialects.places import Dialect, dialect_at, dialect_of_plugin
from cuecard.cards.dialects.source import action_of
from cuecard.cards.dialects.tool_names import is_editor_tool, mcp_tool, names_in, ours_for
from cuecard.cards.models import AgentCard
from cuecard.cards.nodes import Map, folded
from cuecard.cards.parse import FrontMatter, is_card_field
from cuecard.cards.placeholders import NAMES
from cuecard.cards.workflows import CARD_TYPES
from cuecard.diagnostics import near_miss

_CARD_FOLDERS = ("agent-cards", "tool-cards")
# Fields that cards share with some dialect, or that people add to foreign files.
_SHARED = frozenset(("name", "description", "model", "type", "tools", "handoffs"))
_OFTEN_SHARED = frozenset(("agents", "skills", "hooks", "permissions", "commands", "variables", "subagents"))
_ONLY_OURS = AgentCard.field_names.keys() - _SHARED - _OFTEN_SHARED
_ONLY_THEIRS = {
    **dict.fromkeys(("disallowedtools", "permissionmode", "initialprompt"), Dialect.CLAUDE),
    **dict.fromkeys(("argumenthint", "userinvocable", "userinvokable", "infer"), Dialect.COPILOT),
    "disablemodelinvocation": Dialect.COPILOT,
    "timeoutmins": Dialect.GEMINI,
}
_TELLING_VALUES = {
    **{("mode", mode): Dialect.OPENCODE for mode in ("subagent", "primary", "all")},
    **{("target", target): Dialect.COPILOT for target in ("vscode", "github-copilot")},
    **{("kind", kind): Dialect.GEMINI for kind in ("local", "remote")},
}
_DISPLAY_NAME = re.compile(r"(?:claude|gpt|gemini|grok)[^?]* ", re.IGNORECASE)
_CLAUDE = re.compile(r"(?:sonnet|opus(?:plan)?|haiku|fable|claude-[\w.-]+)(?:\[1m\])?", re.IGNORECASE)
_PLACEHOLDER = re.compile(rf"\{{\{{(?:(?:file|file_silent|url|internal):|(?:{'|'.join(NAMES)})\}}\}})")


class Verdict(NamedTuple):
    dialect: Dialect
    # If not, the file might be a card, and so inherits no tools.
    is_certain: bool = True


def recognise(matter: FrontMatter) -> Verdict | None:
    """None for a card of ours."""
    if dialect := dialect_at(matter.file.path):
        return Verdict(dialect)
    fields = Map.at(((folded(key), value) for key, value in matter.fields.items()), matter.fields.place)
    if fields.keys() & _ONLY_OURS or (fields.get("handoffs") and not _has_buttons(fields["handoffs"])):
        return None
    has_our_type = folded(str(fields.get("type"))) in map(folded, CARD_TYPES)
    if dialect := _by_tools(fields, trusting=not has_our_type):
        return Verdict(dialect)
    if dialect := _by_fields(matter.fields):
        return Verdict(dialect, is_certain=bool(fields.get("description")) and not has_our_type)
    if has_our_type or not fields.get("description") or _PLACEHOLDER.search(matter.file.text, matter.body_start):
        return None
    return Verdict(dialect) if (dialect := dialect_of_plugin(matter.file.path)) else _by_style(matter, fields)


def _has_buttons(handoffs: object) -> bool:
    """Copilot's handoffs are maps that describe buttons; a card's are names."""
    return isinstance(handoffs, list) and any(isinstance(handoff, dict) for handoff in handoffs)


def _by_tools(fields: Map, *, trusting: bool) -> Dialect | None:
    """In a card, `tools` is a map of lists."""
    tools = fields.get("tools")
    if tools is None or (isinstance(tools, dict) and not (tools and all(map(action_of, tools.values())))):
        return None
    names = [name.partition("(")[0] for name in names_in(tools)]
    known = [name for name in names if ours_for(name) is not None or mcp_tool(name) or name == "*"]
    if not known and not (trusting and fields.get("description")):
        return None
    if isinstance(tools, dict):
        return Dialect.OPENCODE
    if any(name[0].isupper() or name.startswith("mcp__") for name in known):
        return Dialect.CLAUDE
    if any("/" in name for name in known):
        return Dialect.COPILOT
    by_names = Dialect.GEMINI if any("_" in name for name in known) else Dialect.CLAUDE
    return _by_fields(fields) or (Dialect.COPILOT if any(map(is_editor_tool, names)) else by_names)


def _by_fields(fields: Map) -> Dialect | None:
    found = set()
    for key, value in fields.items():
        name, text = folded(key), str(value).lower() if isinstance(value, str) else ""
        found.add(_ONLY_THEIRS.get(name) or _TELLING_VALUES.get((name, text)))
        if name == "permission" and isinstance(value, dict) and not value.keys() & {"allow", "ask", "deny", "only"}:
            return Dialect.OPENCODE
        if key == "mcp-servers" or (name == "handoffs" and _has_buttons(value)):
            found.add(Dialect.COPILOT)
    # People who write for several tools at once add `mode: subagent` to files of the others.
    order = (Dialect.GEMINI, Dialect.COPILOT, Dialect.CLAUDE, Dialect.OPENCODE)
    return next((dialect for dialect in order if dialect in found), None)


def _by_style(matter: FrontMatter, fields: Map) -> Verdict | None:
    """For a file that would pass as either."""
    path, model = matter.file.path, str(fields.get("model"))
    among_cards, in_agents = path.parent.name in _CARD_FOLDERS, "agents" in path.parts
    is_display_name = bool(_DISPLAY_NAME.match(model))
    has_example = "<example>" in str(fields["description"])
    # Whoever writes a card may do any one of these, but hardly two.
    habits = is_display_name + (model.lower() == "inherit") + has_example + ("color" in fields) + ("maxturns" in fields)
    dialect = Dialect.COPILOT if is_display_name else Dialect.CLAUDE
    if fields.keys() & {"agents", "permissions", "tools"} and not is_display_name:
        return None
    if habits > 1 or (habits and in_agents and not among_cards):
        return Verdict(dialect)
    if is_display_name or model.lower() == "inherit" or (habits and not among_cards and "name" in fields):
        return Verdict(dialect, is_certain=False)
    # A slip of the keyboard in a card is to be reported, not taken for another tool's field.
    strange = [key for key in matter.fields if not is_card_field(key)]
    if among_cards or any(near_miss(key, AgentCard.model_fields) for key in strange):
        return None
    if isinstance(kind := fields.get("type"), str):
        is_foreign = bool(in_agents or strange) and not near_miss(kind, CARD_TYPES)
    elif strange:
        is_foreign = bool(in_agents or matter.yaml.refusal) and not fields.keys() & _OFTEN_SHARED
    else:
        is_foreign = in_agents and fields.keys() == {"name", "description", "model"} and bool(_CLAUDE.fullmatch(model))
    return Verdict(dialect, is_certain=False) if is_foreign else None
