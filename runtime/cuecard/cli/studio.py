import sys
import tempfile
from pathlib import Path
from typing import Annotated

import typer

from cuecard.cli import launch, options

_EXTRA = ("a2a", "cachetools", "fastapi", "pygraphviz", "sse_starlette", "uvicorn")
_DRAIN_SECONDS = 5


def studio(
    context: typer.Context,
    agent_cards: options.AgentCards = None,
    card_tools: options.CardTools = None,
    port: Annotated[int, typer.Option(min=0, max=65535, help="By default a free one.")] = 0,
    browser: Annotated[bool, typer.Option("--open/--no-open", help="Open the page in a browser.")] = True,
    model: options.ModelOption = None,
    base_url: launch.BaseUrl = None,
    shell: launch.Shell = False,
    allow: launch.Allow = None,
    tools: launch.Tools = None,
    exclude_tools: launch.ExcludeTools = None,
    no_hooks: launch.NoHooks = False,
    mcp_config: options.McpConfig = None,
    env: options.Env = None,
    noenv: options.NoEnv = False,
    config: options.ConfigPath = None,
) -> None:
    """Edit cards, chat and look into runs in a browser."""
    where = options.Where(agent_cards, card_tools, env, config, noenv, mcp_config)
    launch.require_extra("studio", _EXTRA)

    from cuecard.serve import process
    from cuecard.studio import server

    def ready(address: str) -> None:
        print(f"the Studio is at {address}\nCtrl-C stops it", file=sys.stderr)
        if browser:
            # By way of a private file, since other users can read a command line, and the address holds the token.
            page = Path(context.with_resource(tempfile.TemporaryDirectory(prefix="cuecard-")), "studio.html")
            page.write_text(f'<meta http-equiv="refresh" content="0; url={address}">')
            typer.launch(str(page))

    runtime = where.runtime(
        model=model,
        base_url=base_url,
        watch=True,
        **launch.tool_options(shell, allow, tools, exclude_tools, no_hooks),
    )
    service = server.OwnersService(runtime)
    process.run(service, server.studio(service, port, ready), _DRAIN_SECONDS)
