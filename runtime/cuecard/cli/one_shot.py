"""One message in, one answer out."""

import asyncio
import os
import select
import shlex
import signal
import stat
import sys
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

from cuecard.app import Reply, Runtime, Session
from cuecard.cards.files import Files, Inputs, absolute
from cuecard.cards.history import parse_history
from cuecard.cards.placeholders import HOME_NAME
from cuecard.cli import running
from cuecard.diagnostics import Diagnostic, errors_in, printable, short_path
from cuecard.errors import CardError, LimitError, PersonNeededError
from cuecard.events import Event, Listener
from cuecard.journal.steps import Approval
from cuecard.messages import Message, well_formed
from cuecard.terminal.asking import ask_on_terminal
from cuecard.terminal.cards import worth_saying
from cuecard.terminal.output import one_line, report, write_parts
from cuecard.terminal.progress import log_progress, log_trouble

MAX_PIPED_BYTES = 32 * 2**20
# With -m, stdin may be a pipe that was only inherited and that no one will ever close.
_PIPE_PATIENCE_SECONDS = 3


def read_input(message: str | None, prompt_file: Path | None, *, may_be_empty: bool) -> list[Message]:
    if prompt_file and str(prompt_file) != "-":
        inputs = Inputs(Files())
        messages = parse_history(inputs.read(absolute(prompt_file, Path.cwd())), inputs)
    else:
        messages = [Message("user", _piped() if message is None else with_piped(message))]
    if not may_be_empty and not any(each.text.strip() or each.attachments for each in messages):
        raise CardError(
            Diagnostic("no-input", "the message is empty", None, "pass -m TEXT or -p FILE, or pipe text in")
        )
    return messages or [Message("user")]


def with_piped(message: str) -> str:
    return well_formed("\n\n".join(filter(None, (message, _piped() if _input_is_coming() else ""))))


def _input_is_coming() -> bool:
    mode = os.fstat(sys.stdin.fileno()).st_mode if sys.stdin else 0
    if not (stat.S_ISFIFO(mode) or stat.S_ISREG(mode)):
        return False
    if select.select([sys.stdin], [], [], _PIPE_PATIENCE_SECONDS)[0]:
        return True
    text = f": nothing came on stdin in {_PIPE_PATIENCE_SECONDS}s, so it is not read; `go -p -` waits for it"
    write_parts([("warning", "warning"), (text, "text")], sys.stderr)
    return False


def _piped() -> str:
    content = sys.stdin.buffer.read(MAX_PIPED_BYTES + 1) if sys.stdin else b""
    if len(content) > MAX_PIPED_BYTES:
        raise CardError(
            Diagnostic("bad-input", "the piped input is larger than the limit of 32 MiB", None, "send less")
        )
    try:
        return content.decode("utf-8-sig").replace("\r\n", "\n").strip("\n")
    except UnicodeDecodeError:
        help = "convert it, or pass an image or PDF with --attach"
        raise CardError(Diagnostic("bad-input", "the piped input is not UTF-8 text", None, help)) from None


@dataclass(frozen=True)
class OneShot:
    runtime: Runtime
    session: Session
    quiet: bool
    as_json: bool
    timeout: float | None

    def run(self, messages: list[Message], attachments: list[str], schema: object) -> None:
        self.perform(lambda: self.session.send(messages, attachments=attachments, output=schema))

    def perform(self, work: Callable[[], Awaitable[Reply]]) -> None:
        runtime = self.runtime
        briefly = self.quiet or self.session.agent not in runtime.snapshot.entries
        report(errors_in(runtime.diagnostics) if briefly else worth_saying(runtime, self.session.agent), sys.stderr)
        runtime.subscribe(log_trouble if self.quiet or self.as_json else log_progress)
        if sys.stdin and sys.stdin.isatty():
            runtime.ask = ask_on_terminal
        with own_stdout() as stdout:
            running.run(runtime, lambda: self._answer(work, stdout))

    async def _answer(self, work: Callable[[], Awaitable[Reply]], stdout: TextIO) -> None:
        if self.as_json:
            self.runtime.subscribe(_event_printer(stdout))
        try:
            async with asyncio.timeout(self.timeout):
                reply = await work()
        except PersonNeededError as error:
            waiting = self.runtime.approvals(self.session.id) if self.runtime.journal.path else []
            raise PersonNeededError(
                "\n".join((str(error), *(_how_to_answer(each, self.runtime) for each in waiting)))
            ) from None
        except TimeoutError:
            raise LimitError(f"the run timed out after {self.timeout:g}s (`--timeout`)") from None
        if not self.as_json:
            print(printable(reply.text) if stdout.isatty() else reply.text, file=stdout, flush=True)


def _how_to_answer(approval: Approval, runtime: Runtime) -> str:
    home = runtime.snapshot.layout.home
    # Ids are counted in each journal, so without the folder the command could answer another question.
    which = f"{approval.id}" + (
        f" --env {shlex.quote(short_path(home))}" if home and short_path(home) != HOME_NAME else ""
    )
    yes = f"cuecard approve {which}{'' if approval.question.choices else ' -m ANSWER'}"
    return f"{one_line(approval.question.text, 60)} The run waits for `{yes}` or `cuecard deny {which}`."


def _event_printer(stdout: TextIO) -> Listener:
    def write(event: Event) -> None:
        try:
            print(event.to_json(), file=stdout, flush=True)
        except BrokenPipeError:  # The reader has gone, so no one wants the answer.
            signal.raise_signal(signal.SIGHUP)

    return write


@contextmanager
def own_stdout() -> Iterator[TextIO]:
    """The real stdout. From here on, whatever tools and their subprocesses print goes to stderr."""
    sys.stdout.flush()
    with open(os.dup(1), "w", encoding=sys.stdout.encoding, errors="backslashreplace") as stdout:
        os.dup2(2, 1)
        yield stdout
