"""The options that several commands share."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from cuecard.app import Runtime
    from cuecard.registry.registry import Registry


def complete_agent(context: typer.Context, incomplete: str) -> list[str]:
    from cuecard.errors import CuecardError

    given = context.params
    where = Where(
        given.get("agent_cards") or None, given.get("card_tools") or None, given.get("env"), given.get("config")
    )
    try:
        return [name for name in where.registry().snapshot.entries if name.startswith(incomplete)]
    except CuecardError:
        return []


AgentCards = Annotated[
    list[str] | None,
    typer.Option(
        "--agent-cards",
        "--card",
        help="A card, a folder of cards, a glob or a URL; repeatable. Replaces ENV/agent-cards.",
    ),
]
CardTools = Annotated[
    list[str] | None,
    typer.Option(
        "--card-tool",
        help="Cards that become tools of the start agent; repeatable. Replaces ENV/tool-cards.",
    ),
]
Paths = Annotated[
    list[Path] | None, typer.Argument(readable=False, help="Cards, folders or globs, as for --agent-cards.")
]
Env = Annotated[Path | None, typer.Option("--env", "--home", help="The environment folder. [default: .fast-agent]")]
NoEnv = Annotated[
    bool, typer.Option("--noenv", "--no-env", "--no-home", help="Use no environment folder, and store nothing.")
]
ConfigPath = Annotated[Path | None, typer.Option("-c", "--config-path", "--config", help="The config file.")]
McpConfig = Annotated[
    list[Path] | None, typer.Option("--mcp-config", help="Another program's file of MCP servers, for cards to name.")
]
ModelOption = Annotated[
    str | None, typer.Option("--model", help="The model of cards that name none, such as sonnet or generic.llama3.2.")
]


@dataclass(frozen=True)
class Where:
    """Where a command was told to find its cards and config."""

    agent_cards: Sequence[str | Path] | None
    card_tools: Sequence[str | Path] | None
    env: Path | None
    config: Path | None
    noenv: bool = False
    mcp_configs: list[Path] | None = None

    def __post_init__(self) -> None:
        if self.noenv and self.env:
            raise typer.BadParameter("--noenv and --env cannot be used together")

    @property
    def urls(self) -> list[str]:
        sources = map(str, (*(self.agent_cards or ()), *(self.card_tools or ())))
        return [each for each in dict.fromkeys(sources) if each.lower().startswith(("http://", "https://"))]

    def including(self, paths: list[Path] | None) -> "Where":
        """With more agent cards. A folder that is laid out like an environment folder gives both kinds."""
        from cuecard.project.layout import AGENT_CARDS, TOOL_CARDS

        agents, tools = list(self.agent_cards or ()), list(self.card_tools or ())
        for path in paths or ():
            own_agents, own_tools = (
                [each] if each.is_dir() else [] for each in (path / AGENT_CARDS, path / TOOL_CARDS)
            )
            agents += own_agents if own_agents or own_tools else [path]
            tools += own_tools
        return replace(self, agent_cards=agents or None, card_tools=tools or None)

    @property
    def runtime(self) -> "partial[Runtime]":
        from cuecard.app import Runtime

        return partial(
            Runtime,
            agent_cards=self.agent_cards,
            card_tools=self.card_tools,
            env=self.env,
            noenv=self.noenv,
            config=self.config,
            mcp_config=self.mcp_configs or (),
        )

    def registry(self) -> "Registry":
        from cuecard.project.settings import find_layout
        from cuecard.registry.registry import Registry

        layout = find_layout(Path(os.getcwd()), self.env, self.config, use_home=not self.noenv)
        return Registry(layout, self.agent_cards, self.card_tools, self.mcp_configs or ())
