"""Events and histories, as the updates that an editor shows."""

import re
import uuid
from collections.abc import Iterator, Sequence
from typing import Any

from acp import schema as acp

from cuecard.events import (
    Event,
    MemberFinished,
    MemberStarted,
    ReasoningStreamed,
    StepEvent,
    ToolFinished,
    ToolProgressed,
    ToolStarted,
)
from cuecard.messages import Attachment, Message, Question
from cuecard.secrets import Secrets
from cuecard.serve.answer import Answer
from cuecard.terminal.output import one_line

VOID = "\n\n*(The model failed here and began again, so the text above is void.)*\n\n"
_SHOWN = 20_000
_KINDS: dict[str, Any] = {
    "execute": "execute",
    "read_text_file": "read",
    "ls": "read",
    "write_text_file": "edit",
    "edit_file": "edit",
    "grep": "search",
    "find": "search",
    "fetch": "fetch",
    "todo": "think",
}


class Transcript:
    """Of one turn. What children and workflow members say shows in their calls, and is no part of the message."""

    def __init__(self) -> None:
        self.answer = Answer(with_remarks=True)
        # Steps have the same paths in every turn, and ids must differ within a session.
        self._turn = uuid.uuid4().hex[:8]
        self._calls: dict[str, ToolStarted] = {}
        self._printed: dict[str, str] = {}

    def updates(self, events: Sequence[Event]) -> Iterator[Any]:
        for event in events:
            if piece := self.answer.piece(event):
                yield said(piece, self._id(self.answer.step))
            elif isinstance(event, StepEvent):
                yield from self._about_step(event)

    def ending(self, text: str, attachments: Sequence[Attachment]) -> Iterator[Any]:
        if (rest := self.answer.rest(text)) is None:
            yield said(VOID, self._id(self.answer.step))
        if rest != "":
            yield said(rest or text, self._id("answer" if rest in (None, text) else self.answer.step))
        for file in attachments:
            if file.media_type.startswith("image/"):
                yield acp.AgentMessageChunk(content=acp.ImageContentBlock(data=file.data, mime_type=file.media_type))

    def call_behind(self, question: Question) -> str | None:
        """None if it could be any of several, since a yes must not be shown beside another call than its own."""
        calls = [step for step, call in self._calls.items() if call.agent == question.agent]
        return self._id(calls[0]) if len(calls) == 1 else None

    @staticmethod
    def verbatim(text: str, language: str = "") -> list[Any]:
        """In a fence that the text cannot close, since editors read it as Markdown."""
        fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
        block = acp.TextContentBlock(text=f"{fence}{language}\n{text}\n{fence}")
        return [acp.ContentToolCallContent(content=block)] if text else []

    def _about_step(self, event: StepEvent) -> Iterator[Any]:
        id = self._id(event.step)
        match event:
            case ReasoningStreamed() if not self._calls:
                yield acp.AgentThoughtChunk(content=acp.TextContentBlock(text=event.text))
            case ToolStarted():
                if not self.answer.end_remark():
                    yield said(VOID, self._id(self.answer.step))
                self._calls[event.step] = event
                yield _call(id, event.tool, event.arguments)
            case MemberStarted():
                yield acp.ToolCallStart(tool_call_id=id, title=event.member, kind="think", status="in_progress")
            case ToolProgressed() if event.step in self._calls:
                self._printed[id] = (self._printed.get(id, "") + event.text)[-_SHOWN // 10 :]
                yield acp.ToolCallProgress(tool_call_id=id, content=self.verbatim(self._printed[id]))
            case ToolFinished():
                self._calls.pop(event.step, None)
                yield _result(id, event.output, event.failed)
            case MemberFinished():
                yield _result(id, "", event.failed)

    def _id(self, step: str) -> str:
        return f"{self._turn}:{step}"


def retold(history: Sequence[Message], secrets: Secrets) -> Iterator[Any]:
    for number, message in enumerate(history):
        text = secrets.mask(message.text)
        if message.role == "tool":
            yield _result(message.call_id, text, message.failed)
        elif message.role == "user":
            yield acp.UserMessageChunk(content=acp.TextContentBlock(text=text), message_id=str(number))
        elif text:
            yield said(text, str(number))
        yield from (_call(call.id, call.name, secrets.mask(call.arguments)) for call in message.calls)


def said(text: str, message: str | None = None) -> acp.AgentMessageChunk:
    return acp.AgentMessageChunk(content=acp.TextContentBlock(text=text), message_id=message)


def _call(id: str, tool: str, arguments: Any) -> acp.ToolCallStart:
    subject = next(iter(arguments.values()), "") if isinstance(arguments, dict) else ""
    title = one_line(f"{tool} {subject}" if isinstance(subject, str) else tool, 80)
    kind = _KINDS.get(tool, "other")
    return acp.ToolCallStart(tool_call_id=id, title=title, kind=kind, status="in_progress", raw_input=arguments)


def _result(id: str, output: str, failed: bool) -> acp.ToolCallProgress:
    content = Transcript.verbatim(output if len(output) <= _SHOWN else f"{output[:_SHOWN]}\n…")
    return acp.ToolCallProgress(tool_call_id=id, status="failed" if failed else "completed", content=content)
