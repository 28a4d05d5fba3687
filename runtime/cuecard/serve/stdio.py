"""Standard input and output for a protocol alone."""

import asyncio
import os
import socket
import sys
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from cuecard.serve.service import MAX_REQUEST_BYTES

_CHUNK = 2**16
_FLUSH_SECONDS = 5


class Stdio:
    """From here on, what tools and their subprocesses print goes to stderr, and what they read is empty."""

    def __init__(self) -> None:
        sys.stdout.flush()
        self._input, self._output = os.dup(0), os.dup(1)
        with open(os.devnull) as nothing:
            os.dup2(nothing.fileno(), 0)
        os.dup2(2, 1)
        sys.stdout = sys.stderr

    @asynccontextmanager
    async def streams(self) -> AsyncIterator[tuple[asyncio.StreamReader, asyncio.StreamWriter]]:
        # Through a socket, since an event loop can wait for a pipe but not for a file.
        ours, theirs = socket.socketpair()
        threading.Thread(target=self._copy_in, args=(theirs,), daemon=True).start()
        (copying_out := threading.Thread(target=self._copy_out, args=(theirs,), daemon=True)).start()
        reader, writer = await asyncio.open_connection(sock=ours, limit=MAX_REQUEST_BYTES)
        try:
            yield reader, writer
        finally:
            writer.close()
            await asyncio.to_thread(copying_out.join, _FLUSH_SECONDS)

    def _copy_in(self, to: socket.socket) -> None:
        with suppress(OSError):
            while data := os.read(self._input, _CHUNK):
                to.sendall(data)
            to.shutdown(socket.SHUT_WR)

    def _copy_out(self, source: socket.socket) -> None:
        with suppress(OSError), open(self._output, "wb") as output:
            while data := source.recv(_CHUNK):
                output.write(data)
                output.flush()
        with suppress(OSError):  # If the client has gone, the protocol finds out at its next read or write.
            source.shutdown(socket.SHUT_RDWR)


async def lines(reader: asyncio.StreamReader) -> AsyncIterator[bytes | None]:
    """Those that are not blank. None stands for one that is over the limit, and is skipped."""
    too_long = False
    while not reader.at_eof():
        try:
            line = await reader.readuntil()
        except asyncio.IncompleteReadError as end:
            line = end.partial
        except asyncio.LimitOverrunError as overrun:
            too_long = bool(await reader.readexactly(overrun.consumed))
            continue
        except ConnectionError:
            return
        if too_long or line.strip():
            yield None if too_long else line
        too_long = False
