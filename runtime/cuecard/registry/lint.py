"""Mistakes that show in one card once each of its fields is valid."""

from collections.abc import Iterator

from cuecard.cards.graph import GraphCard
from cuecard.cards.models import Card, EquippedCard, ModelCard, Reference, ServerCard
from cuecard.cards.nodes import Map, locate
from cuecard.cards.parse import written
from cuecard.diagnostics import Diagnostic, did_you_mean
from cuecard.project.model_names import check_model


def models_of(card: Card) -> Iterator[Reference]:
    return card.names_in("model", "fallback_models") if isinstance(card, ModelCard) else iter(())


def lint(card: Card, fields: Map | None) -> Iterator[Diagnostic]:
    for model, at in models_of(card):
        if check_model(model, None, None):
            yield from check_model(model, None, locate(fields, *at))
    yield from _undescribed_arguments(card, fields)
    if isinstance(card, ServerCard):
        yield from _server_mistakes(card, fields)
    if isinstance(card, EquippedCard):
        yield from _repeated_functions(card, fields)
    # Edges that were left out for an error of their own would make every node look unreachable.
    if isinstance(card, GraphCard) and (card.edges or not (fields and written(fields, "edges"))):
        for code, message, at, help in card.mistakes():
            yield Diagnostic(code, message, locate(fields, *at, key=at[0] == "nodes"), help)


def _undescribed_arguments(card: Card, fields: Map | None) -> Iterator[Diagnostic]:
    schema = card.tool_input_schema or {}
    for name in schema.get("required", ()):
        if not (isinstance(argument := schema["properties"][name], dict) and argument.get("description")):
            at = locate(fields, "tool_input_schema", "properties", name, key=True)
            help = "add a `description`; it is all that the calling model knows of the argument"
            yield Diagnostic("undescribed-argument", f"the required `{name}` has no description", at, help, "warning")


def _server_mistakes(card: ServerCard, fields: Map | None) -> Iterator[Diagnostic]:
    first: dict[str, int] = {}
    for index, server in enumerate(card.mcp_connect):
        earlier = first.setdefault(server.label, index)
        if card.mcp_connect[earlier].identity != server.identity:
            yield Diagnostic(
                "server-collision",
                f"two different MCP servers are named `{server.label}`",
                locate(fields, "mcp_connect", index, "name"),
                "give one of them another `name`",
                related=tuple(("the other", at) for at in [locate(fields, "mcp_connect", earlier, "name")] if at),
            )
    known = [*card.servers, *first]
    for name in card.tools:
        if name not in known:
            # An error, because a filter that misses its server leaves every tool of that server on offer.
            help = did_you_mean(name, known, "add the server to `servers`, or remove the filter")
            at = locate(fields, "tools", name, key=True)
            yield Diagnostic("unknown-server", f"the card uses no server named `{name}`", at, help)


def _repeated_functions(card: EquippedCard, fields: Map | None) -> Iterator[Diagnostic]:
    first: dict[str, int] = {}
    for index, tool in enumerate(card.function_tools):
        if (earlier := first.setdefault(tool.tool_name, index)) != index:
            yield Diagnostic(
                "duplicate-tool",
                f"two function tools are named `{tool.tool_name}`",
                locate(fields, "function_tools", index),
                "remove one, or write it as `{entrypoint: file.py:function, name: other}`",
                related=tuple(("the other", at) for at in [locate(fields, "function_tools", earlier)] if at),
            )
