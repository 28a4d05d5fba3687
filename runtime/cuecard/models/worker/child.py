"""The worker's end: makes the calls of one command, with that command's environment."""

import asyncio
import os
import socket
import tempfile
import traceback
from contextlib import suppress
from typing import NoReturn

from cuecard.errors import CuecardError
from cuecard.models.litellm import SETTINGS
from cuecard.models.litellm.model import LiteLLMModel
from cuecard.models.protocol import ModelRequest
from cuecard.models.worker.wire import READY, Histories, Wire


def serve(connection: socket.socket) -> NoReturn:
    try:
        asyncio.run(_serve(connection))
    finally:
        os._exit(1)


async def _serve(connection: socket.socket) -> None:
    wire, model = Wire(*await asyncio.open_unix_connection(sock=connection)), LiteLLMModel()
    histories = Histories()
    calls: dict[int, asyncio.Task[None]] = {}

    async def call(number: int, request: ModelRequest) -> None:
        try:
            wire.send((number, await model.complete(request, lambda *delta: wire.send((number, delta)))))
        except CuecardError as error:
            wire.send((number, error))
        except Exception:
            wire.send((number, RuntimeError(f"in the worker: {traceback.format_exc()}")))

    wire.send(READY)
    async for message in wire:
        match message:
            case dict(environment), str(folder):
                os.environ.clear()
                os.environ.update(SETTINGS | environment)
                tempfile.tempdir = None  # It remembers the resident's.
                with suppress(OSError):
                    os.chdir(folder)
            case number, None if number in calls:
                calls[number].cancel()
            case number, tuple(shortened):
                calls[number] = asyncio.create_task(call(number, histories.restored(*shortened)))
                calls[number].add_done_callback(lambda _, number=number: calls.pop(number))  # type: ignore[misc]
    os._exit(0)  # At once: the kernel closes the connections of calls that no one waits for.
