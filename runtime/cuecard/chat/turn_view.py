"""A turn on the screen: what is finished goes to the scrollback, and the rest is drawn above the prompt."""

import time
from itertools import islice
from typing import TYPE_CHECKING

from cuecard import events
from cuecard.chat.canvas import Canvas
from cuecard.chat.status import is_from
from cuecard.chat.tree import Call, Line, duration, lines_of, spinner
from cuecard.engine.children import PREFIX
from cuecard.registry.snapshot import Snapshot
from cuecard.terminal.output import one_line

if TYPE_CHECKING:
    from cuecard.chat.markdown import MarkdownStream


class TurnView:
    def __init__(self, canvas: Canvas, agent: str, snapshot: Snapshot) -> None:
        self._canvas, self._agent, self._snapshot = canvas, agent, snapshot
        self._began = time.monotonic()
        # By step path.
        self._running: dict[str, Call] = {}
        self._roots: dict[str, Call] = {}
        self._answer: MarkdownStream | None = None
        self._thinking: Call | None = None
        self._said = ""

    def note(self, event: events.Event) -> None:
        match event:
            case events.ModelRetried():
                self._retried(event)
            case events.ServerFailed():
                text = f": `{event.agent}` goes on without some tools: {event.error}"
                self._canvas.show([("warning", "warning"), (text, "text")])
            case events.ToolStarted():
                self._start(event, event.tool, event.arguments)
            case events.ToolProgressed() if call := self._call_at(event.step):
                call.print(event.text)
            case events.ToolFinished():
                self._end(event.step, event.seconds, event.output, event.failed)
            case events.MemberStarted():
                self._start(event, PREFIX + event.member, None)
            case events.MemberFinished():
                self._end(event.step, event.seconds, "", event.failed)
            case events.HandedOff():
                self._canvas.show([(f"{event.agent} passes the conversation to {event.to}", "quiet")])
            case events.GuardrailTripped():
                text = f": {event.check} on the {event.stage} of {event.agent}, {event.action}"
                self._canvas.show([("guardrail", "warning"), (text, "text")])
            case events.Compacted():
                self._canvas.show([(f"{event.agent}: {event.messages:,} older messages were summarised", "quiet")])
            case events.StepEvent():
                self._own_step(event) if is_from(self._agent, event) else self._child_step(event)
            case events.TurnFinished() if event.text != self._said:  # It came from a tool or a workflow.
                self._say(event.text)
                self._finish_text()
            case events.TurnFailed():
                self._finish_text()
                if event.interrupted:
                    self._canvas.show([("cancelled", "caution")])

    def live(self, rows: int) -> list[str]:
        canvas = self._canvas
        if self._answer:
            return self._answer.unfinished()[-rows:]
        calls = [self._thinking] if self._thinking else list(self._roots.values())
        lines: list[Line] = list(islice(lines_of(calls, canvas.width, live=True), rows))
        return canvas.lines(lines or [[spinner(), (duration(time.monotonic() - self._began), "quiet")]])

    def _own_step(self, event: events.StepEvent) -> None:
        match event:
            case events.ReasoningStreamed():
                self._thinking = self._thinking or Call("thinking")
                self._thinking.stream(event.text)
            case events.TextStreamed():
                self._say(event.text)
            case events.ModelFinished():
                if not self._answer:
                    self._say(event.text)
                self._said = event.text
                self._finish_text()

    def _child_step(self, event: events.StepEvent) -> None:
        call = self._call_at(event.step)
        match event:
            case events.TextStreamed() if call:
                call.stream(event.text)
            case events.ModelFinished() if call:
                call.output.clear()

    def _retried(self, event: events.ModelRetried) -> None:
        void = ""
        if is_from(self._agent, event):
            void = "; the text above is void" if self._canvas.last_group is self._answer is not None else ""
            self._answer = self._thinking = None
        elif call := self._call_at(event.step):
            call.output.clear()
        text = f": {one_line(event.error, 300)}; trying `{event.model}` in {event.delay:.1f}s{void}"
        self._canvas.show([("retry", "warning"), (text, "text")])

    def _call_at(self, step: str) -> Call | None:
        """The innermost running call that this step is a part of."""
        while step and step not in self._running:
            step = step.rpartition("/")[0]
        return self._running.get(step)

    def _start(self, event: events.StepEvent, name: str, arguments: object) -> None:
        call = Call(name, arguments, getattr(self._snapshot.cards.get(event.agent), "max_display_instances", 20))
        if parent := self._call_at(event.step):
            parent.calls.append(call)
        else:
            self._roots[event.step] = call
        self._running[event.step] = call

    def _end(self, step: str, seconds: float, result: str, failed: bool) -> None:
        if call := self._running.pop(step, None):
            call.end(seconds, result, failed)
            if self._roots.pop(step, None):
                self._canvas.commit(self._canvas.lines(lines_of([call], self._canvas.width, live=False)), "calls")

    def _say(self, text: str) -> None:
        from cuecard.chat.markdown import MarkdownStream

        self._fold_thinking()
        if not self._answer:
            canvas = self._canvas
            answer = self._answer = MarkdownStream(lambda: canvas.width, lambda lines: canvas.commit(lines, answer))
        self._answer.add(text)

    def _fold_thinking(self) -> None:
        if self._thinking:
            taken = duration(time.monotonic() - self._thinking.began)
            self._canvas.show([(f"▸ thought for {taken} · /reasoning", "quiet")])
            self._thinking = None

    def _finish_text(self) -> None:
        self._fold_thinking()
        if self._answer:
            self._answer.finish()
            self._answer = None

    @property
    def group(self) -> object:
        """What the live lines will be a part of, once they are in the scrollback."""
        return self._answer or "calls"
