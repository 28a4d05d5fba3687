"""The calls that are running on one connection, and which of them a request from the server belongs to."""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, TypeVar

from cuecard.concurrency import cancelled
from cuecard.errors import ToolError
from cuecard.tools.tool import Caller

T = TypeVar("T")

# Each can cost money or a person's time, and stops the clock.
_MAX_REQUESTS_A_CALL = 100
_current: ContextVar["Call | None"] = ContextVar("current MCP call", default=None)


@dataclass(eq=False)
class Call:
    label: str
    caller: Caller | None
    seconds: float
    limit: asyncio.Timeout
    requests: int = 0
    serving: set[asyncio.Task[Any]] = field(default_factory=set)
    # Why a request could not be answered. It ends the call, and is not told to the server: it may quote a key.
    fatal: Exception | None = None

    async def serve(self, work: Callable[[Caller], Coroutine[Any, Any, T]]) -> T:
        """Does what the server asks for. Meanwhile the call's clock stands still."""
        self.requests += 1
        if self.caller is None or self.limit.expired() or self.fatal:
            raise ToolError("this request is answered only during a tool call")
        if self.requests > _MAX_REQUESTS_A_CALL:
            raise ToolError(f"one tool call may make {_MAX_REQUESTS_A_CALL} requests at most")
        self.serving.add(task := asyncio.create_task(work(self.caller)))
        self.limit.reschedule(None)
        try:
            await asyncio.wait([task])
            if task.cancelled():
                raise ToolError("the tool call has ended")
            return task.result()
        except ToolError:
            raise
        except Exception as error:
            self.fatal = error
            raise ToolError("the client cannot answer") from error
        finally:
            task.cancel()
            if task in self.serving:
                self.serving.remove(task)
                if (self.fatal or not self.serving) and not self.limit.expired():
                    self.limit.reschedule(asyncio.get_running_loop().time() + (0 if self.fatal else self.seconds))


class Calls:
    def __init__(self) -> None:
        self._running: list[Call] = []
        self.idle = asyncio.Event()
        self.idle.set()

    @asynccontextmanager
    async def running(self, label: str, caller: Caller | None, seconds: float) -> AsyncIterator[Call]:
        """Raises TimeoutError once the server has been silent for that long."""
        call = Call(label, caller, seconds, asyncio.timeout(seconds))
        token = _current.set(call)
        self._running.append(call)
        self.idle.clear()
        try:
            async with call.limit:
                yield call
        except Exception:
            if not call.fatal:
                raise
        finally:
            _current.reset(token)
            self._running.remove(call)
            if not self._running:
                self.idle.set()
            unanswered, call.serving = call.serving, set()
            for task in unanswered:
                await cancelled(task)
        if call.fatal:
            raise call.fatal

    def cause(self) -> Call:
        """The call that the request being handled belongs to."""
        if (current := _current.get()) in self._running:
            assert current
            return current
        # With the handshake protocol over one stream, nothing in a request says which call caused it.
        calls = [call for call in self._running if call.caller and not current]
        if not calls:
            raise ToolError("this request is answered only during a tool call")
        if len({call.caller.session for call in calls if call.caller}) > 1:
            raise ToolError("several conversations are calling this server, and the request may be for any of them")
        return min(calls, key=lambda call: (len(call.serving), call.requests))
