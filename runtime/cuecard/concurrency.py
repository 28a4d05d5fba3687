import asyncio
import contextvars
import threading
from collections.abc import Callable, Coroutine, Iterable
from concurrent.futures import Future
from importlib import import_module
from typing import Any, TypeVar

from cuecard.errors import PersonNeededError

T = TypeVar("T")

_importing = threading.Lock()
_imported: set[str] = set()


async def in_thread(work: Callable[[], T]) -> T:
    """Like `asyncio.to_thread`, but work that hangs holds up neither other work nor the program's exit."""
    outcome: Future[T] = Future()

    def run() -> None:
        if outcome.set_running_or_notify_cancel():
            try:
                outcome.set_result(work())
            except (SystemExit, StopIteration, KeyboardInterrupt) as error:
                # Raised inside a task, these would stop the event loop or never be delivered.
                outcome.set_exception(RuntimeError(f"the code raised {error!r}"))
            except BaseException as error:
                outcome.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=(run,), daemon=True).start()
    return await asyncio.wrap_future(outcome)


async def preload(module: str) -> None:
    """Import a module that takes seconds, while the event loop goes on."""

    def load() -> None:
        with _importing:  # Two at once can meet in a library that they share and find it half loaded.
            import_module(module)
            _imported.add(module)

    if module not in _imported:
        await in_thread(load)


async def together(work: Iterable[Coroutine[Any, Any, T]]) -> list[T]:
    """The results in order. The first failure cancels the rest and is raised as itself.

    One that only needs a person lets the rest finish first, so that none of them is left in doubt.
    """
    pauses: list[PersonNeededError] = []

    async def unless_paused(each: asyncio.Task[T]) -> None:
        try:
            await each
        except PersonNeededError as pause:
            pauses.append(pause)

    tasks = [asyncio.create_task(each) for each in work]
    try:
        await asyncio.gather(*map(unless_paused, tasks))
    except BaseException:
        for task in tasks:
            if not task.cancelling():
                task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        raise
    if pauses:
        raise pauses[0]
    return [task.result() for task in tasks]


async def cancelled(task: asyncio.Task[Any]) -> None:
    """Cancel a task and wait until it has cleaned up, however it ends."""
    if not task.cancelling():
        task.cancel()
    await asyncio.wait([task])
    if not task.cancelled():
        task.exception()
