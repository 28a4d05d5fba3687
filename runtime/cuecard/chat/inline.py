"""The chat on a real terminal: the scrollback is kept, and the prompt stays open below it, also during a turn."""

import asyncio
import os
import tempfile
import threading
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path

from prompt_toolkit import ANSI, Application
from prompt_toolkit.application import in_terminal
from prompt_toolkit.buffer import Buffer
from prompt_toolkit.completion import DynamicCompleter
from prompt_toolkit.document import Document
from prompt_toolkit.filters import Condition
from prompt_toolkit.input.vt100 import Vt100Input
from prompt_toolkit.layout import BufferControl, ConditionalContainer, FormattedTextControl, HSplit, Layout, Window
from prompt_toolkit.layout.menus import CompletionsMenu
from prompt_toolkit.styles import Style
from prompt_toolkit.widgets import SearchToolbar
from rich.table import Table

from cuecard.app import Runtime
from cuecard.chat.answering import Answering
from cuecard.chat.canvas import Canvas
from cuecard.chat.completion import ChatCompleter
from cuecard.chat.keys import bindings
from cuecard.chat.notices import failure
from cuecard.chat.screen import Parts, Screen, redirected
from cuecard.chat.tree import Line, spinner
from cuecard.chat.turn_view import TurnView
from cuecard.chat.typed import typed_history
from cuecard.concurrency import preload
from cuecard.diagnostics import printable
from cuecard.errors import CuecardError
from cuecard.events import Event, TurnFailed, TurnFinished, TurnStarted
from cuecard.messages import Question
from cuecard.terminal.output import one_line
from cuecard.terminal.painting import highlighted, paint, styled

_FRAME_SECONDS = 0.06
_PLAIN = "bg:default fg:default"
_STYLE = {
    "mark": "bold ansicyan",
    "completion-menu": _PLAIN,
    "completion-menu.completion.current": f"{_PLAIN} bold reverse",
    "completion-menu.meta.completion": f"{_PLAIN} dim",
    "completion-menu.meta.completion.current": f"{_PLAIN} nodim",
    "scrollbar.background": _PLAIN,
    "scrollbar.button": _PLAIN,
}


class InlineScreen(Screen):
    def __init__(self, runtime: Runtime) -> None:
        super().__init__()
        self.canvas = Canvas(self.display)
        completer = DynamicCompleter(lambda: ChatCompleter(self.chat))
        self.draft = Buffer(completer=completer, complete_while_typing=True, history=typed_history(runtime))
        self.answering = Answering(self.canvas, self.draft)
        self._turn: TurnView | None = None
        self._live: list[str] = []
        self._next_frame: asyncio.TimerHandle | None = None
        self._app: Application[None] = Application(
            self._layout(),
            Style.from_dict(_STYLE),
            include_default_pygments_style=False,
            key_bindings=bindings(self),
            erase_when_done=True,
            before_render=self._before_frame,
            after_render=self.canvas.end_frame,
            input=Vt100Input(os.fdopen(self.keyboard, closefd=False)),
            output=self.canvas,
        )
        self._app.ttimeoutlen = 0.05
        self.canvas.app = self._app

    async def run(self) -> None:
        def load_the_rest() -> None:
            self._app.create_background_task(preload("cuecard.chat.markdown"))

        with suppress(EOFError):
            await self._app.run_async(load_the_rest, set_exception_handler=False, handle_sigint=False)

    def close(self) -> None:
        if self._app.is_running and not self._app.is_done:
            self._app.exit()

    def refresh(self) -> None:
        self._app.invalidate()

    def show(self, parts: Parts) -> None:
        self.canvas.show(parts)

    def show_code(self, code: str, language: str) -> None:
        self.canvas.commit(paint(highlighted(code, language), self.canvas.width), object())

    def show_event(self, event: Event) -> None:
        if isinstance(event, TurnStarted):
            self._turn = TurnView(self.canvas, event.agent, self.chat.runtime.snapshot)
        elif self._turn:
            self._turn.note(event)
        if isinstance(event, TurnFinished | TurnFailed):
            self._turn = None

    def echo(self, line: str) -> None:
        grid = Table.grid(padding=(0, 1))
        grid.add_column(width=1)
        grid.add_column(overflow="fold")
        grid.add_row(styled([("❯", "accent")]), styled([(self.chat.runtime.snapshot.secrets.mask(line), "place")]))
        self.canvas.commit(paint(grid, self.canvas.width), object())

    def give_back(self, text: str) -> None:
        if self._app.is_running:
            self.draft.document = Document(f"{text}\n{self.draft.text}" if self.draft.text else text)
        else:
            self.show([("not sent: ", "quiet"), (text, "text")])

    async def ask(self, question: Question) -> str:
        return await self.answering.ask(question)

    async def edit_draft(self) -> None:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "message.md")
            try:
                path.write_text(self.draft.text, "utf-8", "replace")
                await self.edit(path)
                self.draft.document = Document(path.read_text("utf-8-sig", "replace").rstrip("\n"))
            except (CuecardError, OSError) as error:
                self.show(failure(error))

    def place_focus(self) -> None:
        layout = self._app.layout
        if self.answering.has_keys != layout.has_focus(self.answering.buffer):
            layout.focus(self.answering.buffer if self.answering.has_keys else self.draft)

    def _layout(self) -> Layout:
        def lines(source: Callable[[], list[str]]) -> ConditionalContainer:
            window = Window(FormattedTextControl(lambda: ANSI("\n".join(source()))), dont_extend_height=True)
            return ConditionalContainer(window, True)

        def entry(control: BufferControl, mark: str, shown: Condition) -> ConditionalContainer:
            window = Window(
                control,
                wrap_lines=True,
                dont_extend_height=True,
                get_line_prefix=lambda line, wrap: [("class:mark", "  " if line or wrap else f"{mark} ")],
            )
            return ConditionalContainer(window, shown)

        search = SearchToolbar()
        draft = BufferControl(self.draft, search_buffer_control=search.control, preview_search=True)
        rows: list[ConditionalContainer | SearchToolbar] = [
            lines(lambda: self._live),
            entry(BufferControl(self.answering.buffer), "?", Condition(lambda: self.answering.has_keys)),
            entry(draft, "❯", Condition(lambda: not self.answering.has_keys)),
            search,
            CompletionsMenu(max_height=8),
            lines(self._footer),
        ]
        return Layout(HSplit(rows), draft)

    def _before_frame(self, app: Application[None]) -> None:
        if not app.layout.is_searching:
            self.answering.take_keys_if_free()
            self.place_focus()
        self._live = self._live_lines()  # First, as it may commit lines.
        self.canvas.begin_frame(app)
        # Esc also begins Alt keys, so it is known to be alone only after this long.
        app.timeoutlen = 0.1 if self.chat.busy else 1.0
        if self._next_frame:
            self._next_frame.cancel()
        if self.chat.busy:
            self._next_frame = asyncio.get_running_loop().call_later(_FRAME_SECONDS, app.invalidate)

    def _live_lines(self) -> list[str]:
        canvas, queued = self.canvas, self.chat.queued
        waiting: list[Line] = [[("queued ", "caution"), (one_line(line, 300), "quiet")] for line in queued[-3:]]
        below = ["", *canvas.lines(waiting)]
        if self.answering.field:
            return canvas.lines(self.answering.menu()) + ([] if self.answering.has_keys else below) or [""]
        if not self._turn:
            return ["", *canvas.lines([[spinner()]]), *below] if self.chat.busy else below
        rows = canvas.get_size().rows - len(below) - min(self.draft.document.line_count, 8) - 3
        lines = self._turn.live(max(rows, 1))
        return [*([] if canvas.last_group == self._turn.group else [""]), *lines, *below]

    def _footer(self) -> list[str]:
        asking = self.answering.field is not None
        facts = [(self.answering.hint, "caution")] if asking else list(self.chat.status.facts())
        if self._turn and not asking:
            facts.append(("Esc cancels", "quiet"))
        rows: list[Line] = [[]]
        for fact in facts:
            if rows[-1] and sum(len(text) for text, _ in rows[-1]) + len(fact[0]) + 3 > self.canvas.width:
                rows.append([])
            rows[-1] += [(" · " if rows[-1] else "  ", "quiet"), fact]
        return self.canvas.lines(rows)

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        loop, (pipe_out, pipe_in) = asyncio.get_running_loop(), os.pipe()

        def show(line: str) -> None:
            text = printable(self.chat.runtime.snapshot.secrets.mask(line.removesuffix("\n")))
            self.canvas.commit([f"\x1b[2m{text}\x1b[0m"], "printed")

        # A thread, since an async tool may fill the pipe while it holds the event loop.
        def relay() -> None:
            with open(pipe_out, errors="replace") as printed, suppress(RuntimeError):
                for line in printed:
                    loop.call_soon_threadsafe(show, line)

        threading.Thread(target=relay, daemon=True).start()
        try:
            with (
                open(os.devnull) as nothing,
                redirected(0, nothing.fileno()),
                redirected(1, pipe_in),
                redirected(2, pipe_in),
            ):
                yield
        finally:
            os.close(pipe_in)
            self.canvas.write_committed()

    @asynccontextmanager
    async def _suspended(self) -> AsyncIterator[None]:
        async with in_terminal():
            self.canvas.write_committed()
            try:
                yield
            finally:
                # To the start of the next line, unless the program left the cursor at the start of one.
                self.canvas.write_raw(" " * self.canvas.get_size().columns + "\r\x1b[K")
                self.answering.note_typing()
