import sys
from enum import StrEnum
from typing import Annotated

import typer

from cuecard.cli import options
from cuecard.diagnostics import errors_in
from cuecard.terminal.output import report, write_parts


class Format(StrEnum):
    TREE = "tree"
    MERMAID = "mermaid"
    DOT = "dot"


def graph(
    agent: Annotated[
        str | None,
        typer.Argument(help="Draw only this card and what it reaches.", autocompletion=options.complete_agent),
    ] = None,
    format: Annotated[Format, typer.Option("--format", help="How to draw it.")] = Format.TREE,
    agent_cards: options.AgentCards = None,
    card_tools: options.CardTools = None,
    mcp_config: options.McpConfig = None,
    env: options.Env = None,
    noenv: options.NoEnv = False,
    config: options.ConfigPath = None,
) -> None:
    """Draw agents, tools, servers and the edges between them."""
    from cuecard.registry.outline import outline_of
    from cuecard.terminal import diagrams

    registry = options.Where(agent_cards, card_tools, env, config, noenv, mcp_config).registry()
    outline = outline_of(registry.snapshot, agent and registry.choose(agent))
    report(errors := errors_in(registry.diagnostics()), sys.stderr)
    draw = {Format.TREE: diagrams.tree, Format.MERMAID: diagrams.mermaid, Format.DOT: diagrams.dot}[format]
    write_parts(draw(outline), sys.stdout)
    raise typer.Exit(2 if errors and not registry.snapshot.entries else 0)
