"""The terminal as scrollback with a live region below it. Each frame is one write, so nothing flickers."""

import os
import sys
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from prompt_toolkit import Application
from prompt_toolkit.data_structures import Size
from prompt_toolkit.output import ColorDepth
from prompt_toolkit.output.vt100 import Vt100_Output

from cuecard.chat.screen import Parts
from cuecard.terminal.painting import paint, styled

# Terminals that know these show a frame only when all of it has come.
_BEGIN_FRAME, _END_FRAME = "\x1b[?2026h", "\x1b[?2026l"


class Canvas(Vt100_Output):
    def __init__(self, display: int) -> None:
        def size() -> Size:
            with suppress(OSError):
                columns, rows = os.get_terminal_size(display)
                return Size(rows or 24, columns or 80)
            return Size(24, 80)

        stream = os.fdopen(display, "w", encoding=sys.stdout.encoding, errors="replace", closefd=False)
        depth = ColorDepth.MONOCHROME if os.environ.get("NO_COLOR") else ColorDepth.ANSI_COLORS_ONLY
        super().__init__(stream, size, os.environ.get("TERM"), depth, enable_bell=False, enable_cpr=False)
        self.last_group: object = None
        self.app: Application[Any] | None = None
        self._unwritten: list[str] = []
        self._in_frame = False

    @property
    def width(self) -> int:
        return self.get_size().columns - 1

    def lines(self, lines: Iterable[Parts]) -> list[str]:
        """Each cut to the width."""
        return [line for parts in lines for line in paint(styled(parts, wrap=False), self.width)]

    def show(self, parts: Parts, group: object = None) -> None:
        self.commit(paint(styled(parts), self.width), group or object())

    def commit(self, lines: list[str], group: object) -> None:
        """Adds to the scrollback with the next frame. A blank line goes between groups."""
        self._unwritten += lines if self.last_group in (None, group) else ["", *lines]
        self.last_group = group
        if self.app:
            self.app.invalidate()

    def begin_frame(self, app: Application[Any]) -> None:
        self._in_frame = True
        self.write_raw(_BEGIN_FRAME)
        if self._unwritten:
            app.renderer.erase()
            self.write_committed()

    def end_frame(self, _: object) -> None:
        self._in_frame = False
        self.write_raw(_END_FRAME)
        self.flush()

    def write_committed(self) -> None:
        """For when the live region is not on the screen."""
        self.write_raw("".join(f"{line}\r\n" for line in self._unwritten))
        self._unwritten.clear()
        self.flush()

    def flush(self) -> None:
        if not self._in_frame:
            with suppress(OSError):  # The terminal has gone, which the keyboard will tell.
                super().flush()
