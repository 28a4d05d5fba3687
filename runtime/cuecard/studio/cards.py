"""The cards as the page shows them. A card goes by its file, since one that never loaded has no name."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from cuecard.app import Runtime
from cuecard.cards.files import MAX_FILE_BYTES, read_once
from cuecard.diagnostics import Diagnostic, short_path
from cuecard.errors import CardError
from cuecard.registry.outline import Node, outline_of
from cuecard.serve.service import Refusal
from cuecard.studio.layout import place
from cuecard.terminal.cards import card_details
from cuecard.terminal.output import one_line

_MOST_ARROWS = _MOST_BOXES = 2_000
_CHARACTER_WIDTH = 8
_LONGEST_LABEL = 32


def listing(runtime: Runtime) -> dict[str, Any]:
    snapshot, held = runtime.snapshot, set(runtime.live.registry.held_back)
    shown = (each for each in snapshot.entries.values() if each.origin.role != "builtin" or each.name == snapshot.start)
    names = {short_path(entry.path): entry.name for entry in shown}
    files = sorted(names.keys() | (held & _files(runtime).keys()))
    return {
        "cards": [{"file": file, "name": names.get(file), "held": file in held} for file in files],
        "start": snapshot.start,
        "version": snapshot.digest,
        "problems": snapshot.secrets.mask([_problem(each) for each in runtime.diagnostics]),
    }


def graph(runtime: Runtime) -> dict[str, Any]:
    listed, edges = listing(runtime), outline_of(runtime.snapshot).edges
    by_name = {card["name"]: card for card in listed["cards"]}
    index = {node: at for at, node in enumerate(each for each in edges if each.kind != "card" or each.name in by_name)}
    nodes = [_node(node, by_name) for node in index]
    unloaded = (card for card in listed["cards"] if not card["name"])
    nodes += (card | _box("card", Path(card["file"]).name, "") for card in unloaded)
    arrows = []
    for tail, label, head in ((index[a], text, index[b]) for a in index for text, b in edges[a]):
        if label:  # A box of its own, because Graphviz loses the labels of arrows when it packs a graph's parts.
            arrows += [(tail, len(nodes)), (len(nodes), head)]
            nodes.append({"kind": "label", "label": (text := _short(label)), "size": (len(text) * 7 + 6, 18)})
        else:
            arrows.append((tail, head))
    if len(nodes) > _MOST_BOXES or len(arrows) > _MOST_ARROWS:
        limit = f"{_MOST_BOXES:,} boxes and {_MOST_ARROWS:,} arrows"
        raise Refusal(413, "too_large", f"the graph is past the limit of {limit}; try `cuecard graph NAME`")
    placed = place(tuple(node["size"] for node in nodes), tuple(arrows))
    return listed | {
        "size": placed["size"],
        "nodes": [node | {"centre": centre} for node, centre in zip(nodes, placed["centres"], strict=True)],
        "edges": [
            {"points": points, "pointed": nodes[head]["kind"] != "label"}
            for (_, head), points in zip(arrows, placed["arrows"], strict=True)
        ],
    }


def details(runtime: Runtime, file: str) -> dict[str, Any]:
    snapshot = runtime.snapshot
    entry = next((each for each in snapshot.entries.values() if short_path(each.path) == file), None)
    read = {short_path(path) for path in entry.inputs} if entry else set()
    problems = [_problem(each) for each in runtime.diagnostics]
    found: dict[str, Any] = {
        "file": file,
        "name": entry and entry.name,
        "held": file in runtime.live.registry.held_back,
        "problems": snapshot.secrets.mask([each for each in problems if each["file"] in {file, *read}]),
    }
    if entry:
        parts = [text for text, _ in card_details(snapshot, entry.name, runtime.live.compiler.models)][1:]
        found["prompt"] = parts.pop().strip() if len(parts) % 2 else ""
        found["facts"] = [(label.strip("\n :"), value) for label, value in zip(parts[::2], parts[1::2], strict=True)]
    if not (entry and entry.is_adopted):
        source = read_once(path_of(runtime, file), MAX_FILE_BYTES)
        with suppress(CardError):  # It is among the problems, and cannot be edited as text.
            found |= {"text": source.text, "digest": source.digest}
    return found


def path_of(runtime: Runtime, file: str) -> Path:
    if not (path := _files(runtime).get(file)):
        raise Refusal(404, "unknown_card", f"`{file[:200]}` is not the file of a card")
    return path


def _files(runtime: Runtime) -> dict[str, Path]:
    return {short_path(path): path for path in runtime.live.registry.discovery.found}


def _node(node: Node, cards: dict[str, Any]) -> dict[str, Any]:
    drawn = _box(node.kind, node.name, node.detail)
    if node.kind == "card":
        return {**cards[node.name], **drawn}
    return drawn | ({} if node.kind == "server" else {"file": cards[node.owner]["file"]})


def _box(kind: str, label: str, detail: str) -> dict[str, Any]:
    label, detail = _short(label), _short(detail)
    width = max(len(label), len(detail), 10) * _CHARACTER_WIDTH + 28
    return {"kind": kind, "label": label, "detail": detail, "size": (width, 46)}


def _short(text: str) -> str:
    return one_line(text, _LONGEST_LABEL)


def _problem(problem: Diagnostic) -> dict[str, Any]:
    at = problem.at
    where = {"file": at and short_path(at.file), "line": at and at.line}
    return where | {"severity": problem.severity, "message": problem.message, "report": str(problem)}
