"""A question in the live region. It has a line of its own, and never takes keys that were meant for a message."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import suppress

from prompt_toolkit.buffer import Buffer

from cuecard.chat.canvas import Canvas
from cuecard.chat.screen import Parts
from cuecard.chat.tree import Line
from cuecard.messages import Question
from cuecard.terminal.asking import interview
from cuecard.terminal.fields import Field, option_meant
from cuecard.terminal.painting import highlighted, paint

# A person who has typed this lately may still be typing, with their eyes on the keys.
_QUIET_SECONDS = 0.8
_OPTIONS_SHOWN = 8


class Answering:
    def __init__(self, canvas: Canvas, draft: Buffer) -> None:
        self.buffer = Buffer()
        self.field: Field | None = None
        # Whether the keys go to the answer, and not to the draft.
        self.has_keys = False
        self._canvas, self._draft = canvas, draft
        self._answer: asyncio.Future[str]
        self._one_at_a_time = asyncio.Lock()
        self._typed_at = 0.0
        draft.on_text_changed += self.note_typing

    async def ask(self, question: Question) -> str:
        async with self._one_at_a_time:
            try:
                return await interview(question, self)
            finally:
                self.has_keys = False
                if unsent := self.buffer.text:
                    self.show([("not sent: ", "quiet"), (unsent, "text")])
                self.buffer.reset()
                self._canvas.last_group = object()

    def show(self, parts: Parts) -> None:
        self._canvas.show(parts, self)

    def show_code(self, code: str, language: str) -> None:
        self._canvas.commit(paint(highlighted(code, language), self._canvas.width), self)

    async def read(self, field: Field) -> str:
        self.field, self._answer = field, asyncio.get_running_loop().create_future()
        try:
            return await self._answer
        finally:
            self.field = None

    def note_typing(self, _: object = None) -> None:
        self._typed_at = time.monotonic()

    def take_keys_if_free(self) -> None:
        if self.field and not self._draft.text and time.monotonic() - self._typed_at > _QUIET_SECONDS:
            self.has_keys = True

    def accept(self) -> None:
        if self.field and not self._answer.done():
            text, selected = self.buffer.text, self._selected()
            self.buffer.reset()
            self.show([("? ", "accent"), (text if selected is None else self.field.options[selected], "text")])
            self._answer.set_result(text)

    def decline(self) -> None:
        if self.field and not self._answer.done():
            self._answer.set_exception(EOFError())

    def move(self, by: int) -> None:
        if self.field and (options := self.field.options):
            selected = self._selected()
            self.buffer.text = options[(min(by, 0) if selected is None else selected + by) % len(options)]
            self.buffer.cursor_position = len(self.buffer.text)

    def menu(self) -> Iterator[Line]:
        options, selected = self.field.options if self.field else (), self._selected()
        first = max(min((selected or 0) - _OPTIONS_SHOWN // 2, len(options) - _OPTIONS_SHOWN), 0)
        for index, option in list(enumerate(options))[first : first + _OPTIONS_SHOWN]:
            role = "accent" if index == selected else "text" if self.has_keys else "quiet"
            yield [("▸ " if index == selected else "  ", role), (f"{index + 1}. ", "quiet"), (option, role)]
        if len(options) > _OPTIONS_SHOWN:
            yield [(f"  … {len(options):,} in all", "quiet")]

    @property
    def hint(self) -> str:
        if not self.has_keys:
            return "a question waits · Tab goes to it"
        how = "↑↓ or a number, then Enter" if self.field and self.field.options else "Enter answers"
        return f"{how} · Ctrl-D declines · Esc cancels the turn"

    def _selected(self) -> int | None:
        with suppress(ValueError):
            return option_meant(self.buffer.text, self.field.options if self.field else ())
        return None
