"""The card type `graph`."""

from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, ConfigDict, model_validator

from cuecard.cards.fields import CardName, Fields, Text, about, invalid, required
from cuecard.cards.models import EquippedCard, Reference
from cuecard.diagnostics import did_you_mean, listed

END = "end"
_KINDS = ("agent", "tool", "approval")


def _expression(text: str) -> str:
    import jmespath
    from jmespath.functions import Functions

    help = "write JMESPath: text in 'single quotes', numbers and booleans in `backticks`"
    try:
        waiting: list[Any] = [jmespath.compile(text).parsed]
    except (jmespath.exceptions.JMESPathError, RecursionError) as error:
        raise invalid(f"invalid expression: {str(error).splitlines()[0].rstrip(':')}", help) from None
    while waiting:
        node = waiting.pop()
        waiting += [child for child in node["children"] if isinstance(child, dict)]
        # Both are valid JMESPath that means a missing field, so the edge would silently never be taken.
        if node["type"] == "field" and node["value"] in ("true", "false", "null"):
            raise invalid(f"a bare {node['value']} is the name of a field", help)
        if node["type"] == "function_expression" and node["value"] not in (known := Functions.FUNCTION_TABLE):
            raise invalid(f"no function is named `{node['value']}`", did_you_mean(node["value"], known, help))
    return text


Expression = Annotated[Text, AfterValidator(_expression)]


class Node(Fields):
    """A card, a tool or a person's approval. Text alone names a card."""

    agent: CardName | None = about("The card to run.")
    tool: Text | None = about("One of the graph's own tools.")
    approval: Text | None = about("A question for the person. The output is `{approved: true}` or false.")
    input: Expression | None = about(
        "The node's input, or a tool's arguments, from `input`, `previous` and `nodes`. By default the previous output."
    )

    @classmethod
    def from_shorthand(cls, data: Any) -> Any:
        return {"agent": data} if isinstance(data, str) else data

    @classmethod
    def __get_pydantic_json_schema__(cls, schema: Any, handler: Any) -> Any:
        return handler.resolve_ref_schema(handler(schema)) | {"type": ["string", "object"]}

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if len(given := [kind for kind in _KINDS if getattr(self, kind)]) != 1:
            raise invalid(
                f"a node is one thing, but this has {listed(given) or 'none'}", f"give it one of {listed(_KINDS)}"
            )
        return self


def _without_underscore(schema: dict[str, Any]) -> None:
    schema["properties"] = {name.rstrip("_"): each for name, each in schema["properties"].items()}
    schema["required"] = [name.rstrip("_") for name in schema["required"]]


class Edge(Fields):
    """A way from one node to another. The first of a node's edges that applies is taken."""

    model_config = ConfigDict(json_schema_extra=_without_underscore)

    from_: Text = required("The node that has finished.")
    to: Text = required("The next node, or `end`.")
    when: Expression | None = about("A JMESPath condition on the finished node's output. By default always.")
    max: int | None = about("How often the edge may be taken. Every loop needs one edge that has this.", gt=0)


class GraphCard(EquippedCard):
    """Runs nodes one after another, along the edges whose conditions hold."""

    type: Literal["graph"] = about("The kind of card.", "graph")
    nodes: dict[str, Node] = required("The nodes by name.", min_length=1)
    edges: tuple[Edge, ...] = about("The edges, in the order in which they are tried.", ())
    start: Text | None = about("The first node. By default the first one written.")

    @property
    def first(self) -> str:
        return self.start or next(iter(self.nodes))

    def calls(self) -> Iterator[Reference]:
        return (Reference(node.agent, ("nodes", name, "agent")) for name, node in self.nodes.items() if node.agent)

    def mistakes(self) -> Iterator[tuple[str, str, tuple[str | int, ...], str]]:
        """Each as a code, a message, a place and a fix."""
        ends: list[tuple[str, tuple[str | int, ...]]] = [(self.first, ("start",))]
        for index, edge in enumerate(self.edges):
            ends += [(edge.from_, ("edges", index, "from")), *([(edge.to, ("edges", index, "to"))] * (edge.to != END))]
        unknown = [(name, at) for name, at in ends if name not in self.nodes]
        for name, at in unknown:
            yield "unknown-node", f"no node is named `{name}`", at, did_you_mean(name, self.nodes, "add it to `nodes`")
        if END in self.nodes:
            yield "bad-value", "`end` is where a graph stops, and cannot be a node", ("nodes", END), "rename it"
        if unknown:
            return
        reached = self._reached()
        for name in self.nodes:
            if name not in reached:
                help = "add an edge to it, before any edge without `when` from the same node"
                yield "unreachable-node", f"no path leads to the node `{name}`", ("nodes", name), help
        unbounded = TopologicalSorter[str]()
        for edge in self.edges:
            if edge.max is None:
                unbounded.add(edge.to, edge.from_)
        try:
            unbounded.prepare()
        except CycleError as error:
            loop = error.args[1]
            index = max(i for i, edge in enumerate(self.edges) if (edge.from_, edge.to) in pairwise(loop))
            yield (
                "unbounded-loop",
                f"this loop has no limit: {' -> '.join(loop)}",
                ("edges", index),
                "add `max` to one of its edges",
            )

    def _reached(self) -> set[str]:
        onward: dict[str, list[str]] = {}
        always_left: set[str] = set()
        for edge in self.edges:
            if edge.from_ not in always_left:
                onward.setdefault(edge.from_, []).append(edge.to)
                always_left |= {edge.from_} if edge.when is None and edge.max is None else set()
        reached, waiting = {self.first}, [self.first]
        while waiting:
            new = set(onward.get(waiting.pop(), ())) - reached
            reached |= new
            waiting += new
        return reached
