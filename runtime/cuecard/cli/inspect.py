"""`list` and `show`. Like `check`, they run no card code and start no server."""

import json
import sys
from typing import Annotated

import typer

from cuecard.cli.check import summary_of
from cuecard.cli.options import (
    AgentCards,
    CardTools,
    ConfigPath,
    Env,
    McpConfig,
    ModelOption,
    NoEnv,
    Paths,
    Where,
    complete_agent,
)
from cuecard.diagnostics import errors_in
from cuecard.terminal.output import report, write_parts


def list_cards(
    paths: Paths = None,
    agent_cards: AgentCards = None,
    card_tools: CardTools = None,
    env: Env = None,
    noenv: NoEnv = False,
    config: ConfigPath = None,
    mcp_config: McpConfig = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print a JSON list.")] = False,
) -> None:
    """List the cards, and draw which one calls which."""
    from cuecard.terminal.cards import card_table, card_tree

    registry = Where(agent_cards, card_tools, env, config, noenv, mcp_config).including(paths).registry()
    snapshot = registry.snapshot
    report(errors := errors_in(registry.diagnostics()), sys.stderr)
    if as_json:
        print(json.dumps(snapshot.secrets.mask([summary_of(entry) for entry in snapshot.entries.values()])))
    else:
        write_parts([*card_table(snapshot), *card_tree(snapshot)], sys.stdout)
    raise typer.Exit(2 if errors and not snapshot.entries else 0)


def show(
    name: Annotated[
        str | None, typer.Argument(help="The card. By default the start agent.", autocompletion=complete_agent)
    ] = None,
    agent_cards: AgentCards = None,
    card_tools: CardTools = None,
    model: ModelOption = None,
    env: Env = None,
    noenv: NoEnv = False,
    config: ConfigPath = None,
    mcp_config: McpConfig = None,
) -> None:
    """Print one card's final prompt, model and tools."""
    from cuecard.errors import CardError
    from cuecard.project.endpoints import ModelChoice
    from cuecard.terminal.cards import card_details

    registry = Where(agent_cards, card_tools, env, config, noenv, mcp_config).registry()
    if errors := [*registry.discovery.problems, *registry.config_errors]:
        raise CardError(*errors)
    snapshot = registry.snapshot
    write_parts(card_details(snapshot, registry.choose(name), ModelChoice(snapshot.settings, model)), sys.stdout)
