import os
from enum import StrEnum
from typing import Annotated

import typer

from cuecard.cli import launch, options
from cuecard.cli.packs import PackOption, RegistryOption, Yes, with_remote_cards

_EXTRA = ("a2a", "acp", "cachetools", "fastapi", "sse_starlette", "uvicorn")


class Transport(StrEnum):
    http = "http"
    stdio = "stdio"
    acp = "acp"
    rpc = "rpc"
    a2a = "a2a"


class Scope(StrEnum):
    connection = "connection"
    request = "request"


def serve(
    context: typer.Context,
    agent_cards: options.AgentCards = None,
    card_tools: options.CardTools = None,
    transport: Annotated[
        Transport,
        typer.Option(case_sensitive=False, help="http is MCP, OpenAI's API, the native API and A2A. stdio is MCP."),
    ] = Transport.http,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = 8000,
    allow_host: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="A name that the server goes by.")
    ] = None,
    allow_origin: Annotated[list[str] | None, typer.Option(metavar="URL", help="A web page that may call it.")] = None,
    max_runs: Annotated[int, typer.Option(min=1, help="Most turns at once. Further ones are refused.")] = 512,
    drain_seconds: Annotated[float, typer.Option(min=0, help="How long turns may go on after SIGTERM.")] = 25,
    instance_scope: Annotated[Scope, typer.Option(help="How long an MCP conversation lasts.")] = Scope.connection,
    agent: Annotated[
        str | None,
        typer.Option("--agent", help="The card for clients that name none.", autocompletion=options.complete_agent),
    ] = None,
    model: options.ModelOption = None,
    base_url: launch.BaseUrl = None,
    watch: Annotated[bool, typer.Option("--watch/--no-watch", help="Make saved edits live.")] = True,
    no_session: launch.NoSession = False,
    shell: launch.Shell = False,
    allow: launch.Allow = None,
    tools: launch.Tools = None,
    exclude_tools: launch.ExcludeTools = None,
    no_hooks: launch.NoHooks = False,
    servers: launch.Servers = None,
    urls: launch.Urls = None,
    auth: launch.Auth = None,
    npx: launch.Npx = None,
    uvx: launch.Uvx = None,
    stdio: launch.Stdio = None,
    mcp_config: options.McpConfig = None,
    pack: PackOption = None,
    registry: RegistryOption = None,
    yes: Yes = False,
    env: options.Env = None,
    noenv: options.NoEnv = False,
    config: options.ConfigPath = None,
) -> None:
    """Serve the cards over MCP, HTTP, ACP, RPC or A2A."""
    where = options.Where(agent_cards, card_tools, env, config, noenv, mcp_config)
    launch.require_extra("serve", _EXTRA)

    from cuecard.serve import process
    from cuecard.serve.service import Service
    from cuecard.serve.stdio import Stdio

    # Before anything else can print, or read a client's first message as the answer to a question.
    pipes = None if transport in (Transport.http, Transport.a2a) else Stdio()
    where, pack_agent = context.with_resource(with_remote_cards(where, pack, registry, yes=yes))
    runtime = where.runtime(
        agent=agent or pack_agent,
        model=model,
        base_url=base_url,
        watch=watch,
        save=not no_session,
        servers=[*launch.names(servers), *launch.servers_from(urls, auth, npx, uvx, stdio)],
        **launch.tool_options(shell, allow, tools, exclude_tools, no_hooks),
    )
    service = Service(
        runtime, start=agent or pack_agent, max_runs=max_runs, remember=instance_scope == Scope.connection
    )
    if pipes:
        front = process.over_stdio(service, pipes, transport)
    else:
        token = os.environ.pop("CUECARD_TOKEN", "").strip()
        front = process.over_http(service, host, port, token, launch.names(allow_host), launch.names(allow_origin))
    process.run(service, front, drain_seconds)
