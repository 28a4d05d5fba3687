"""What differs between two snapshots, in a few words."""

from collections.abc import Iterator

from cuecard.cards.models import EquippedCard, ServerCard
from cuecard.project.config import Config
from cuecard.registry.entry import Entry
from cuecard.registry.snapshot import Snapshot

_TOLD_OTHERWISE = frozenset(("name", "instruction", "agents", "function_tools", "servers", "mcp_connect"))


def renames(old: Snapshot, new: Snapshot) -> dict[str, str]:
    """Old name to new, for a card that was given another `name` or whose file was."""
    gone = [old.entries[name] for name in sorted(old.entries.keys() - new.entries.keys())]
    come = [new.entries[name] for name in sorted(new.entries.keys() - old.entries.keys())] if gone else []
    found: dict[str, str] = {}
    for key in (lambda entry: entry.path, _content):
        arrivals = {key(entry): entry.name for entry in come if entry.name not in found.values()}
        for entry in gone:
            if entry.name not in found and key(entry) in arrivals:
                found[entry.name] = arrivals.pop(key(entry))
    return found


def _content(entry: Entry) -> object:
    return entry.inputs[entry.path].digest if entry.path in entry.inputs else entry.path


def describe(old: Snapshot, new: Snapshot) -> Iterator[str]:
    if old.settings.digest != new.settings.digest:
        before, after = old.settings.config, new.settings.config
        keys = [key for key in Config.model_fields if getattr(before, key) != getattr(after, key)]
        keys += ["servers"] * (old.settings.servers != new.settings.servers and "mcp" not in keys)
        skills = sorted({name for name, _ in old.settings.skills.items() ^ new.settings.skills.items()})
        if skills:
            yield f"skills: {', '.join(skills)}"
        if keys or not skills:
            yield f"config: {', '.join(keys) or 'edited'}"
    renamed = renames(old, new)
    yield from (f"{name}: renamed to {new_name}" for name, new_name in renamed.items())
    yield from (f"{name}: removed" for name in sorted(old.entries.keys() - new.entries.keys() - renamed.keys()))
    new_names = set(renamed.values())
    for name, entry in new.entries.items():
        if (previous := old.entries.get(name)) is entry or name in new_names:
            continue
        if previous is None:
            yield f"{name}: added"
        elif previous.digest != entry.digest or previous.path != entry.path:
            yield f"{name}: {', '.join(_differences(previous, entry)) or 'edited'}"


def _differences(old: Entry, new: Entry) -> Iterator[str]:
    if old.path != new.path:
        yield f"moved to {new.path.name}"
    if old.template.render({}) != new.template.render({}):
        yield "instruction"
    for field in type(new.card).model_fields:
        value = getattr(new.card, field)
        if field not in _TOLD_OTHERWISE and value != getattr(old.card, field, value):
            yield field
    if old.opening != new.opening and old.card.messages == new.card.messages:
        yield "messages"
    before, after = _offers(old), _offers(new)
    yield from (f"-{label}" for label in before if label not in after)
    for label, value in after.items():
        if label not in before or before[label] != value:
            yield label if label in before else f"+{label}"


def _offers(entry: Entry) -> dict[str, object]:
    card = entry.card
    offers: dict[str, object] = {f"agent {name}": None for name, _ in entry.members}
    if isinstance(card, ServerCard):
        offers |= {f"server {name}": None for name in card.servers}
        offers |= {f"server {server.label}": server.identity for server in card.mcp_connect}
    for tool in card.function_tools if isinstance(card, EquippedCard) else ():
        modules = entry.code[tool.entrypoint].modules.values() if tool.entrypoint else ()
        offers[f"tool {tool.tool_name}"] = (tool, [file.digest for file in modules])
    for spec, at in card.code():
        if at[0] != "function_tools":
            offers[spec.rpartition(":")[2]] = [file.digest for file in entry.code[spec].modules.values()]
    return offers | {f"skill {name}": skill for name, skill in (entry.skills or {}).items()}
