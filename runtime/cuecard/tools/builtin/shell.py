"""The `execute` tool."""

import asyncio
import glob
import os
import shutil
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path

import psutil

from cuecard.concurrency import in_thread
from cuecard.errors import ToolError
from cuecard.secrets import Secrets, names_a_secret
from cuecard.tools.builtin.commands import possible_commands, possible_paths, simple_commands
from cuecard.tools.builtin.workspace import Workspace
from cuecard.tools.functions import function_tool
from cuecard.tools.processes import Process
from cuecard.tools.rules import Access, Subject, matching
from cuecard.tools.tool import Arguments, Caller, Tool

# Not $SHELL: the permission rules read the POSIX shell's language, and fish has another.
SHELL = shutil.which("bash") or "/bin/sh"
_FLOOD_BYTES = 256 * 2**20
_STREAMED_BYTES = 2**20
# A command that keeps printing may run this many times as long as a silent one.
_PATIENCE_WITH_OUTPUT = 10
_MOST_MATCHES = 1000
_MARK = "CUECARD_COMMAND"


def execute_tool(workspace: Workspace) -> Tool:
    async def execute(command: str, caller: Caller) -> str:
        """Run a shell command in the working folder, and get its output and exit code.

        Each call is a new shell with no input. What it leaves running in the background is ended.
        """
        seconds = workspace.shell.timeout_seconds
        loop = asyncio.get_running_loop()
        output, latest = (
            _Output(workspace.shell.output_byte_limit, caller.progress),
            loop.time() + seconds * _PATIENCE_WITH_OUTPUT,
        )
        limit = asyncio.timeout(seconds)
        waiting = False

        def received(stream: int, data: bytes) -> None:
            output.add(data)
            if waiting and not limit.expired():
                limit.reschedule(0 if output.size > _FLOOD_BYTES else min(loop.time() + seconds, latest))

        try:
            async with limit:
                waiting = True
                try:
                    code = await run_shell(command, workspace.cwd, workspace.secrets, received)
                finally:
                    waiting = False
        except TimeoutError:
            why = f"timed out after {seconds:g}s without output"
            if output.size > _FLOOD_BYTES or loop.time() >= latest:
                why = (
                    "printed more than 256 MiB"
                    if output.size > _FLOOD_BYTES
                    else f"timed out after {seconds * _PATIENCE_WITH_OUTPUT:g}s"
                )
            raise ToolError(f"`execute` was stopped: the command {why}\n{output.text}".rstrip()) from None
        return f"{output.text}\n[exit code {code}]".lstrip("\n")

    def access(arguments: Arguments) -> Access:
        line = str(arguments.get("command"))
        return Access(
            [_command(each) for each in simple_commands(line)],
            [_command(each) for each in {line, *possible_commands(line)}],
            asks_by_default=True,
            may_write=[
                workspace.real(path) for word in possible_paths(line) for path in _expanded(word, workspace.cwd)
            ],
            pattern=line if simple_commands(line) == [line] else "*",
            always=line,
            detail=lambda: line,
            language="bash",
        )

    return replace(function_tool(execute, "execute"), access=access)


async def run_shell(
    command: str, cwd: Path, secrets: Secrets, on_output: Callable[[int, bytes], None], input: bytes = b"", **env: str
) -> int:
    """Runs the command with no secret in its environment. However it ends, all that it started is ended too."""
    if not cwd.is_dir():
        raise ToolError(f"the working folder {cwd} does not exist")
    public = {name: value for name, value in os.environ.items() if not names_a_secret(name)}
    environ = {name: value for name, value in public.items() if secrets.mask(value) == value} | env
    environ[_MARK] = mark = uuid.uuid4().hex
    process = await Process.start([SHELL, "-c", command], cwd, environ, on_output)
    try:
        process.write(input)
        process.close_input()
        return await process.wait()
    finally:
        await process.stop(at_once=True)
        await in_thread(lambda: _end_marked(mark))


def _end_marked(mark: str) -> None:
    """A daemon has left both the process group and the family tree, but it has kept the environment."""
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if process.environ().get(_MARK) == mark:
                process.kill()


def _expanded(word: str, cwd: Path) -> list[str]:
    return [word, *islice(glob.iglob(word, root_dir=cwd), _MOST_MATCHES)] if glob.has_magic(word) else [word]


def _command(command: str) -> Subject:
    # With the space, `git diff *` covers a bare `git diff` too.
    return matching(command, f"{command} ")


class _Output:
    """Keeps the start and the end of what a command prints, and passes on whole lines as they come."""

    def __init__(self, limit: int, progress: Callable[[str], None]) -> None:
        self._half, self._progress = limit // 2 or 1, progress
        self._head = self._tail = self._line = b""
        self.size = 0

    def add(self, data: bytes) -> None:
        self.size += len(data)
        if self.size <= _STREAMED_BYTES:
            lines, newline, self._line = (self._line + data).rpartition(b"\n")
            if newline:
                self._progress(lines.decode(errors="replace"))
        room = self._half - len(self._head)
        self._head += data[:room]
        self._tail = (self._tail + data[room:])[-self._half :]

    @property
    def text(self) -> str:
        cut = self.size - len(self._head) - len(self._tail)
        gap = f"\n[{cut:,} bytes cut]\n".encode() if cut else b""
        return (self._head + gap + self._tail).decode(errors="replace").rstrip()
