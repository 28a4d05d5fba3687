"""A snapshot as nodes and edges, for whatever draws it."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from cuecard.cards.graph import END, GraphCard
from cuecard.cards.models import AgentCard, EquippedCard, ServerCard
from cuecard.cards.tooling import SHELL_TOOLS
from cuecard.registry.entry import Entry
from cuecard.registry.snapshot import Snapshot


class Node(NamedTuple):
    # `step` is a node of a graph card.
    kind: Literal["card", "tool", "server", "step"]
    name: str
    # The card's type, the sort of tool or step, or the server's transport.
    detail: str
    # The card that it belongs to, unless cards can share it.
    owner: str = ""


@dataclass
class Outline:
    # In order, each with its labelled edges.
    edges: dict[Node, list[tuple[str, Node]]] = field(default_factory=dict)
    roots: list[Node] = field(default_factory=list)


def outline_of(snapshot: Snapshot, agent: str | None = None) -> Outline:
    outline = Outline()
    names = [agent] if agent else sorted(snapshot.entries, key=lambda name: (name != snapshot.start, name))
    waiting = list(names)
    for name in waiting:  # It grows as we go.
        if (node := _card(snapshot, name)) in outline.edges:
            continue
        outline.edges[node] = []
        for source, label, target in _edges(snapshot, snapshot.entries[name], node):
            outline.edges.setdefault(source, []).append((label, target))
            if target.kind == "card":
                waiting.append(target.name)
            else:
                outline.edges.setdefault(target, [])
    called = {target for edges in outline.edges.values() for label, target in edges if label != "hands off"}
    cards = (_card(snapshot, name) for name in names)
    outline.roots = [node for node in cards if node not in called or node.name in (agent, snapshot.start)]
    return outline


def _card(snapshot: Snapshot, name: str) -> Node:
    return Node("card", name, snapshot.cards[name].type)


def _edges(snapshot: Snapshot, entry: Entry, node: Node) -> Iterator[tuple[Node, str, Node]]:
    card = entry.card
    if isinstance(card, GraphCard):
        yield from _graph_edges(snapshot, card, node)
    for name, at in card.members():
        label = {
            "agents": "",
            "sequence": f"step {at[-1] + 1 if isinstance(at[-1], int) else 1}",
            "guardrails": "judge",
        }.get(str(at[0]), str(at[0]))
        if name in snapshot.entries and at[0] != "nodes":
            yield node, label, _card(snapshot, name)
    if entry.name == snapshot.start:
        own = {name for name, _ in card.calls()}
        yield from ((node, "", _card(snapshot, name)) for name in snapshot.tool_cards if name not in own)
    yield from ((node, "hands off", _card(snapshot, name)) for name, _ in entry.handoffs)
    if isinstance(card, EquippedCard):
        builtins = [*(SHELL_TOOLS if card.shell else ()), *card.builtin_tools]
        builtins += ["subagent"] * (isinstance(card, AgentCard) and card.wants_subagent)
        yield from ((node, "", Node("tool", tool.tool_name, "Python", card.name)) for tool in card.function_tools)
        yield from ((node, "", Node("tool", name, "built-in", card.name)) for name in dict.fromkeys(builtins))
    for label, server in snapshot.servers_of(entry).items():
        assert isinstance(card, ServerCard)
        yield node, ", ".join(card.tools.get(label, ())), Node("server", label, "MCP", server.identity)


def _graph_edges(snapshot: Snapshot, card: GraphCard, node: Node) -> Iterator[tuple[Node, str, Node]]:
    steps = {END: Node("step", END, "", card.name)}
    for name, each in card.nodes.items():
        steps[name] = Node(
            "step", name, "approval" if each.approval else f"tool {each.tool}" if each.tool else "node", card.name
        )
    yield node, "start", steps[card.first]
    yield from ((steps[name], "runs", _card(snapshot, each.agent)) for name, each in card.nodes.items() if each.agent)
    for edge in card.edges:
        limit = f"at most {edge.max}" if edge.max else None
        yield steps[edge.from_], ", ".join(filter(None, (edge.when and f"if {edge.when}", limit))), steps[edge.to]
