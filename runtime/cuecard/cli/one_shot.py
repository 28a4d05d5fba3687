"""One message in, one answer out."""

import asyncio
import os
import select
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal, TextIO

from cuecard.app import Runtime, Session
from cuecard.cards.files import Files, Inputs, absolute
from cuecard.cards.history import parse_history
from cuecard.diagnostics import Diagnostic, printable
from cuecard.errors import CardError, LimitError
from cuecard.messages import Message, well_formed
from cuecard.terminal.asking import ask_on_terminal
from cuecard.terminal.output import write_parts
from cuecard.terminal.progress import log_progress, log_trouble

Style = Literal["progress", "quiet", "json"]

MAX_PIPED_BYTES = 32 * 2**20
# With -m, stdin may be a pipe that was only inherited and that no one will ever close.
_PIPE_PATIENCE_SECONDS = 3


def read_input(message: str | None, prompt_file: Path | None, *, has_attachments: bool) -> list[Message]:
    if prompt_file and str(prompt_file) != "-":
        inputs = Inputs(Files())
        messages = parse_history(inputs.read(absolute(prompt_file, Path.cwd())), inputs)
    else:
        piped = _piped() if message is None or _input_is_coming() else ""
        messages = [Message("user", well_formed("\n\n".join(filter(None, (message, piped.strip("\n"))))))]
    if not has_attachments and not any(each.text.strip() or each.attachments for each in messages):
        raise CardError(
            Diagnostic("no-input", "the message is empty", None, "pass -m TEXT or -p FILE, or pipe text in")
        )
    return messages or [Message("user")]


def _input_is_coming() -> bool:
    mode = os.fstat(sys.stdin.fileno()).st_mode if sys.stdin else 0
    if not (stat.S_ISFIFO(mode) or stat.S_ISREG(mode)):
        return False
    if select.select([sys.stdin], [], [], _PIPE_PATIENCE_SECONDS)[0]:
        return True
    text = f": nothing came on stdin in {_PIPE_PATIENCE_SECONDS}s, so only -m is sent; without -m it waits for ever"
    write_parts([("warning", "warning"), (text, "text")], sys.stderr)
    return False


def _piped() -> str:
    content = sys.stdin.buffer.read(MAX_PIPED_BYTES + 1) if sys.stdin else b""
    if len(content) > MAX_PIPED_BYTES:
        raise CardError(
            Diagnostic("bad-input", "the piped input is larger than the limit of 32 MiB", None, "send less")
        )
    try:
        return content.decode("utf-8-sig").replace("\r\n", "\n")
    except UnicodeDecodeError:
        help = "convert it, or pass an image or PDF with --attach"
        raise CardError(Diagnostic("bad-input", "the piped input is not UTF-8 text", None, help)) from None


async def answer(
    runtime: Runtime,
    session: Session,
    messages: list[Message],
    attachments: list[str],
    style: Style,
    timeout: float | None,
) -> None:
    with _own_stdout() as stdout:
        runtime.subscribe(log_progress if style == "progress" else log_trouble)
        if sys.stdin and sys.stdin.isatty():
            runtime.ask = ask_on_terminal
        try:
            async with asyncio.timeout(timeout):
                if style == "json":
                    await _print_events(runtime, session, messages, attachments, stdout)
                else:
                    text = (await session.send(messages, attachments=attachments)).text
                    print(printable(text) if stdout.isatty() else text, file=stdout)
        except TimeoutError:
            raise LimitError(f"the run timed out after {timeout:g}s (`--timeout`)") from None


async def _print_events(
    runtime: Runtime, session: Session, messages: list[Message], attachments: list[str], stdout: TextIO
) -> None:
    task = asyncio.current_task()
    assert task

    def write(line: str) -> None:
        try:
            print(line, file=stdout, flush=True)
        except BrokenPipeError:  # The reader has gone, so no one wants the answer.
            task.cancel()

    runtime.subscribe(lambda event: write(event.to_json()))
    await session.send(messages, attachments=attachments)


@contextmanager
def _own_stdout() -> Iterator[TextIO]:
    """The real stdout. From here on, whatever tools and their subprocesses print goes to stderr."""
    sys.stdout.flush()
    with open(os.dup(1), "w", encoding=sys.stdout.encoding, errors="backslashreplace") as stdout:
        os.dup2(2, 1)
        yield stdout
