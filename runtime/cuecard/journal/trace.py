"""What happened in a session, step by step, for a person to read."""

from dataclasses import dataclass

from cuecard.journal.history import read_messages, read_turns
from cuecard.journal.records import Status
from cuecard.journal.steps import SavedStep, read_pasts
from cuecard.journal.store import Journal
from cuecard.messages import Message, Usage


@dataclass(frozen=True)
class TraceStep:
    path: str
    # How many steps it lies within.
    depth: int
    agent: str
    kind: str
    # The model, the tool, or the question.
    name: str
    arguments: str
    output: str
    failed: bool
    # None if it never ended.
    seconds: float | None
    usage: Usage | None


@dataclass(frozen=True)
class TraceTurn:
    agent: str
    snapshot: str
    at: float
    seconds: float
    status: Status
    input: str
    # The answer, or the error.
    output: str
    steps: list[TraceStep]

    @property
    def usage(self) -> Usage:
        return sum((step.usage for step in self.steps if step.usage), Usage())


def read_trace(journal: Journal, session: str) -> list[TraceTurn]:
    turns, pasts = read_turns(journal, session), read_pasts(journal, session)
    said = [each for turn in turns for each in (*turn.started.data["input"], *turn.last.data.get("answer", ()))]
    results = (
        step.ended.data["result"]
        for past in pasts.values()
        for step in past.steps.values()
        if step.finished and step.ended
    )
    messages = read_messages(journal, (*said, *results))
    trace = []
    for turn in turns:
        start, last = turn.started, turn.last
        steps = pasts[start.turn].steps
        calls = {
            call.id: call.arguments
            for step in steps.values()
            if (reply := _result(step, messages))
            for call in reply.calls
        }
        lines = [_traced(journal, step, above, messages, calls) for step, above in nested(steps)]
        output = last.data.get("error") or "".join(messages[each].text for each in last.data.get("answer", ()))
        text = "\n\n".join(messages[each].text for each in start.data["input"])
        trace.append(
            TraceTurn(start.agent, start.snapshot, start.at, last.at - start.at, turn.status, text, output, lines)
        )
    return trace


def nested(steps: dict[str, SavedStep]) -> list[tuple[SavedStep, int]]:
    """Each step straight after the tool call that it lies within, with the number of those."""

    def within(step: SavedStep) -> list[int]:
        prefixes = (step.path[:index] for index, char in enumerate(step.path) if char == "/")
        return [steps[each].id for each in prefixes if each in steps and steps[each].kind == "tool"]

    placed = sorted(((within(step), step) for step in steps.values()), key=lambda pair: [*pair[0], pair[1].id])
    return [(step, len(above)) for above, step in placed]


def _result(step: SavedStep, messages: dict[str, Message]) -> Message | None:
    return messages[step.ended.data["result"]] if step.finished and step.ended else None


def _traced(
    journal: Journal, step: SavedStep, depth: int, messages: dict[str, Message], calls: dict[str, str]
) -> TraceStep:
    result, data = _result(step, messages), step.started.data
    name = journal.data(data["question"]).get("text", "") if step.kind == "question" else data[step.kind]
    return TraceStep(
        step.path,
        depth,
        step.started.agent,
        step.kind,
        result.model if result and result.model else name,
        calls.get(data.get("call", ""), ""),
        result.text if result else step.ended.data["error"] if step.ended else "",
        result.failed if result else bool(step.ended and not step.ended.data.get("waiting")),
        step.ended.at - step.started.at if step.ended and not step.ended.data.get("waiting") else None,
        result.usage if result and not result.reused else None,
    )
