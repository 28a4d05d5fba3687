"""The wrappers around each step of a test: one watches, one stands in for tools, one plays and records."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from cuecard.cards.cases import StandIn
from cuecard.engine.calls import arguments_of, refusal
from cuecard.engine.children import PREFIX
from cuecard.engine.context import Context, ModelStep, Perform, Step, ToolStep
from cuecard.engine.policy.recording import only_delegates
from cuecard.errors import ModelError, RunError, ToolError
from cuecard.evals.portable import Portable
from cuecard.evals.recordings import Recording
from cuecard.evals.rows import as_text
from cuecard.messages import Message, Usage
from cuecard.project.model_names import OFFLINE

# `auto` plays what is recorded and records the rest, `offline` only plays, and `live` only records.
Mode = Literal["auto", "offline", "live"]


class Halt(RunError):
    """The test cannot go on, whatever the card would make of the failure."""


class Stale(Halt):
    pass


@dataclass(frozen=True)
class Called:
    name: str
    # Every name that a case may know the tool by.
    names: Collection[str]
    arguments: Mapping[str, Any]

    @classmethod
    def of(cls, step: ToolStep) -> "Called":
        try:
            arguments = arguments_of(step.call)
        except ToolError:
            arguments = {}
        own = step.tool.name if step.tool else step.call.name
        return cls(step.call.name, {step.call.name, own, own.removeprefix(PREFIX)}, arguments)

    def has(self, wanted: Mapping[str, Any]) -> bool:
        return _within(wanted, self.arguments)

    def __str__(self) -> str:
        return f"{self.name} {as_text(self.arguments)}"


def _within(wanted: Any, actual: Any) -> bool:
    if isinstance(wanted, Mapping) and isinstance(actual, Mapping):
        return all(key in actual and _within(value, actual[key]) for key, value in wanted.items())
    # As text too: a data set's cells are all text, and YAML takes an unquoted id for a number.
    return as_text(wanted) == as_text(actual) or (
        wanted == actual and isinstance(wanted, bool) == isinstance(actual, bool)
    )


@dataclass
class Observer:
    calls: list[Called] = field(default_factory=list)
    # One for each model call.
    usages: list[Usage] = field(default_factory=list)
    # The first that was asked.
    model: str = ""
    halt: Halt | None = None

    async def __call__(self, step: Step, context: Context, proceed: Perform) -> Message:
        if self.halt:  # A parent has taken it for a child's failure, and would go on.
            raise self.halt
        if isinstance(step, ToolStep):
            self.calls.append(Called.of(step))
        if isinstance(step, ModelStep):
            self.model = self.model or step.request.endpoint.name
        try:
            result = await proceed(step, context)
        except Halt as halt:
            self.halt = self.halt or halt
            raise
        if isinstance(step, ModelStep):
            self.usages.append(result.usage or Usage())
        return result


@dataclass
class StandIns:
    """A tool that has stand-ins never runs. Those that fit a call are used in turn, and the last one is repeated."""

    by_tool: Mapping[str, Sequence[StandIn]]
    used: set[int] = field(default_factory=set)

    async def __call__(self, step: Step, context: Context, proceed: Perform) -> Message:
        if not isinstance(step, ToolStep) or not step.tool:
            return await proceed(step, context)
        called = Called.of(step)
        if not (names := [name for name in self.by_tool if name in called.names]):
            return await proceed(step, context)
        fitting = [each for name in names for each in self.by_tool[name] if called.has(each.arguments)]
        if not fitting:
            raise Halt(f"no stand-in fits the call {called}")
        # One that names arguments goes before one for any call.
        fitting = [each for each in fitting if each.arguments] or fitting
        chosen = next((each for each in fitting if id(each) not in self.used), fitting[-1])
        self.used.add(id(chosen))
        return (
            refusal(step.call, chosen.error) if chosen.error else Message("tool", chosen.result, call_id=step.call.id)
        )


@dataclass
class Player:
    recording: Recording
    mode: Mode
    opening: Sequence[Message]
    keys: set[str] = field(default_factory=set)
    played: int = 0
    # Of the steps that were really taken.
    taken: int = 0
    spent: Usage = field(default_factory=Usage)

    async def __call__(self, step: Step, context: Context, proceed: Perform) -> Message:
        if not isinstance(step, ModelStep | ToolStep) or _does_nothing_itself(step):
            return await proceed(step, context)
        portable = Portable(context.turn.snapshot)
        self.keys.add(key := portable.key(step, context, self.opening))
        async with self.recording.locks[key]:
            if found := self._playable(key):
                self.played += 1
                if _is_model_error(found):
                    raise ModelError(found.text)
                return replace(portable.restored(found), call_id=step.call.id if isinstance(step, ToolStep) else "")
            if self.mode == "offline":
                raise Stale(self._missing(step, context))
            try:
                result = await proceed(step, context)
            except ModelError as error:
                # A card can get past one, as when a model takes no `response_format`; offline it must do so again.
                if not self.recording.get(key):
                    failure = Message("assistant", str(error), failed=True)
                    self.recording.put(key, context.path, portable.stored(failure))
                raise
            self.recording.put(key, context.path, portable.stored(result))
        self.taken, self.spent = self.taken + 1, self.spent + (result.usage or Usage())
        return result

    def _playable(self, key: str) -> Message | None:
        found = self.recording.get(key)
        if not found or self.mode == "offline":
            return found
        usable = self.mode == "auto" or key in self.recording.fresh
        return found if usable and not _is_model_error(found) else None

    def _missing(self, step: ModelStep | ToolStep, context: Context) -> str:
        what = f"to `{step.request.endpoint.name}`" if isinstance(step, ModelStep) else f"of `{step.call.name}`"
        state = "is stale" if self.recording.path.exists() else "does not exist"
        return (
            f"{self.recording.path.name} {state}: the call {what} at `{context.path}` is not recorded as it is now; "
            "run `cuecard test` without `--offline`, and commit that file"
        )


def _is_model_error(result: Message) -> bool:
    return result.role == "assistant" and result.failed


def _does_nothing_itself(step: ModelStep | ToolStep) -> bool:
    if isinstance(step, ModelStep):
        return step.request.endpoint.provider == OFFLINE
    return not step.tool or only_delegates(step)
