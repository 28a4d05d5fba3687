"""A server's process. The SDK's own transport hides the exit code and leaves grandchildren behind."""

import asyncio
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Self

from cuecard.cards.files import absolute
from cuecard.cards.servers import Server
from cuecard.errors import ToolError
from cuecard.tools.processes import STDERR, Process

MAX_MESSAGE_BYTES = 64 * 2**20
_STDERR_TAIL = 2000
_BACKLOG = 100


class StdioServer:
    process: Process

    def __init__(self) -> None:
        self._lines: asyncio.Queue[bytes | None] = asyncio.Queue()
        self._partial = bytearray()
        self._stderr = b""
        self._overflowed = False

    @classmethod
    async def start(cls, server: Server, workspace: Path) -> Self:
        self, folder = cls(), absolute(server.cwd or "", workspace)
        if not folder.is_dir():
            raise ToolError(f"its `cwd`, {folder}, is not a folder")
        try:
            self.process = await Process.start([server.command or "", *server.args], folder, server.env, self._received)
        except FileNotFoundError:
            raise ToolError(f"there is no program `{server.command}`") from None
        return self

    @property
    def gone(self) -> bool:
        return self.process.output_ended.is_set() or self.process.exit_code is not None

    async def lines(self) -> AsyncIterator[bytes]:
        ends = [asyncio.create_task(end) for end in (self.process.output_ended.wait(), self.process.wait())]
        for end in ends:
            end.add_done_callback(lambda _: self._lines.put_nowait(None))
        try:
            while (line := await self._lines.get()) is not None:
                yield line
                if self._lines.empty():
                    self.process.hold_output(False)
        finally:
            for end in ends:
                end.cancel()

    async def explain(self, problem: str) -> str:
        """The problem, or its cause if the process shows one, and the end of its stderr."""
        if self._overflowed:
            return "sent a message that is larger than the limit of 64 MiB"
        if self.gone:
            await self.process.ended(1.0)
        if (code := self.process.exit_code) is not None:
            problem = f"exited with code {code}" if code >= 0 else f"was killed by signal {-code}"
        stderr = self._stderr.decode(errors="replace").strip()
        if len(self._stderr) == _STDERR_TAIL:  # The cut may be inside a secret, which masking would then miss.
            stderr = stderr.split(maxsplit=1)[-1] if stderr else ""
        return f"{problem}; the end of its stderr:\n{stderr}" if stderr else problem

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
            if self._lines.qsize() > _BACKLOG:
                self.process.hold_output(True)
        elif len(self._partial) > MAX_MESSAGE_BYTES:
            self._partial.clear()
            self._overflowed = True
            self._lines.put_nowait(None)
