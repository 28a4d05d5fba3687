"""The real command in a pseudo-terminal, and the screen that a person would see."""

import os
import re
import time
from contextlib import suppress

import pexpect
import pyte

from support.project import COMMAND

ENTER, ESC, TAB, UP, DOWN = "\r", "\x1b", "\t", "\x1b[A", "\x1b[B"
CTRL_C, CTRL_D, CTRL_G, CTRL_R = "\x03", "\x04", "\x07", "\x12"


class _Screen(pyte.Screen):
    """Keeps the lines that scroll off the top."""

    def __init__(self, columns, rows):
        self.scrollback = []
        super().__init__(columns, rows)

    def index(self):
        if self.cursor.y == self.lines - 1:
            self.scrollback.append(self.line(0))
        super().index()

    def line(self, row):
        return "".join(self.buffer[row][column].data for column in range(self.columns)).rstrip()


class Terminal:
    def __init__(self, *arguments, cwd, command=COMMAND, columns=100, rows=30, **environ):
        self.screen, self.raw = _Screen(columns, rows), ""
        self._stream = pyte.Stream(self.screen)
        inherited = {name: value for name, value in os.environ.items() if name not in ("NO_COLOR", "VISUAL", "COLUMNS")}
        self.process = pexpect.spawn(
            command[0],
            [*command[1:], *map(str, arguments)],
            cwd=cwd,
            env=inherited | {"TERM": "xterm-256color", "SHELL": "/bin/sh"} | environ,
            dimensions=(rows, columns),
            encoding="utf-8",
        )
        self.process.delaybeforesend = None

    @property
    def lines(self):
        """The scrollback and the screen."""
        return [*self.screen.scrollback, *map(self.screen.line, range(self.screen.lines))]

    @property
    def text(self):
        return "\n".join(self.lines).rstrip()

    @property
    def cursor_line(self):
        return self.screen.line(self.screen.cursor.y)

    def type(self, *keys):
        self.process.send("".join(keys))

    def enter(self, line, then=None):
        """Types a line. With `then`, waits for that text to come and for the chat to fall idle."""
        seen = self.text.count(then) if then else 0
        self.type(line, ENTER)
        if then:
            self.until(lambda: self.text.count(then) > seen)
            self.idle()

    def sees(self, *texts):
        self.until(lambda: all(text in self.text for text in texts))

    def prompt_is(self, text):
        self.until(lambda: self.cursor_line == text)

    def idle(self):
        self.until(lambda: not re.search("[⠀-⣿]|Esc cancels", self.text) and re.match(r"❯|\w+>|  \S", self.cursor_line))

    def until(self, condition, seconds=60):
        deadline = time.monotonic() + seconds
        while self._read() or not condition():
            assert time.monotonic() < deadline, f"it never came true. The screen:\n{self.text}"
            # A spinner never falls silent, so the end of a frame will do.
            if self.raw.endswith("\x1b[?2026l") and condition():
                return

    def resize(self, columns, rows):
        self.screen.resize(rows, columns)
        self.process.setwinsize(rows, columns)

    def exit_status(self):
        self.until(lambda: self.process.flag_eof and not self.process.isalive())
        return self.process.exitstatus

    def close(self):
        self.process.close(force=True)

    def _read(self):
        with suppress(pexpect.TIMEOUT, pexpect.EOF):
            self.raw += (data := self.process.read_nonblocking(2**16, 0.02))
            self._stream.feed(data)
            return True
        return False
