import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TextIO

import typer

from cuecard.cli import launch, options
from cuecard.cli.test import Concurrency
from cuecard.diagnostics import counted, errors_in, printable
from cuecard.models.worker import warm_worker
from cuecard.terminal.output import one_line, report, write_parts

if TYPE_CHECKING:
    from cuecard.evals.batch import Batch
    from cuecard.evals.batch_output import Line

_FAILURES_SHOWN = 20


def batch(
    rows: Annotated[Path, typer.Argument(readable=False, help="A CSV, TSV or JSON Lines file.")],
    output: Annotated[
        Path | None, typer.Option("-o", "--output", help="The JSON Lines file to write, or to go on with.")
    ] = None,
    agent_cards: options.AgentCards = None,
    card_tools: options.CardTools = None,
    agent: Annotated[
        str | None, typer.Option("--agent", help="The card to run.", autocompletion=options.complete_agent)
    ] = None,
    message: Annotated[
        str | None, typer.Option("-m", "--message", help="What to send for each row, with {{column}} filled in.")
    ] = None,
    model: options.ModelOption = None,
    base_url: launch.BaseUrl = None,
    json_schema: launch.SchemaFile = None,
    concurrency: Concurrency = 8,
    limit: Annotated[int | None, typer.Option("--limit", min=1, help="Only the first rows.")] = None,
    timeout: Annotated[float | None, typer.Option("-t", "--timeout", min=0, help="Seconds for one row.")] = None,
    quiet: Annotated[bool, typer.Option("-q", "--quiet", help="Print only errors.")] = False,
    allow: launch.Allow = None,
    tools: launch.Tools = None,
    exclude_tools: launch.ExcludeTools = None,
    no_hooks: launch.NoHooks = False,
    mcp_config: options.McpConfig = None,
    env: options.Env = None,
    noenv: options.NoEnv = False,
    config: options.ConfigPath = None,
) -> None:
    """Run one card on every row of a file. After a stop, the same command goes on where it was."""
    where = options.Where(agent_cards, card_tools, env, config, noenv, mcp_config)
    worker = warm_worker(model)

    from cuecard.cli import one_shot, running
    from cuecard.evals.batch import Batch

    runtime = where.runtime(
        agent=agent,
        model=model,
        base_url=base_url,
        worker=worker,
        **launch.tool_options(False, allow, tools, exclude_tools, no_hooks),
    )
    schema = launch.read_schema(json_schema)
    work = Batch(runtime, rows, template=message, schema=schema, concurrency=concurrency, timeout=timeout, limit=limit)
    report(errors_in(runtime.diagnostics), sys.stderr)
    with one_shot.own_stdout() as stdout:
        running.run(runtime, lambda: _run(work, output, stdout, quiet))
    raise typer.Exit(int(work.tally.failed > 0))


async def _run(work: "Batch", output: Path | None, stdout: TextIO, quiet: bool) -> None:
    import asyncio

    from cuecard.evals.batch_output import encoded
    from cuecard.terminal.bar import Bar
    from cuecard.terminal.progress import spent

    tally = work.tally

    def print_line(line: "Line") -> None:
        text = encoded(line)
        stdout.buffer.write(printable(text.decode()).encode() if stdout.isatty() else text)
        stdout.buffer.flush()

    def on_line(line: "Line") -> None:
        if "error" in line and tally.failed <= _FAILURES_SHOWN:
            bar.say([(f"row {line['row']}", "error"), (f": {one_line(line['error'], 300)}", "text")])
        bar.show(tally.done, tally.failed)

    work.on_line = on_line
    with Bar(tally.total, shown=not quiet and bool(output or not stdout.isatty())) as bar:
        try:
            await (work.write_to(output) if output else work.stream(print_line))
        except asyncio.CancelledError:
            if output:
                bar.say([(f"stopped at {tally.done:,} of {tally.total:,}; the same command goes on", "note")])
            raise
    told = [f"{counted(tally.done - tally.failed, 'row')} done"]
    told += [f"{tally.kept:,} of them earlier"] * bool(tally.kept) + [f"{tally.failed:,} failed"] * bool(tally.failed)
    notes = [spent(tally.usage)] * bool(tally.usage.input_tokens)
    notes += ["the same command tries the failed rows again"] * bool(tally.failed and output)
    if tally.failed or not quiet:
        role = "error" if tally.failed else "help"
        write_parts([(", ".join(told), role), ("".join(f"; {note}" for note in notes), "quiet")], sys.stderr)
