"""Claude Code's hooks have our shape. It has more events, and more kinds of hook."""

from typing import Any

from cuecard.cards.dialects.source import Source, is_valid
from cuecard.cards.nodes import folded, to_data
from cuecard.cards.tooling import CommandHooks, Matcher


def read_hooks(source: Source) -> dict[str, list[Any]]:
    if not isinstance(source.peek("hooks"), dict):
        return {}
    hooks: dict[str, list[Any]] = {}
    lost = []
    for event, groups in source.take("hooks").items():
        ours = CommandHooks.field_names.get(folded(event).removeprefix("subagent"))
        matchers = list(map(_matcher, to_data(groups))) if ours and isinstance(groups, list) else [None]
        if kept := [each for group in matchers for each in group or () if is_valid(Matcher, each)]:
            hooks.setdefault(ours or "", []).extend(kept)
        if None in matchers or len(kept) < sum(len(group or ()) for group in matchers):
            lost.append(event)
    source.lose("hooks", lost, f"only commands run, and only on {', '.join(CommandHooks.model_fields)}")
    return hooks


def _matcher(group: Any) -> list[dict[str, Any]] | None:
    """One for each command, so that a kind of hook that we lack costs no other."""
    if not isinstance(group, dict) or not isinstance(commands := group.get("hooks", [group]), list):
        return None
    pattern = str(group.get("matcher") or "")
    known = ("type", "command", "timeout")
    return [
        {"matcher": pattern, "hooks": [{key: each[key] for key in known if isinstance(each, dict) and key in each}]}
        for each in commands
    ]
