"""Places boxes and arrows, with Graphviz. It is told only sizes, so no card's text is read as DOT."""

from functools import lru_cache
from typing import Any

from pygraphviz import AGraph  # type: ignore[import-untyped]

_POINTS_PER_INCH = 72
# Fitting the parts of a graph closely together takes time with the square of their number.
_MOST_PACKED_CLOSELY = 250
# Any text, even none, would have Graphviz load the machine's fonts.
_NO_TEXT = '<<TABLE BORDER="0"><TR><TD></TD></TR></TABLE>>'


@lru_cache(maxsize=1)
def place(sizes: tuple[tuple[int, int], ...], arrows: tuple[tuple[int, int], ...]) -> dict[str, Any]:
    """An arrow is the indexes of two boxes. Gives the whole size, each box's centre and each arrow's points."""
    # The limits keep a tangled graph from taking minutes.
    graph = AGraph(
        directed=True, strict=False, rankdir="LR", nodesep=0.25, ranksep=0.32, pack=14, nslimit=4, mclimit=0.5
    )
    graph.graph_attr["packmode"] = "graph" if len(sizes) <= _MOST_PACKED_CLOSELY else "array_tl"
    for index, size in enumerate(sizes):
        width, height = (each / _POINTS_PER_INCH for each in size)
        graph.add_node(index, shape="box", fixedsize="true", label=_NO_TEXT, width=width, height=height)
    for key, ends in enumerate(arrows):
        graph.add_edge(*ends, key=key, arrowsize=0.6)
    graph.layout("dot")
    left, bottom, right, top = map(float, graph.graph_attr["bb"].split(","))

    def points(item: Any) -> list[tuple[float, float]]:
        pairs = (each.split(",")[-2:] for each in item.attr["pos"].split())
        return [(round(float(x) - left, 1), round(top - float(y), 1)) for x, y in pairs]

    return {
        "size": (right - left, top - bottom),
        "centres": [points(graph.get_node(index))[0] for index in range(len(sizes))],
        # The tip, and then the control points of a Bézier curve.
        "arrows": [points(graph.get_edge(*ends, key)) for key, ends in enumerate(arrows)],
    }
