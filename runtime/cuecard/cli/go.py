import sys
from pathlib import Path
from typing import Annotated

import typer

from cuecard.cli.options import AgentCards, CardTools, ConfigPath, Env, ModelOption, NoEnv, Where, complete_agent


def go(
    agent_cards: AgentCards = None,
    card_tools: CardTools = None,
    agent: Annotated[
        str | None, typer.Option("--agent", help="The card to talk to.", autocompletion=complete_agent)
    ] = None,
    message: Annotated[str | None, typer.Option("-m", "--message", help="Send this, print the answer, exit.")] = None,
    prompt_file: Annotated[
        Path | None, typer.Option("-p", "--prompt-file", help="The same, from a text or history file.")
    ] = None,
    attach: Annotated[
        list[Path] | None, typer.Option("-a", "--attach", help="A text file, image or PDF to send too; repeatable.")
    ] = None,
    model: ModelOption = None,
    base_url: Annotated[str | None, typer.Option("--base-url", help="The address of the model's API.")] = None,
    quiet: Annotated[bool, typer.Option("-q", "--quiet", help="Print only the answer, and errors.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print events as JSON Lines instead.")] = False,
    timeout: Annotated[
        float | None, typer.Option("-t", "--timeout", min=0, help="Give up on a one-shot run after these seconds.")
    ] = None,
    watch: Annotated[
        bool | None, typer.Option("--watch/--no-watch", help="Make saved edits live. [default: on in the chat]")
    ] = None,
    reload: Annotated[bool, typer.Option("--reload", help="Reload only on /reload, unless --watch is given.")] = False,
    env: Env = None,
    noenv: NoEnv = False,
    config: ConfigPath = None,
) -> None:
    """Chat with an agent, or send it one message: with -m, -p or piped input."""
    where = Where(agent_cards, card_tools, env, config, noenv)
    if message is not None and prompt_file:
        raise typer.BadParameter("-m and -p cannot be used together")
    chatting = message is None and not prompt_file and sys.stdin is not None and sys.stdin.isatty()
    if chatting and (as_json or timeout is not None):
        raise typer.BadParameter("--json and --timeout need a message: -m, -p or piped input")

    from cuecard.app import Runtime
    from cuecard.cli import one_shot, running
    from cuecard.diagnostics import errors_in
    from cuecard.terminal.cards import worth_saying
    from cuecard.terminal.output import report

    runtime = Runtime(
        where.agent_cards,
        where.card_tools,
        agent=agent,
        model=model,
        base_url=base_url,
        watch=chatting and not reload if watch is None else watch,
        env=env,
        noenv=noenv,
        config=config,
    )
    attachments = [str(path) for path in attach or ()]
    if chatting:
        from cuecard.chat import chat

        running.run(runtime, lambda: chat(runtime, attachments))
        return
    session = runtime.session()
    report(errors_in(runtime.diagnostics) if quiet else worth_saying(runtime, session.agent), sys.stderr)
    messages = one_shot.read_input(message, prompt_file, has_attachments=bool(attach))
    style: one_shot.Style = "json" if as_json else "quiet" if quiet else "progress"
    running.run(runtime, lambda: one_shot.answer(runtime, session, messages, attachments, style, timeout))
