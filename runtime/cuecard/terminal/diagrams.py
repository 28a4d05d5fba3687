"""An outline as a tree for the terminal, as Mermaid, or as DOT."""

import json
import re
from collections.abc import Iterator

from cuecard.registry.outline import Node, Outline

Parts = Iterator[tuple[str, str]]
_DEEPEST_DRAWN = 24
_MERMAID_SHAPES = {"card": '["{}"]', "tool": '(["{}"])', "server": '[("{}")]', "step": '{{{{"{}"}}}}'}
_DOT_SHAPES = {"card": "box", "tool": "ellipse", "server": "cylinder", "step": "hexagon"}


def tree(outline: Outline) -> Parts:
    drawn: set[Node] = set()

    def branches(node: Node, indent: str) -> Parts:
        drawn.add(node)
        edges = outline.edges[node]
        for number, (label, target) in enumerate(edges, 1):
            last = number == len(edges)
            yield f"\n{indent}{'└── ' if last else '├── '}{label and f'{label}: '}", "quiet"
            yield _label(target), "text" if target.kind in ("card", "step") else "quiet"
            if outline.edges[target] and (target in drawn or len(indent) > 4 * _DEEPEST_DRAWN):
                yield " …", "quiet"
            else:
                yield from branches(target, indent + ("    " if last else "│   "))

    for number, root in enumerate(outline.roots):
        yield ("\n\n" if number else "") + _label(root), "place"
        yield from branches(root, "")


def mermaid(outline: Outline) -> Parts:
    def escaped(text: str) -> str:
        return re.sub(r"""[^\w .,:()'*=!-]""", lambda match: f"#{ord(match[0])};", text)

    ids = {node: f"n{number}" for number, node in enumerate(outline.edges)}
    yield "flowchart LR", "text"
    for node in outline.edges:
        yield f"\n  {ids[node]}{_MERMAID_SHAPES[node.kind].format(escaped(_label(node)))}", "text"
    for node, edges in outline.edges.items():
        for label, target in edges:
            arrow = f'-->|"{escaped(label)}"|' if label else "-->"
            yield f"\n  {ids[node]} {arrow} {ids[target]}", "text"


def dot(outline: Outline) -> Parts:
    def quoted(text: str) -> str:
        return json.dumps(text, ensure_ascii=False)

    ids = {node: f"n{number}" for number, node in enumerate(outline.edges)}
    yield "digraph cards {\n  rankdir=LR", "text"
    for node in outline.edges:
        yield f"\n  {ids[node]} [label={quoted(_label(node))}, shape={_DOT_SHAPES[node.kind]}]", "text"
    for node, edges in outline.edges.items():
        yield from ((f"\n  {ids[node]} -> {ids[target]} [label={quoted(label)}]", "text") for label, target in edges)
    yield "\n}", "text"


def _label(node: Node) -> str:
    return node.name if node.detail in ("", "agent") else f"{node.name} ({node.detail})"
