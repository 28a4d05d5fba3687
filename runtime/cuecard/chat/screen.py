"""What the chat needs of a terminal, however much that terminal can do."""

import asyncio
import os
import shlex
import subprocess
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from cuecard.concurrency import in_thread
from cuecard.errors import RunError
from cuecard.events import Event
from cuecard.messages import Question

if TYPE_CHECKING:
    from cuecard.chat.controller import Chat

Parts = Iterable[tuple[str, str]]


class Screen(ABC):
    chat: "Chat"

    def __init__(self) -> None:
        # Standard input and output as they were before tools were kept away from them.
        self.keyboard, self.display = os.dup(0), os.dup(1)
        self._lent = False

    @property
    def columns(self) -> int:
        with suppress(OSError):
            return os.get_terminal_size(self.keyboard).columns or 80
        return 80

    @contextmanager
    def opened(self, chat: "Chat") -> Iterator[None]:
        self.chat = chat
        with self._guarded():
            yield

    def on_sigint(self) -> None:
        if not self._lent:  # Else it was meant for the program that has the terminal.
            self.chat.interrupt()

    async def run_program(self, command: Sequence[str]) -> int:
        """Lends the terminal to a program of the person's own, and returns its exit status."""
        async with self._suspended():
            program = subprocess.Popen(command, stdin=self.keyboard, stdout=self.display, stderr=subprocess.STDOUT)
            self._lent = True
            try:
                return await in_thread(program.wait)
            except asyncio.CancelledError:
                program.terminate()
                raise
            finally:
                self._lent = False

    async def edit(self, path: Path) -> None:
        editor = os.environ.get("VISUAL") or os.environ.get("EDITOR") or "vi"
        if status := await self.run_program(["/bin/sh", "-c", f"{editor} {shlex.quote(str(path))}"]):
            raise RunError(f"the editor `{editor}` ended with status {status}; $VISUAL or $EDITOR names another")

    @abstractmethod
    async def run(self) -> None:
        """Gives each typed line to the chat, until `close` or the end of input."""

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def refresh(self) -> None:
        """The chat may have fallen idle."""

    @abstractmethod
    def show(self, parts: Parts) -> None: ...

    @abstractmethod
    def show_code(self, code: str, language: str) -> None: ...

    @abstractmethod
    def show_event(self, event: Event) -> None:
        """Of a turn."""

    @abstractmethod
    def echo(self, line: str) -> None:
        """The chat has come to this typed line."""

    @abstractmethod
    def give_back(self, text: str) -> None:
        """This was typed and not sent."""

    @abstractmethod
    async def ask(self, question: Question) -> str: ...

    @abstractmethod
    def _guarded(self) -> AbstractContextManager[None]:
        """Meanwhile, what tools print does not go straight to the display."""

    @abstractmethod
    def _suspended(self) -> AbstractAsyncContextManager[None]:
        """Meanwhile, the chat leaves the terminal alone."""


@contextmanager
def redirected(descriptor: int, to: int) -> Iterator[None]:
    saved = os.dup(descriptor)
    os.dup2(to, descriptor)
    try:
        yield
    finally:
        os.dup2(saved, descriptor)
        os.close(saved)
