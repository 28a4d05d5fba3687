"""Tool calls and the agents below them, as a tree that grows with a turn's events."""

import json
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from cuecard.engine.children import PREFIX
from cuecard.terminal.output import one_line

Line = list[tuple[str, str]]
_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_LONGEST = 300
# Under a call that still runs, this many of its finished calls stay in view.
_RECENT = 3


def spinner() -> tuple[str, str]:
    return f"{_SPINNER[int(time.monotonic() * 10) % len(_SPINNER)]} ", "accent"


def duration(seconds: float) -> str:
    return f"{seconds:.1f}s" if seconds < 60 else f"{int(seconds // 60)}m {int(seconds % 60):02}s"


@dataclass
class Call:
    name: str
    arguments: Any = None
    # The `max_display_instances` of the agent that made it.
    most_shown: int = 20
    began: float = field(default_factory=time.monotonic)
    # None while it runs.
    seconds: float | None = None
    failed: bool = False
    result: str = ""
    calls: list["Call"] = field(default_factory=list)
    # The latest lines from a running tool, or from a child's model.
    output: deque[str] = field(default_factory=lambda: deque(maxlen=3))

    def __post_init__(self) -> None:
        self.arguments = one_line(_in_words(self.arguments), _LONGEST)

    def print(self, text: str) -> None:
        self.output.extend(line[:_LONGEST] for line in text.splitlines() if line.strip())

    def stream(self, text: str) -> None:
        line = (self.output.pop() if self.output else "") + text
        self.output.append(line.lstrip().rsplit("\n", 1)[-1][-_LONGEST:] if line.strip() else "")

    def end(self, seconds: float, result: str, failed: bool) -> None:
        self.seconds, self.result, self.failed = seconds, one_line(result, 2 * _LONGEST), failed
        self.output.clear()


def lines_of(calls: list[Call], width: int, indent: str | None = None, *, live: bool) -> Iterator[Line]:
    shown = _shown(calls, live)
    hidden = len(calls) - len(shown)
    for number, call in enumerate(shown, 1):
        last = number == len(shown) and not hidden
        branch = "" if indent is None else indent + ("└ " if last else "├ ")
        below = "  " if indent is None else indent + ("    " if last else "│   ")
        yield _headline(call, branch, width)
        yield from lines_of(call.calls, width, below, live=live)
        yield from ([(below + line, "quiet")] for line in call.output if line)
        room = max(width - len(below), 10)
        if call.failed:
            pieces = (call.result[start : start + room] for start in range(0, len(call.result), room))
            yield from ([(below, "quiet"), (piece, "bad")] for piece in pieces)
        elif call.result and indent is None:
            yield [(below + call.result, "quiet")]
    if hidden:
        yield [(f"{'' if indent is None else indent + '└ '}… and {hidden:,} more", "quiet")]


def _shown(calls: list[Call], live: bool) -> list[Call]:
    """In their order. Running calls have the first claim, then failed ones."""
    if not calls:
        return []
    running = [call for call in calls if call.seconds is None]
    ended = sorted((call for call in reversed(calls) if call.seconds is not None), key=lambda call: not call.failed)
    chosen = set(map(id, [*running, *(ended[:_RECENT] if live else ended)][: calls[0].most_shown]))
    return [call for call in calls if id(call) in chosen]


def _headline(call: Call, branch: str, width: int) -> Line:
    mark = spinner() if call.seconds is None else ("✗ ", "bad") if call.failed else ("✓ ", "good")
    taken = duration(time.monotonic() - call.began if call.seconds is None else call.seconds)
    name = f"@{call.name.removeprefix(PREFIX)}" if call.name.startswith(PREFIX) else call.name
    room = width - len(f"{branch}. {name} {taken}  ")
    arguments = f" {one_line(call.arguments, room)}" if call.arguments and room > 5 else ""
    return [(branch, "quiet"), mark, (name, "place"), (arguments, "text"), (f" {taken}", "quiet")]


def _in_words(arguments: Any) -> str:
    if not isinstance(arguments, dict):
        return "" if arguments is None else str(arguments)
    if len(arguments) == 1 and isinstance(only := next(iter(arguments.values())), str):
        return only
    return " ".join(f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in arguments.items())
