"""A server's process. The SDK's own transport hides the exit code and leaves grandchildren behind."""

import asyncio
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Self

from cuecard.cards.files import absolute
from cuecard.cards.servers import Server
from cuecard.tools.processes import STDERR, Process

_STDERR_TAIL = 2000
_MAX_MESSAGE = 64 * 2**20


class StdioServer:
    process: Process

    def __init__(self) -> None:
        self._lines: asyncio.Queue[bytes | None] = asyncio.Queue()
        self._partial = bytearray()
        self._stderr = b""

    @classmethod
    async def start(cls, server: Server, workspace: Path) -> Self:
        self = cls()
        command = [server.command or "", *server.args]
        self.process = await Process.start(command, absolute(server.cwd or "", workspace), server.env, self._received)
        return self

    async def lines(self) -> AsyncIterator[bytes]:
        ended = asyncio.create_task(self.process.output_ended.wait())
        ended.add_done_callback(lambda _: self._lines.put_nowait(None))
        try:
            while (line := await self._lines.get()) is not None:
                yield line
        finally:
            ended.cancel()

    async def last_words(self) -> tuple[int | None, str]:
        """The exit code, if the process has ended or is just doing so, and the end of its stderr."""
        if self.process.output_ended.is_set():
            await self.process.ended(1.0)
        return self.process.exit_code, self._stderr.decode(errors="replace").strip()

    def _received(self, stream: int, data: bytes) -> None:
        if stream == STDERR:
            self._stderr = (self._stderr + data)[-_STDERR_TAIL:]
            return
        self._partial += data
        if b"\n" in data:
            *lines, self._partial = self._partial.split(b"\n")
            for line in lines:
                if line.lstrip().startswith(b"{"):  # Servers do print banners.
                    self._lines.put_nowait(bytes(line))
        elif len(self._partial) > _MAX_MESSAGE:
            self._partial.clear()
            self._stderr = b"(cuecard hung up: a message was larger than the limit of 64 MiB)"
            self._lines.put_nowait(None)
