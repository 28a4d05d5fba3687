"""A server's life as a process: what it logs, and how it stops."""

import asyncio
import gc
import logging
import resource
import secrets
import signal
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress

from cuecard.concurrency import cancelled
from cuecard.diagnostics import counted, errors_in, listed
from cuecard.errors import CardError, cause_of
from cuecard.events import Event, Reloaded, TurnFailed
from cuecard.serve.service import Service
from cuecard.serve.stdio import Stdio
from cuecard.terminal.output import one_line, report, write_parts
from cuecard.terminal.progress import log_trouble

# Serves while it is entered. What it gives is done once there is no one left to serve.
Front = AbstractAsyncContextManager["asyncio.Future[None]"]
Talk = Callable[[Service, asyncio.StreamReader, asyncio.StreamWriter], Awaitable[None]]


def run(service: Service, front: Front, drain_seconds: float) -> None:
    """The first signal lets running turns finish, and a second cancels them."""
    runtime = service.runtime
    errors = errors_in(runtime.diagnostics)
    if service.start:
        runtime.live.registry.choose(service.start)
    if errors and not runtime.snapshot.candidates:
        raise CardError(*errors)
    report(errors, sys.stderr)
    runtime.subscribe(_log)
    # A command looks for garbage so seldom that in a server it would pile up.
    gc.set_threshold(2_000)
    logging.basicConfig(handlers=[_Briefly()])
    with suppress(ValueError, OSError):  # A run has three files open, and the usual limit is 1,024.
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = max(soft, 8 * service.max_runs)
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted if hard < 0 else min(wanted, hard), hard))

    async def main() -> None:
        signals: asyncio.Queue[None] = asyncio.Queue()
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # As under `nohup`.
                asyncio.get_running_loop().add_signal_handler(number, signals.put_nowait, None)

        async def until_signal(work: "asyncio.Future[None]") -> None:
            signalled = asyncio.create_task(signals.get())
            await asyncio.wait([work, signalled], return_when=asyncio.FIRST_COMPLETED)
            signalled.cancel()

        async with runtime, front as ended:
            await until_signal(ended)
            if service.runs and not ended.done():
                _say(f"stopping after {counted(len(service.runs), 'run')}; signal again to cancel now")
            draining = asyncio.create_task(service.drain(0 if ended.done() else drain_seconds))
            await until_signal(draining)
            await cancelled(draining)

    asyncio.run(main())


@asynccontextmanager
async def over_stdio(service: Service, pipes: Stdio, protocol: str) -> AsyncIterator["asyncio.Future[None]"]:
    async def talk(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            await _speaker(protocol)(service, reader, writer)
        except* ConnectionError:
            pass  # The client has gone, which is how it says goodbye.

    async with pipes.streams() as streams:
        talking = asyncio.create_task(talk(*streams))
        try:
            yield talking
        finally:
            talking.cancel()
            with suppress(asyncio.CancelledError):
                await talking


def _speaker(protocol: str) -> Talk:
    # Each SDK takes a good part of a second to import.
    if protocol == "acp":
        from cuecard.serve.acp import talk
    elif protocol == "rpc":
        from cuecard.serve.rpc import talk
    else:
        from cuecard.serve.mcp import talk
    return talk


@asynccontextmanager
async def over_http(
    service: Service, host: str, port: int, token: str, hosts: Sequence[str], origins: Sequence[str]
) -> AsyncIterator["asyncio.Future[None]"]:
    from cuecard.serve.guard import Access
    from cuecard.serve.http import listen, serving

    names = [each.lower().partition(":")[0] for each in (host, *hosts)]
    access = Access(token or secrets.token_hex(24), names, [each.lower().rstrip("/") for each in origins])
    with listen(host, port) as listener:
        async with serving(service, listener, access) as running:
            address = f"[{host}]" if ":" in host else host
            _say(f"serving {listed(service.served()) or 'no cards'} at http://{address}:{listener.getsockname()[1]}")
            _say("token: as in CUECARD_TOKEN" if token else f"token: {access.token}")
            yield running


def _log(event: Event) -> None:
    log_trouble(event)
    if isinstance(event, Reloaded):
        report(errors_in(event.diagnostics), sys.stderr)
        for line in (*(f"live: {each}" for each in event.changes), *(f"held back: {each}" for each in event.held_back)):
            _say(line)
    elif isinstance(event, TurnFailed) and not event.interrupted:
        _say(f"a turn of `{event.agent}` stopped: {one_line(event.error, 500)}")


class _Briefly(logging.Handler):
    """The SDKs log a client's mistakes with a traceback, and in the client's own words."""

    def emit(self, record: logging.LogRecord) -> None:
        cause = f": {cause_of(record.exc_info[1])}" if record.exc_info and record.exc_info[1] else ""
        _say(one_line(f"{record.name}: {record.getMessage()}{cause}", 300))


def _say(text: str) -> None:
    write_parts([(text, "text")], sys.stderr)
