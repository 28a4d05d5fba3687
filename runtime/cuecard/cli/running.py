"""Runs a front end inside a runtime, and cleans up however the process is asked to stop."""

import asyncio
import gc
import signal
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager, nullcontext

import typer

from cuecard.app import Runtime
from cuecard.diagnostics import Diagnostic
from cuecard.errors import CardError


def run(runtime: Runtime, front_end: Callable[[], Awaitable[None]]) -> None:
    gc.freeze()  # The libraries and the first cards are not garbage, and looking through them is most of an exit.
    stopped_by: list[int] = []

    async def main() -> None:
        task = asyncio.current_task()
        assert task

        def stop(number: int) -> None:
            if not stopped_by:  # A second signal must not cut short the ending of the servers.
                task.cancel()
            stopped_by.append(number)

        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            asyncio.get_running_loop().add_signal_handler(number, stop, number)
        async with runtime:
            try:
                await front_end()
            finally:
                stopped_by.append(0)

    try:
        with _traced(runtime):
            asyncio.run(main())
    except asyncio.CancelledError:
        raise typer.Exit(128 + stopped_by[0]) from None


def _traced(runtime: Runtime) -> AbstractContextManager[None]:
    settings = runtime.snapshot.settings
    if not (settings.config.otel and settings.config.otel.enabled):
        return nullcontext()
    try:
        from cuecard.telemetry import exporting
    except ImportError:
        at, help = settings.locate("otel", "enabled"), "pip install 'cuecard[otel]'"
        raise CardError(Diagnostic("missing-extra", "OpenTelemetry is not installed", at, help)) from None
    return exporting(runtime)
