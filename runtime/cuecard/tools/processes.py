"""A child process that is ended with everything that it started."""

import asyncio
import os
import signal
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self, cast

# No provider key is among these.
_INHERITED = ("HOME", "LOGNAME", "PATH", "SHELL", "TERM", "USER")
_GRACE_SECONDS = 1.0
STDOUT, STDERR = 1, 2


class Process(asyncio.SubprocessProtocol):
    _transport: asyncio.SubprocessTransport

    def __init__(self, on_output: Callable[[int, bytes], None]) -> None:
        self._on_output = on_output
        self._exited = asyncio.Event()
        self.output_ended = asyncio.Event()
        self._closed = asyncio.Event()

    @classmethod
    async def start(
        cls, command: Sequence[str], cwd: Path, env: Mapping[str, str], on_output: Callable[[int, bytes], None]
    ) -> Self:
        environ = {name: os.environ[name] for name in _INHERITED if name in os.environ} | dict(env)
        loop = asyncio.get_running_loop()
        # In its own session, so that its descendants can be signalled together and Ctrl-C does not reach them.
        _, process = await loop.subprocess_exec(
            lambda: cls(on_output), *command, cwd=cwd, env=environ, start_new_session=True
        )
        return process

    @property
    def exit_code(self) -> int | None:
        return self._transport.get_returncode()

    def write(self, data: bytes) -> None:
        if not self._stdin.is_closing():
            self._stdin.write(data)

    def close_input(self) -> None:
        """What has been written is still delivered."""
        self._stdin.close()

    def hold_output(self, held: bool) -> None:
        """While its stdout is held, a process that floods it has to wait."""
        stdout = cast(asyncio.ReadTransport, self._transport.get_pipe_transport(STDOUT))
        (stdout.pause_reading if held else stdout.resume_reading)()

    async def wait(self) -> int:
        """The exit code, once the process has exited and its output has been read."""
        await self._exited.wait()
        await _within(_GRACE_SECONDS, self._closed)  # A daemon that it started may hold the pipes for ever.
        return cast(int, self.exit_code)

    async def ended(self, seconds: float) -> bool:
        """Wait this long at most for the process to exit and its output to be read."""
        return await _within(seconds, self._closed)

    async def stop(self, *, at_once: bool = False) -> None:
        """Ask by closing its input, then by SIGTERM, and kill what is left."""
        import psutil

        strays: list[psutil.Process] = []
        try:
            if self.exit_code is None:
                with suppress(psutil.Error):  # Those that have left the process group.
                    strays = psutil.Process(self._transport.get_pid()).children(recursive=True)
            self.close_input()
            if at_once or not await _within(_GRACE_SECONDS, self._exited):
                self._signal_group(signal.SIGTERM)
                await _within(_GRACE_SECONDS, self._exited)
        finally:
            self._signal_group(signal.SIGKILL)
            for stray in strays:
                with suppress(psutil.Error):
                    stray.kill()
            try:
                await _within(_GRACE_SECONDS, self._exited)
            finally:
                self._transport.close()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.SubprocessTransport, transport)
        self._stdin = cast(asyncio.WriteTransport, self._transport.get_pipe_transport(0))

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        self._on_output(fd, data)

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        if fd == STDOUT:
            self.output_ended.set()

    def process_exited(self) -> None:
        self._signal_group(signal.SIGKILL)  # Orphans would keep the pipes open.
        self._exited.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self._closed.set()

    def _signal_group(self, number: int) -> None:
        # Once it has exited its group is gone, and the id may be another's.
        if not self._exited.is_set():
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._transport.get_pid(), number)


async def _within(seconds: float, event: asyncio.Event) -> bool:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
    return event.is_set()
