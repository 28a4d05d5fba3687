from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from cuecard.cli import launch, options
from cuecard.models.worker import warm_worker


def run(
    file: Annotated[Path, typer.Argument(help="A card, which may start with a #! line, or an mcphost script.")],
    words: Annotated[list[str] | None, typer.Argument(help="The message. With none, the card's body is sent.")] = None,
    variables: Annotated[list[str] | None, typer.Option("--var", metavar="NAME=VALUE", help="Set a variable.")] = None,
    message: launch.Message = None,
    attach: launch.Attach = None,
    agent_cards: options.AgentCards = None,
    card_tools: options.CardTools = None,
    model: options.ModelOption = None,
    base_url: launch.BaseUrl = None,
    quiet: launch.Quiet = False,
    as_json: launch.AsJson = False,
    json_schema: launch.SchemaFile = None,
    timeout: launch.Timeout = None,
    no_session: launch.NoSession = False,
    shell: launch.Shell = False,
    allow: launch.Allow = None,
    tools: launch.Tools = None,
    exclude_tools: launch.ExcludeTools = None,
    no_hooks: launch.NoHooks = False,
    servers: launch.Servers = None,
    mcp_config: options.McpConfig = None,
    env: options.Env = None,
    noenv: options.NoEnv = False,
    config: options.ConfigPath = None,
) -> None:
    """Run one card as a program. --model here overrides the file's."""
    where = options.Where(agent_cards, card_tools, env, config, noenv, mcp_config)
    if malformed := [each for each in variables or () if "=" not in each]:
        raise typer.BadParameter(f"--var needs NAME=VALUE, not {malformed[0]}")
    worker = warm_worker(model)

    from cuecard.cli import one_shot
    from cuecard.messages import Message
    from cuecard.project.layout import AGENT_CARDS
    from cuecard.project.scripts import read_script
    from cuecard.project.settings import find_layout

    said = one_shot.with_piped(" ".join(filter(None, (message, *(words or ())))).strip())
    values = dict(each.split("=", 1) for each in variables or ())
    script = read_script(file.absolute(), values, Path.cwd(), has_message=bool(said))
    if model:  # The file's address and key are for the file's model.
        script = replace(script, base_url=None)
    home = find_layout(Path.cwd(), env, config, use_home=not noenv).home
    usual = [home / AGENT_CARDS] if home and any(script.card.members()) and (home / AGENT_CARDS).is_dir() else []
    runtime = where.runtime(
        agent_cards=[script, *(where.agent_cards or usual)],
        card_tools=where.card_tools or [],
        agent=script.card.name,
        model=model or (getattr(script.card, "model", None) if script.base_url else None),
        base_url=base_url or script.base_url,
        servers=launch.names(servers),
        save=not no_session,
        worker=worker,
        **launch.tool_options(shell, allow, tools, exclude_tools, no_hooks),
    )
    session = runtime.session()
    session.model = model
    messages = [Message("user", "\n\n".join(filter(None, (script.prompt, said))))]
    attachments = [str(path) for path in attach or ()]
    one_shot.OneShot(runtime, session, quiet, as_json, timeout).run(
        messages, attachments, launch.read_schema(json_schema)
    )
