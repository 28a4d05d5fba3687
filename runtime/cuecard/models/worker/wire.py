"""Values over a socket. They are pickled, since both ends are known to be the same user running the same code.

The command sends its environment and working folder, then `(number, request)` to call and `(number, None)` to cancel.
The child sends `READY`, then for each call `(number, (channel, text))` any number of times and `(number, outcome)`.
"""

import asyncio
import io
import pickle
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import replace
from itertools import takewhile
from operator import is_
from typing import Any

from cuecard.messages import Message
from cuecard.models.protocol import ModelRequest

READY = "ready"
_HEADER = 8
_REMEMBERED = 32


class Wire:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer
        self._waiting: list[object] = []

    def send(self, value: object) -> None:
        """All that is sent before the event loop next turns goes as one write."""
        if not self._waiting:
            asyncio.get_running_loop().call_soon(self._flush)
        self._waiting.append(value)

    async def __aiter__(self) -> AsyncIterator[Any]:
        """The values that come, until the other end has gone."""
        with suppress(asyncio.IncompleteReadError, OSError):
            while True:
                size = int.from_bytes(await self._reader.readexactly(_HEADER))
                for value in pickle.loads(await self._reader.readexactly(size)):
                    yield value

    def close(self) -> None:
        self._writer.transport.abort()

    def _flush(self) -> None:
        values, self._waiting, buffer = self._waiting, [], io.BytesIO()
        try:
            _PlainPickler(buffer).dump(values)
        except BaseException:
            self.close()  # So that no one waits for what was lost.
            raise
        if not self._writer.is_closing():
            self._writer.write(buffer.tell().to_bytes(_HEADER) + buffer.getvalue())


class Histories:
    """Both ends remember the latest conversations, in step, so that a request carries only its new messages."""

    def __init__(self) -> None:
        self._known: dict[int, tuple[Message, ...]] = {}

    def shortened(self, request: ModelRequest) -> tuple[ModelRequest, int, int]:
        messages = request.messages
        key = id(messages[0]) if messages else 0
        shared = len(list(takewhile(bool, map(is_, self._known.get(key, ()), messages))))
        self._remember(key, messages)
        return replace(request, messages=messages[shared:]), key, shared

    def restored(self, request: ModelRequest, key: int, shared: int) -> ModelRequest:
        messages = self._known.get(key, ())[:shared] + request.messages
        self._remember(key, messages)
        return replace(request, messages=messages)

    def _remember(self, key: int, messages: tuple[Message, ...]) -> None:
        self._known.pop(key, None)
        self._known[key] = messages
        if len(self._known) > _REMEMBERED:
            del self._known[next(iter(self._known))]


class _PlainPickler(pickle.Pickler):
    """Data from a card knows the file that it was written in, and would take all of that file along."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, str):
            return str, (str(value),)
        if isinstance(value, dict | list):
            kind = dict if isinstance(value, dict) else list
            return kind, (kind(value),)
        return NotImplemented
