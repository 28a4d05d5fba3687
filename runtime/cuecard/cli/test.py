import sys
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TextIO

import typer

from cuecard.cli import launch, options
from cuecard.diagnostics import Diagnostic
from cuecard.errors import CardError
from cuecard.models.worker import warm_worker
from cuecard.terminal.output import complain, report, write_parts

if TYPE_CHECKING:
    from cuecard.evals.runner import Result, Runner
    from cuecard.evals.suite import CardTest, Suite

Concurrency = Annotated[int, typer.Option("-j", "--concurrency", min=1, max=1000, help="How many run at once.")]


class Format(StrEnum):
    TABLE = "table"
    JSON = "json"
    JUNIT = "junit"


def run_tests(
    paths: options.Paths = None,
    agent_cards: options.AgentCards = None,
    card_tools: options.CardTools = None,
    agents: Annotated[
        list[str] | None,
        typer.Option("--agent", metavar="A,B", help="Only these cards' tests.", autocompletion=options.complete_agent),
    ] = None,
    keyword: Annotated[str, typer.Option("-k", metavar="TEXT", help="Only tests with this in their name.")] = "",
    watch: Annotated[bool, typer.Option("--watch", help="On every save, run the tests that it touches.")] = False,
    offline: Annotated[bool, typer.Option("--offline", help="Only play recordings; fail where one is stale.")] = False,
    live: Annotated[bool, typer.Option("--live", help="Play nothing: call models and tools, and record anew.")] = False,
    models: Annotated[
        list[str] | None, typer.Option("--model", metavar="A,B", help="Run the tests on each of these models.")
    ] = None,
    judge_model: Annotated[str | None, typer.Option("--judge-model", help="For judges that name no model.")] = None,
    base_url: launch.BaseUrl = None,
    format: Annotated[Format, typer.Option("--format", help="How to write the results.")] = Format.TABLE,
    output: Annotated[
        Path | None, typer.Option("-o", "--output", help="Write them to this file, and print the table.")
    ] = None,
    concurrency: Concurrency = 8,
    timeout: launch.Timeout = None,
    allow: launch.Allow = None,
    no_hooks: launch.NoHooks = False,
    mcp_config: options.McpConfig = None,
    env: options.Env = None,
    noenv: options.NoEnv = False,
    config: options.ConfigPath = None,
) -> None:
    """Run the cards' tests. What models and tools say is recorded, and played for as long as it fits."""
    where = options.Where(agent_cards, card_tools, env, config, noenv, mcp_config).including(paths)
    if offline and live:
        raise typer.BadParameter("--offline and --live cannot be used together")
    if output and format == Format.TABLE:
        raise typer.BadParameter("--output needs --format json or junit")
    compared = list(dict.fromkeys(launch.names(models)))
    worker = None if offline else warm_worker(*compared[:1])

    from cuecard.cli import one_shot, running
    from cuecard.evals.runner import Runner

    runtime = where.runtime(
        base_url=base_url,
        allow=allow or (),
        hooks=not no_hooks,
        worker=worker,
        need_keys=not offline,
    )
    for model in filter(None, (*compared, judge_model)):
        runtime.live.compiler.models.resolve(model)

    runner = Runner(
        runtime, "offline" if offline else "live" if live else "auto", compared, judge_model, concurrency, timeout
    )
    chosen = [runtime.live.registry.choose(name) for name in launch.names(agents)]
    with one_shot.own_stdout() as stdout:
        command = _Command(runner, chosen, keyword, format, output, stdout)
        running.run(runtime, command.watch if watch else command.once)


@dataclass(frozen=True)
class _Command:
    runner: "Runner"
    agents: Sequence[str]
    keyword: str
    format: Format
    output: Path | None
    stdout: TextIO

    async def once(self) -> None:
        from cuecard.evals.suite import load_suite
        from cuecard.evals.watching import errors_of

        suite = load_suite(self.runner.runtime.live.registry)
        tests, errors = list(filter(self._wanted, suite.tests)), errors_of(self.runner.runtime, suite)
        if not (tests or errors):
            help = "loosen --agent or -k" if suite.tests else "add `tests:` to a card, or NAME.test.yaml beside it"
            raise CardError(Diagnostic("no-tests", "there are no tests to run", None, help))
        results = await self._round(suite, tests, ())
        raise typer.Exit(2 if errors else int(any(each.status != "passed" for each in results)))

    async def watch(self) -> None:
        from cuecard.evals.watching import watch_tests

        async def round(suite: "Suite", due: Sequence["CardTest"], standing: Sequence["Result"]) -> Sequence["Result"]:
            try:
                return await self._round(suite, due, standing)
            except CardError as error:
                complain(error)
                return ()
            finally:
                write_parts([("watching for saves; Ctrl-C stops\n", "quiet")], sys.stderr)

        await watch_tests(self.runner.runtime, round, self._wanted)

    def _wanted(self, test: "CardTest") -> bool:
        return (not self.agents or test.card in self.agents) and self.keyword.casefold() in test.id.casefold()

    async def _round(self, suite: "Suite", due: Sequence["CardTest"], standing: Sequence["Result"]) -> list["Result"]:
        from cuecard.evals.reports import as_json, as_junit
        from cuecard.evals.watching import errors_of
        from cuecard.terminal.bar import Bar
        from cuecard.terminal.verdicts import verdicts

        report(errors := errors_of(self.runner.runtime, suite), sys.stderr)
        done = failed = 0
        with Bar(len(due) * max(len(self.runner.models), 1)) as bar:

            def count(result: "Result") -> None:
                nonlocal done, failed
                bar.show(done := done + 1, failed := failed + (result.status != "passed"))

            # A test that was renamed and left out, or that did not load, still needs what was recorded for it.
            results = await self.runner.run(due, count, None if errors or self.keyword else suite.tests)
        if self.format != Format.TABLE:
            text = (as_json if self.format == Format.JSON else as_junit)([*standing, *results], errors)
            if not self.output:
                print(text, file=self.stdout, flush=True)
                return results
            self.output.parent.mkdir(parents=True, exist_ok=True)
            self.output.write_text(text + "\n", encoding="utf-8")
        write_parts(verdicts(results, standing, len(errors)), self.stdout)
        return results
