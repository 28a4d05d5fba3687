"""Facts about a run. Everything that a front end shows comes from these."""

import json
from collections.abc import Callable
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from cuecard.diagnostics import Diagnostic
from cuecard.messages import Usage


class Event(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)

    type: str

    def to_json(self) -> str:
        return json.dumps(self.model_dump(mode="json"))


Listener = Callable[[Event], None]


class StepEvent(Event):
    agent: str
    # A path such as `boss/2/agent__kid:0/1`. Parallel calls finish in any order,
    # so a counter could not tell which call an event belongs to.
    step: str


class TurnStarted(Event):
    type: Literal["turn_started"] = "turn_started"
    agent: str
    session: str
    snapshot: str
    text: str


class TurnFinished(Event):
    type: Literal["turn_finished"] = "turn_finished"
    agent: str
    text: str
    usage: Usage
    usage_by_agent: dict[str, Usage]


class TurnFailed(Event):
    type: Literal["turn_failed"] = "turn_failed"
    agent: str
    error: str
    interrupted: bool = False
    # It needs a person, and can be resumed.
    waiting: bool = False


class TurnSteered(StepEvent):
    """A message that was sent during the turn reached the model."""

    type: Literal["turn_steered"] = "turn_steered"
    text: str


class ModelStarted(StepEvent):
    type: Literal["model_started"] = "model_started"
    model: str


class TextStreamed(StepEvent):
    type: Literal["text_streamed"] = "text_streamed"
    text: str


class ReasoningStreamed(StepEvent):
    type: Literal["reasoning_streamed"] = "reasoning_streamed"
    text: str


class ModelRetried(StepEvent):
    """A model call failed and is tried again. What the step has streamed so far is void."""

    type: Literal["model_retried"] = "model_retried"
    error: str
    model: str
    delay: float


class ModelFinished(StepEvent):
    type: Literal["model_finished"] = "model_finished"
    model: str
    text: str
    usage: Usage
    seconds: float


class ToolStarted(StepEvent):
    type: Literal["tool_started"] = "tool_started"
    tool: str
    arguments: Any


class ToolProgressed(StepEvent):
    """A running tool printed something, or said how far it has come."""

    type: Literal["tool_progressed"] = "tool_progressed"
    text: str


class ToolFinished(StepEvent):
    """A tool call ended, well or badly."""

    type: Literal["tool_finished"] = "tool_finished"
    tool: str
    output: str
    failed: bool
    seconds: float


class MemberStarted(StepEvent):
    """A workflow began to run one of its cards. That card's steps lie under this one."""

    type: Literal["member_started"] = "member_started"
    member: str


class MemberFinished(StepEvent):
    type: Literal["member_finished"] = "member_finished"
    member: str
    failed: bool
    seconds: float


class HandedOff(StepEvent):
    type: Literal["handed_off"] = "handed_off"
    to: str


class GuardrailTripped(StepEvent):
    type: Literal["guardrail_tripped"] = "guardrail_tripped"
    stage: str
    check: str
    action: str


class Compacted(StepEvent):
    """A summary took the place of the older messages."""

    type: Literal["compacted"] = "compacted"
    messages: int
    characters_before: int
    characters_after: int


class ServerFailed(StepEvent):
    """An MCP server could not be reached, and the agent goes on without its tools."""

    type: Literal["server_failed"] = "server_failed"
    server: str
    error: str


class Reloaded(Event):
    """The files were read again."""

    type: Literal["reloaded"] = "reloaded"
    snapshot: str
    # What went live, one item a card: `triage: instruction, +tool search`.
    changes: tuple[str, ...] = ()
    # The files whose latest version is not live. `diagnostics` says why.
    held_back: tuple[str, ...] = ()
    diagnostics: tuple[Diagnostic, ...] = ()
