"""What the journal holds."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

Kind = Literal[
    "turn_started",
    "turn_resumed",
    "turn_paused",
    "turn_finished",
    "turn_failed",
    # The histories changed between turns.
    "edited",
    "named",
    "steered",
    "noted",
    "step_started",
    # Every guard has let a tool call through, and from here on it may have had its effect.
    "step_began",
    "step_finished",
    "step_failed",
    "guardrail_tripped",
    # The verdict on the session of a card test.
    "tested",
]
Status = Literal["new", "running", "crashed", "waiting", "done", "failed"]

STATUS_AFTER: Mapping[str, Status] = {
    "turn_started": "running",
    "turn_resumed": "running",
    "turn_paused": "waiting",
    "turn_finished": "done",
    "turn_failed": "failed",
}


@dataclass(frozen=True)
class Record:
    # The entry before this one in its conversation. For the first of a fork, it is in another session.
    parent: int | None
    session: str
    turn: str
    kind: Kind
    agent: str
    step: str
    snapshot: str
    # A hash of what the step was asked to do.
    request: str = ""
    at: float = field(default_factory=time.time)
    # Small facts, and the hashes of the blobs that hold the large ones.
    data: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class SessionRow:
    """A summary that is kept up as records are added, so that a list need not read them."""

    id: str
    name: str
    title: str
    agent: str
    # Set for sessions that a program made, such as `test`.
    label: str
    forked_from: str | None
    status: Status
    turns: int
    tokens: int
    cost: float | None
    updated: float
