"""Cards described for a person, as pieces of text and their roles."""

import shutil
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING

from cuecard.cards.dialects import folder_hint
from cuecard.cards.models import AgentCard, Card, ModelCard
from cuecard.diagnostics import Diagnostic, short_path
from cuecard.engine.prompt import render_prompt
from cuecard.errors import CardError
from cuecard.project.endpoints import ModelChoice
from cuecard.registry.outline import Node, outline_of
from cuecard.registry.snapshot import Snapshot
from cuecard.terminal.diagrams import tree
from cuecard.terminal.output import one_line

if TYPE_CHECKING:
    from cuecard.app import Runtime

Parts = Iterator[tuple[str, str]]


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
    """Only the cards that have something under them."""
    outline = outline_of(snapshot)
    outline.roots = [root for root in outline.roots if outline.edges[root]]
    if outline.roots:
        yield "\n\n", "text"
        yield from tree(outline)


def card_details(snapshot: Snapshot, name: str, models: ModelChoice) -> Parts:
    entry, endpoint = snapshot.entries[name], None
    card = entry.card
    facts = {"type": card.type, "file": short_path(entry.path), "description": card.description}
    if isinstance(card, ModelCard):
        with suppress(CardError):
            endpoint = models.endpoint(models.name_for(entry.models(models)[0]), need_key=False)
        as_written = f" ({card.model})" if endpoint and card.model not in (None, endpoint.name) else ""
        facts["model"] = endpoint.name + as_written if endpoint else card.model or "none is set"
        facts["fallbacks"] = ", ".join(card.fallback_models)
    outline = outline_of(snapshot, name)
    facts["tools"] = "".join(f"\n    {_as_tool(snapshot, card, *edge)}" for edge in outline.edges[outline.roots[0]])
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
    diagnostics = runtime.diagnostics
    if snapshot.entries[agent].origin.role == "builtin" and (hint := folder_hint(snapshot.layout.workspace)):
        diagnostics.append(hint)
    if not diagnostics:
        return []
    reached = {entry.path for entry in snapshot.reachable((agent, *snapshot.tool_cards))}
    return [
        each
        for each in diagnostics
        if each.severity != "warning" or (each.at and each.at.file in reached and each.code != "unset-variable")
    ]


def _as_tool(snapshot: Snapshot, card: Card, label: str, node: Node) -> str:
    if node.kind == "server":
        return f"{', '.join(f'{node.name}__{glob}' for glob in (label or '*').split(', '))} (MCP)"
    if node.kind != "card":
        return f"{node.name} ({node.detail})"
    prefix = f"{label} " if label else "agent__" if isinstance(card, AgentCard) else ""
    return f"{prefix}{node.name}: {one_line(snapshot.entries[node.name].description, 80)}"
