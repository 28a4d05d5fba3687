import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from cuecard.cli import launch, options, saved
from cuecard.cli.packs import PackOption, RegistryOption, Yes, with_remote_cards
from cuecard.errors import PersonNeededError
from cuecard.models.worker import warm_worker


def go(
    context: typer.Context,
    agent_cards: options.AgentCards = None,
    card_tools: options.CardTools = None,
    agent: Annotated[
        str | None, typer.Option("--agent", help="The card to talk to.", autocompletion=options.complete_agent)
    ] = None,
    message: launch.Message = None,
    prompt_file: Annotated[
        Path | None, typer.Option("-p", "--prompt-file", help="The same, from a text or history file.")
    ] = None,
    attach: launch.Attach = None,
    model: options.ModelOption = None,
    base_url: launch.BaseUrl = None,
    quiet: launch.Quiet = False,
    as_json: launch.AsJson = False,
    json_schema: launch.SchemaFile = None,
    timeout: launch.Timeout = None,
    watch: Annotated[
        bool | None, typer.Option("--watch/--no-watch", help="Make saved edits live. [default: on in the chat]")
    ] = None,
    reload: Annotated[bool, typer.Option("--reload", help="Reload only on /reload, unless --watch is given.")] = False,
    resume: Annotated[
        str | None,
        typer.Option("--resume", metavar="[SESSION]", help="Go on with a saved session; by default the last."),
    ] = None,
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
    """Chat with an agent, or send it one message. A message is -m, -p or piped input."""
    where = options.Where(agent_cards, card_tools, env, config, noenv)
    if message is not None and prompt_file:
        raise typer.BadParameter("-m and -p cannot be used together")
    if resume is not None and (noenv or no_session):
        raise typer.BadParameter("--resume needs the journal, which --noenv and --no-session turn off")
    chatting = message is None and not prompt_file and sys.stdin is not None and sys.stdin.isatty()
    if chatting and (as_json or json_schema or timeout is not None):
        raise typer.BadParameter("--json, --json-schema and --timeout need a message: -m, -p or piped input")

    worker = warm_worker(model)  # First, so that it gets ready while the rest is imported.

    from cuecard.app import Reply, Runtime
    from cuecard.cli import one_shot, running

    where, pack_agent = context.with_resource(with_remote_cards(where, pack, registry, yes=yes))
    given: dict[str, Any] = dict(
        agent_cards=where.agent_cards,
        card_tools=where.card_tools,
        save=not no_session,
        agent=agent or pack_agent,
        model=model,
        base_url=base_url,
        watch=chatting and not reload if watch is None else watch,
        env=env,
        noenv=noenv,
        config=config,
        servers=[*launch.names(servers), *launch.servers_from(urls, auth, npx, uvx, stdio)],
        mcp_config=mcp_config or (),
        worker=worker,
        **launch.tool_options(shell, allow, tools, exclude_tools, no_hooks),
    )
    if resume is not None:
        with saved.opened(env, config) as journal:
            resume = journal.find(resume).id
            given = saved.like_session(journal, resume, given)
    runtime, attachments = Runtime(**given), [str(path) for path in attach or ()]
    if chatting:
        from cuecard.chat import chat

        running.run(runtime, lambda: chat(runtime, attachments, resume))
        return
    session, schema = runtime.resume(resume) if resume else runtime.session(), launch.read_schema(json_schema)
    messages = one_shot.read_input(message, prompt_file, may_be_empty=bool(attach or resume))

    async def answer() -> Reply:
        if not attach and not any(each.text.strip() or each.attachments for each in messages):
            return await session.finish()
        if resume and session.status in ("crashed", "waiting"):
            try:
                await session.finish()
            except PersonNeededError as error:
                raise PersonNeededError(
                    f"the message was not sent, as the turn before it is not over: {error}"
                ) from None
        if resume and agent:
            session.switch(agent)
        return await session.send(messages, attachments=attachments, output=schema)

    one_shot.OneShot(runtime, session, quiet, as_json, timeout).perform(answer)
