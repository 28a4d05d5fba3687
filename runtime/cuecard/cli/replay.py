import json
import sys
from dataclasses import asdict
from typing import Annotated

import typer

from cuecard.cli import launch, options
from cuecard.cli.saved import like_session, opened
from cuecard.cli.sessions import AsJson, SessionId
from cuecard.models.worker import warm_worker


def replay(
    session: SessionId = None,
    start: Annotated[
        str | None, typer.Option("--from", metavar="STEP", help="Call the model anew from this step, or TURN:STEP, on.")
    ] = None,
    model: Annotated[str | None, typer.Option("--model", help="Make the new calls on this model.")] = None,
    live_tools: Annotated[bool, typer.Option("--live-tools", help="Really run every tool call.")] = False,
    agent_cards: options.AgentCards = None,
    card_tools: options.CardTools = None,
    base_url: launch.BaseUrl = None,
    allow: launch.Allow = None,
    as_json: AsJson = False,
    env: options.Env = None,
) -> None:
    """Run a saved session on today's cards. Steps that no edit has touched come from the journal."""
    worker = warm_worker(model)

    from cuecard.app import Runtime
    from cuecard.cli import running
    from cuecard.cli.one_shot import own_stdout
    from cuecard.diagnostics import errors_in
    from cuecard.terminal.output import report, write_parts
    from cuecard.terminal.progress import log_trouble
    from cuecard.terminal.sessions import replay_lines

    given = {"agent_cards": agent_cards, "card_tools": card_tools, "base_url": base_url, "allow": allow or ()}
    with opened(env) as journal:
        recorded = journal.find(session).id
        runtime = Runtime(**like_session(journal, recorded, given), worker=worker)
    report(errors_in(runtime.diagnostics), sys.stderr)
    runtime.subscribe(log_trouble)

    async def run() -> None:
        result = await runtime.replay(recorded, start=start, model=model, live_tools=live_tools)
        if as_json:
            print(json.dumps(runtime.snapshot.secrets.mask(asdict(result))), file=stdout)
        else:
            write_parts(runtime.snapshot.secrets.mask(list(replay_lines(result))), stdout)
        if result.failed:
            raise typer.Exit(1)

    with own_stdout() as stdout:
        running.run(runtime, run)
