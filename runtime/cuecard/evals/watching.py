"""Runs tests again whenever a save could have changed their verdicts."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Sequence
from pathlib import Path

from cuecard.app import Runtime
from cuecard.concurrency import together
from cuecard.diagnostics import Diagnostic, errors_in
from cuecard.evals.runner import Result
from cuecard.evals.suite import CardTest, Suite, load_suite
from cuecard.registry.watcher import Watcher

# Runs the tests that are due. It is also given the suite, and the results of the other tests, which still stand.
Round = Callable[[Suite, Sequence[CardTest], Sequence[Result]], Awaitable[Sequence[Result]]]


def errors_of(runtime: Runtime, suite: Suite) -> list[Diagnostic]:
    return errors_in((*runtime.diagnostics, *suite.problems))


async def watch_tests(runtime: Runtime, round: Round, wanted: Callable[[CardTest], bool] = lambda _: True) -> None:
    """Until it is cancelled. A round is let finish, since its calls are paid for; saves meanwhile make the next."""
    registry, saved = runtime.live.registry, asyncio.Event()

    def state() -> object:
        return registry.snapshot, runtime.diagnostics, list(registry.discovery.passed_over)

    suite, loaded_from = load_suite(registry), state()

    async def refresh(suspects: Collection[Path] | None) -> None:
        nonlocal suite, loaded_from
        await runtime.live.on_file_event(suspects)
        if state() != loaded_from or any(registry.files.read(path) is not file for path, file in suite.inputs.items()):
            suite, loaded_from = load_suite(registry), state()
            saved.set()

    async def rounds() -> None:
        results: Sequence[Result] = ()
        told: list[Diagnostic] | None = None
        while True:
            saved.clear()
            tests = [test for test in suite.tests if wanted(test)]
            now = {test.id: test.fingerprint(runtime.snapshot) for test in tests}
            outdated = {each.test.id for each in results if now.get(each.test.id) != each.fingerprint}
            standing = [each for each in results if each.test.id not in outdated]
            done = {each.test.id for each in standing}
            due, errors = [test for test in tests if test.id not in done], errors_of(runtime, suite)
            if due or outdated or errors != told:
                told, results = errors, [*standing, *await round(suite, due, standing)]
            await saved.wait()

    await together([Watcher(registry, refresh).run(), rounds()])
