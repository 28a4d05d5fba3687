"""What becomes of each typed line: a turn, a steer, a command, or a place in the queue."""

import asyncio
import os
from collections import deque
from collections.abc import Coroutine
from dataclasses import dataclass, replace
from typing import Any

from cuecard.app import Runtime, Session
from cuecard.app.attachments import with_files
from cuecard.chat.commands import COMMANDS, command_in, find_command
from cuecard.chat.mentions import addressee, files_in
from cuecard.chat.notices import ReloadNotices, failure
from cuecard.chat.screen import Screen
from cuecard.chat.status import Status
from cuecard.concurrency import cancelled
from cuecard.diagnostics import listed
from cuecard.errors import CuecardError
from cuecard.events import Event, Reloaded, TurnSteered
from cuecard.messages import Message, well_formed


@dataclass(frozen=True)
class Draft:
    """A message as it was written. Its files are read when it is sent."""

    text: str
    files: tuple[str, ...] = ()
    # Made elsewhere, such as by an MCP server, and sent in place of `text`.
    ready: Message | None = None


class Chat:
    def __init__(self, runtime: Runtime, session: Session, screen: Screen, attachments: list[str]) -> None:
        self.runtime, self.session, self.screen = runtime, session, screen
        self.status = Status(runtime, session)
        # What the person said in the last turn, and the last answer that they got to it.
        self.said: list[Draft] = []
        self.answer: str | None = None
        # Sent before the next message.
        self.pending: list[Draft] = []
        self._attachments = self.readable(tuple(attachments))
        self._reloads = ReloadNotices(runtime)
        # Lines for the running turn, in step with the session's inbox; and lines that wait for it to end.
        self._steering: deque[tuple[str, Draft]] = deque()
        self._waiting: deque[str] = deque()
        self._in_turn = False
        self._worker: asyncio.Task[object] | None = None
        self._tasks: set[asyncio.Task[object]] = set()
        runtime.subscribe(self._on_event)

    @property
    def busy(self) -> bool:
        return bool(self._tasks)

    @property
    def queued(self) -> list[str]:
        return [*(line for line, _ in self._steering), *self._waiting]

    def submit(self, line: str) -> None:
        if not line.strip():
            return
        name, _ = command_in(line)
        at_once = line.startswith("!") or (name in COMMANDS and COMMANDS[name].anytime)
        if self._in_turn and at_once:
            self._spawn(self._handle(line))
        elif not (self._in_turn and not self._waiting and not name and self._steer(line)):
            self._waiting.append(line)
            if not self._worker or self._worker.done():
                self._worker = self._spawn(self._work())

    def interrupt(self) -> None:
        """Cancels whatever runs, and hands back what was queued behind it."""
        unsent = self._take_queued()
        for task in self._tasks:
            if not task.cancelling():
                task.cancel()
        if unsent:
            self.screen.give_back("\n".join(unsent))

    async def stop(self) -> None:
        self.interrupt()
        for task in list(self._tasks):
            await cancelled(task)

    def draft(self, text: str) -> Draft:
        """The text with the files that it mentions. Raises CardError if one of them cannot be sent."""
        files, missing = files_in(text, self.runtime.snapshot.layout.workspace)
        if missing:
            self.screen.show([(f"not attached, as there is no such file: {listed(missing)}", "warning")])
        return Draft(well_formed(text.strip()), self.readable(files))

    async def send(self, *drafts: Draft) -> None:
        """One turn. If it fails, that is shown and not raised."""
        first = replace(drafts[0], files=(*self._attachments, *drafts[0].files))
        self.said, self.answer = [*self.pending, first, *drafts[1:]], None
        self.pending, self._attachments = [], ()
        messages = [self._message(draft) for draft in self.said]
        self._show_files(*self.said)
        self._in_turn = True
        try:
            self.answer = (await self.session.send(messages)).text
        except Exception as error:
            self.screen.show([*failure(error), ("\n/retry sends the message again", "quiet")])
            if unsent := self._take_queued():
                self.screen.give_back("\n".join(unsent))
        else:
            self._waiting.extend(self._take_queued())
        finally:
            self._in_turn = False

    def _steer(self, line: str) -> bool:
        """False if the line is more than a message, or has a fault that is told when its turn comes."""
        try:
            if addressee(line, self.runtime.snapshot)[0]:
                return False
            draft = self.draft(line)
            self.session.steer(draft.text, attachments=draft.files)
        except CuecardError:
            return False
        self._steering.append((line, draft))
        return True

    def _take_queued(self) -> list[str]:
        lines = self.queued
        for queue in (self._steering, self._waiting, self.session.inbox):
            queue.clear()
        return lines

    def _spawn(self, work: Coroutine[Any, Any, object]) -> asyncio.Task[object]:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._done)
        return task

    def _done(self, task: asyncio.Task[object]) -> None:
        self._tasks.discard(task)
        if task is self._worker and self._waiting:  # Typed while a cancelled turn was ending.
            self._worker = self._spawn(self._work())
        self.screen.refresh()

    async def _work(self) -> None:
        while self._waiting:
            if not await self._handle(self._waiting.popleft()) and (unsent := self._take_queued()):
                # They may have been meant for an agent that could not be switched to.
                self.screen.give_back("\n".join(unsent))

    async def _handle(self, line: str) -> bool:
        self.screen.echo(line)
        try:
            if self.runtime.watch:
                await self.runtime.live.catch_up()
            await self._dispatch(line)
        except Exception as error:
            self.screen.show(failure(error))
            if len(line.split()) > 1:
                self.screen.give_back(line)
            return False
        return True

    async def _dispatch(self, line: str) -> None:
        name, argument = command_in(line)
        if name:
            await find_command(name, self.runtime).run(self, argument)
        elif line.startswith("!"):
            if status := await self.screen.run_program([os.environ.get("SHELL") or "/bin/sh", "-c", line[1:]]):
                self.screen.show([("interrupted" if status < 0 else f"exit status {status}", "quiet")])
        else:
            agent, text = addressee(line, self.runtime.snapshot)
            draft = self.draft(text)
            if agent:
                self.session.switch(agent)
                self.screen.show([("talking to ", "quiet"), (self.session.agent, "place")])
            if draft.text:
                await self.send(draft)

    def _message(self, draft: Draft) -> Message:
        message = draft.ready or Message("user", draft.text)
        return with_files(message, draft.files, self.runtime.snapshot.layout.workspace)

    def readable(self, files: tuple[str, ...]) -> tuple[str, ...]:
        self._message(Draft("", files))
        return files

    def _show_files(self, *drafts: Draft) -> None:
        if files := [file for draft in drafts for file in draft.files]:
            self.screen.show([(f"attached {', '.join(files)}", "quiet")])

    def _on_event(self, event: Event) -> None:
        self.status.note(event)
        if isinstance(event, Reloaded):
            self.screen.show(self._reloads.tell(event))
        elif isinstance(event, TurnSteered) and self._steering:
            line, draft = self._steering.popleft()
            self.said.append(draft)
            self.screen.echo(line)
            self._show_files(draft)
        else:
            self.screen.show_event(event)
