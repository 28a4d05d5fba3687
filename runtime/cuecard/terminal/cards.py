"""Cards described for a person, as pieces of text and their roles."""

import shutil
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING

from cuecard.cards.models import AgentCard, ModelCard, ServerCard
from cuecard.diagnostics import Diagnostic, short_path
from cuecard.engine.prompt import render_prompt
from cuecard.errors import CardError
from cuecard.project.endpoints import ModelChoice
from cuecard.registry.entry import Entry
from cuecard.registry.snapshot import Snapshot
from cuecard.terminal.output import one_line

if TYPE_CHECKING:
    from cuecard.app import Runtime

Parts = Iterator[tuple[str, str]]
_DEEPEST_DRAWN = 16


def card_table(snapshot: Snapshot, columns: int | None = None) -> Parts:
    rows = [("NAME", "TYPE", "ROLE", "MODEL", "DESCRIPTION")]
    for name, entry in sorted(snapshot.entries.items()):
        is_tool = entry.origin.role == "tool" or entry.card.tool_only
        role = "start" if name == snapshot.start else "tool" if is_tool else "agent"
        model = getattr(entry.card, "model", None) or "-"
        rows.append(snapshot.secrets.mask((name, entry.card.type, role, model, entry.description[:1000])))
    widths = [min(max(len(row[column]) for row in rows), 40) for column in range(4)]
    room = max((columns or shutil.get_terminal_size((120, 0)).columns) - sum(widths) - 8, 24)
    for number, (*cells, description) in enumerate(rows):
        line = "  ".join(cell.ljust(width) for cell, width in zip(cells, widths, strict=True))
        yield ("\n" if number else "") + f"{line}  {one_line(description, room)}", "text" if number else "place"


def card_tree(snapshot: Snapshot) -> Parts:
    called = {name for entry in snapshot.entries.values() for name in _children(snapshot, entry)}
    drawn: set[str] = set()

    def branches(entry: Entry, indent: str) -> Parts:
        drawn.add(entry.name)
        items = [*_children(snapshot, entry), *_own_tools(snapshot, entry)]
        children = len(_children(snapshot, entry))
        for number, item in enumerate(items, 1):
            last = number == len(items)
            yield f"\n{indent}{'└── ' if last else '├── '}", "quiet"
            yield item, "text" if number <= children else "quiet"
            if number > children or not _has_branches(snapshot, child := snapshot.entries[item]):
                continue
            if item in drawn or len(indent) > 4 * _DEEPEST_DRAWN:
                yield " …", "quiet"
            else:
                yield from branches(child, indent + ("    " if last else "│   "))

    for name, entry in sorted(snapshot.entries.items()):
        if (name not in called or name == snapshot.start) and _has_branches(snapshot, entry):
            yield f"\n\n{name}", "place"
            yield from branches(entry, "")


def card_details(snapshot: Snapshot, name: str, models: ModelChoice) -> Parts:
    entry, endpoint = snapshot.entries[name], None
    card = entry.card
    facts = {"type": card.type, "file": short_path(entry.path), "description": card.description}
    if isinstance(card, ModelCard):
        with suppress(CardError):
            endpoint = models.endpoint(models.name_for(card.model), need_key=False)
        as_written = f" ({card.model})" if endpoint and card.model not in (None, endpoint.name) else ""
        facts["model"] = endpoint.name + as_written if endpoint else card.model or "none is set"
        facts["fallbacks"] = ", ".join(card.fallback_models)
    prefix = "agent__" if isinstance(card, AgentCard) else ""
    tools = [f"{prefix}{c}: {one_line(snapshot.entries[c].description, 80)}" for c in _children(snapshot, entry)]
    facts["tools"] = "".join(f"\n    {tool}" for tool in (*tools, *_own_tools(snapshot, entry)))
    yield name, "place"
    for label, value in facts.items():
        if value:
            yield f"\n  {label}:", "quiet"
            yield snapshot.secrets.mask(value if value.startswith("\n") else f" {value}"), "text"
    if prompt := render_prompt(entry, snapshot, endpoint, {}):
        yield f"\n\n{snapshot.secrets.mask(prompt)}", "text"


def worth_saying(runtime: "Runtime", agent: str) -> list[Diagnostic]:
    """Every error, and the warnings of the cards that this run can reach. The rest is for `check`."""
    snapshot = runtime.snapshot
    if not (diagnostics := runtime.diagnostics):
        return []
    reached = {entry.path for entry in snapshot.reachable((agent, *snapshot.tool_cards))}
    return [
        each
        for each in diagnostics
        if each.severity != "warning" or (each.at and each.at.file in reached and each.code != "unset-variable")
    ]


def _has_branches(snapshot: Snapshot, entry: Entry) -> bool:
    return bool(_children(snapshot, entry) or _own_tools(snapshot, entry))


def _children(snapshot: Snapshot, entry: Entry) -> list[str]:
    attached = snapshot.tool_cards if entry.name == snapshot.start else ()
    return list(dict.fromkeys((*(name for name, _ in entry.members), *attached)))


def _own_tools(snapshot: Snapshot, entry: Entry) -> list[str]:
    card = entry.card
    tools = [f"{each.tool_name} (Python)" for each in card.function_tools] if isinstance(card, AgentCard) else []
    if isinstance(card, ServerCard):
        for label in snapshot.servers_of(entry):
            tools.append(f"{', '.join(f'{label}__{glob}' for glob in card.tools.get(label, '*')) or label} (MCP)")
    return tools
