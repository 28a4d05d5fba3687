"""The command's end: a Model whose calls are made by a child of the resident."""

import asyncio
import os
import socket
from itertools import count

from cuecard.concurrency import cancelled
from cuecard.errors import ModelError
from cuecard.messages import Message
from cuecard.models.protocol import Channel, ModelRequest, OnDelta
from cuecard.models.worker import NoWorkerError
from cuecard.models.worker.residents import connect
from cuecard.models.worker.wire import READY, Histories, Wire

_PATIENCE_SECONDS = 60
_ATTEMPTS = 3

# None says that the child has gone.
Inbox = asyncio.Queue[tuple[Channel, str] | Message | Exception | None]


class WorkerModel:
    def __init__(self, connection: socket.socket | None = None) -> None:
        self._connection = connection
        self._child: _Child | None = None

    async def complete(self, request: ModelRequest, on_delta: OnDelta) -> Message:
        for _ in range(_ATTEMPTS):
            if not self._child or self._child.has_gone:
                self._child, self._connection = _Child(self._connection or connect()), None
            if reply := await self._child.complete(request, on_delta):
                return reply
        raise NoWorkerError("the worker keeps dying")

    async def close(self) -> None:
        child, connection, self._child, self._connection = self._child, self._connection, None, None
        if connection:
            connection.close()
        if child:
            await child.close()


class _Child:
    def __init__(self, connection: socket.socket) -> None:
        self._inboxes: dict[int, Inbox] = {}
        self._numbers, self._histories = count(), Histories()
        self._wire: Wire | None = None
        self._settled = asyncio.Event()
        self._is_stuck = False
        self._listening = asyncio.create_task(self._listen(connection))

    @property
    def has_gone(self) -> bool:
        return self._listening.done()

    async def complete(self, request: ModelRequest, on_delta: OnDelta) -> Message | None:
        """None if the child died before any of the reply came, so that the call can be made again unnoticed."""
        await self._settled.wait()
        if self._is_stuck:
            raise NoWorkerError("the worker does not answer")
        if self.has_gone or not self._wire:
            return None
        number, began, item = next(self._numbers), False, None
        inbox = self._inboxes[number] = Inbox()
        self._wire.send((number, self._histories.shortened(request)))
        try:
            while isinstance(item := await inbox.get(), tuple):
                began = True
                on_delta(*item)
        except BaseException:
            self._wire.send((number, None))
            raise
        finally:
            del self._inboxes[number]
        if isinstance(item, Exception):
            raise item
        if item is None and began:
            raise ModelError(f"the reply of `{request.endpoint.name}` was cut short: the worker died", transient=True)
        return item

    async def close(self) -> None:
        await cancelled(self._listening)

    async def _listen(self, connection: socket.socket) -> None:
        try:
            async with asyncio.timeout(_PATIENCE_SECONDS) as patience:
                self._wire = Wire(*await asyncio.open_unix_connection(sock=connection))
                async for value in self._wire:
                    if value == READY:
                        patience.reschedule(None)
                        self._wire.send((dict(os.environ), _working_folder()))
                        self._settled.set()
                    elif inbox := self._inboxes.get(value[0]):
                        inbox.put_nowait(value[1])
        except TimeoutError:
            self._is_stuck = True
        finally:
            (self._wire or connection).close()
            self._settled.set()
            for inbox in self._inboxes.values():
                inbox.put_nowait(None)


def _working_folder() -> str:
    try:
        return os.getcwd()
    except FileNotFoundError:  # It was removed under the command.
        return "/"
