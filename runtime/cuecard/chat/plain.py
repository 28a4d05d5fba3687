"""The chat for a dumb terminal or a pipe: answers go to stdout, all else to stderr, and nothing is redrawn."""

import asyncio
import sys
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

from cuecard.chat.screen import Parts, Screen, redirected
from cuecard.chat.status import is_from
from cuecard.concurrency import cancelled
from cuecard.diagnostics import printable
from cuecard.events import Event, ModelFinished, ModelRetried, TextStreamed, TurnFailed, TurnFinished, TurnStarted
from cuecard.messages import Question
from cuecard.terminal.asking import LineByLine, ask_on_terminal, read_line
from cuecard.terminal.progress import log_progress

# Lets a program such as `tee` pass the answer on before the prompt is written.
_PIPE_SECONDS = 0.05


class PlainScreen(LineByLine, Screen):
    def __init__(self) -> None:
        super().__init__()
        self._closed = asyncio.Event()
        self._keyboard_free = asyncio.Lock()
        self._reading: asyncio.Task[None]
        self._prompted = False
        self._agent, self._said = "", ""
        self._streaming = False

    async def run(self) -> None:
        self._reading = asyncio.create_task(self._read())
        try:
            self._prompt()
            await self._closed.wait()
        finally:
            self._closed.set()
            await cancelled(self._reading)
            self._leave_prompt()

    def close(self) -> None:
        self._closed.set()

    def refresh(self) -> None:
        asyncio.get_running_loop().call_later(_PIPE_SECONDS, self._prompt)

    def on_sigint(self) -> None:
        super().on_sigint()
        self._leave_prompt()

    def show(self, parts: Parts) -> None:
        self._leave_prompt()
        super().show(parts)

    def show_event(self, event: Event) -> None:
        match event:
            case TurnStarted():
                self._agent, self._said = event.agent, ""
            case TextStreamed() if is_from(self._agent, event):
                self._say(event.text)
            case ModelFinished() if self._streaming and is_from(self._agent, event):
                self._said = event.text
                self._end_line()
            case TurnFinished() if event.text != self._said:
                self._say(event.text)
                self._end_line()
            case ModelRetried() | TurnFailed():
                self._end_line()
        log_progress(event)

    def echo(self, line: str) -> None:
        """The terminal has shown it."""

    def give_back(self, text: str) -> None:
        self.show([("not sent: ", "warning"), (text, "text")])

    async def ask(self, question: Question) -> str:
        async with self._suspended():
            return await ask_on_terminal(question)

    async def _read(self) -> None:
        try:
            while True:
                line = await read_line()
                while line.endswith("\\"):
                    line = f"{line[:-1]}\n{await read_line()}"
                self._prompted = False
                self.chat.submit(line)
                self.refresh()
        except (EOFError, OSError):
            self.close()

    def _say(self, text: str) -> None:
        self._streaming = True
        try:
            with open(self.display, "w", encoding=sys.stdout.encoding, errors="replace", closefd=False) as display:
                display.write(printable(text))
        except BrokenPipeError:  # The reader has gone, so no one wants the answers.
            self.close()

    def _end_line(self) -> None:
        if self._streaming:
            self._say("\n")
            self._streaming = False

    def _prompt(self) -> None:
        if not (self.chat.busy or self._prompted or self._closed.is_set()):
            print(printable(f"{self.chat.session.agent}> "), end="", file=sys.stderr, flush=True)
            self._prompted = True

    def _leave_prompt(self) -> None:
        self.refresh()
        if self._prompted:
            self._prompted = False
            print(file=sys.stderr)

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        with redirected(1, to=2):
            try:
                yield
            finally:
                sys.stdout.flush()

    @asynccontextmanager
    async def _suspended(self) -> AsyncIterator[None]:
        async with self._keyboard_free:
            try:
                await cancelled(self._reading)
                yield
            finally:
                if not self._closed.is_set():
                    self._reading = asyncio.create_task(self._read())
