"""Runs a recorded session against today's cards. Only what has changed calls a model."""

import difflib
from collections import defaultdict
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from cuecard.app.resuming import compiler_for
from cuecard.diagnostics import Diagnostic, did_you_mean
from cuecard.engine.calls import refusal
from cuecard.engine.context import Context, ModelStep, Perform, Step, ToolStep
from cuecard.engine.policy.recording import only_delegates, request_digest, undated
from cuecard.errors import CardError, RunError
from cuecard.journal.history import SavedTurn, messages_at, read_session, read_turns
from cuecard.journal.steps import Past, SavedStep, read_pasts
from cuecard.messages import Message, Usage
from cuecard.registry.changes import renames

if TYPE_CHECKING:
    from cuecard.app.runtime import Runtime


@dataclass
class Replay:
    # The new session.
    session: str = ""
    # The turn, from 1, and the path of the first step that differs, with how it does.
    parted_at: tuple[int, str] | None = None
    difference: str = ""
    # For each turn, what it gave then and now: the answer, or the error.
    answers: list[tuple[str, str]] = field(default_factory=list)
    failed: bool = False
    calls_reused: int = 0
    calls_made: int = 0
    tools_withheld: int = 0
    saved: Usage = field(default_factory=Usage)
    spent: Usage = field(default_factory=Usage)


async def replay(
    runtime: "Runtime", recorded: str, *, start: str | None, model: str | None, live_tools: bool
) -> Replay:
    journal, report = runtime.journal, Replay()
    turns, pasts = read_turns(journal, recorded), read_pasts(journal, recorded)
    if not turns:
        raise CardError(Diagnostic("unknown-session", "the session has no turns", None, "replay another"))
    fresh_from = _entry_of(start, turns, pasts) if start else 0 if model else None
    edits = journal.records(recorded, ["edited"])
    renamed = _renames_since(turns, runtime)
    first = runtime.session(renamed.get(turns[0].started.agent, turns[0].started.agent))
    session = first.branch(recorded, turns[0].id, read_session(journal, recorded, 0).memory, label="replay")
    report.session = session.id
    for number, turn in enumerate(turns, 1):
        data, past = turn.started.data, pasts[turn.started.turn]
        if any(
            record.data.get("took_back")
            for id, record in edits.items()
            if number > 1 and turns[number - 2].id < id < turn.id
        ):
            session.take_back()
        # Only where the person switched. Who speaks after a handoff is for today's cards to say.
        if number > 1 and (agent := turn.started.agent) != turns[number - 2].last.data.get("speaker"):
            session.switch(renamed.get(agent, agent))
        session.model = data.get("model")
        session.wrappers = (_Replaying(past, number, report, fresh_from, model, live_tools),)
        session.steering = past
        then = turn.last.data.get("error") or "".join(
            each.text for each in messages_at(journal, turn.last.data.get("answer", []))
        )
        try:
            said = messages_at(journal, data["input"])
            reply = await (session.send(said, output=data.get("output")) if said else session.compact())
            report.answers.append((then, reply.text))
        except RunError as error:
            report.answers.append((then, str(error)))
            report.failed = report.failed or turn.status == "done"
    return report


def _renames_since(turns: list[SavedTurn], runtime: "Runtime") -> dict[str, str]:
    live, found = runtime.live.compiler, dict[str, str]()
    for turn in turns:
        if turn.started.agent not in (*live.snapshot.entries, *found):
            found |= renames(compiler_for(turn, runtime.journal, live).snapshot, live.snapshot)
    return found


def _entry_of(wanted: str, turns: list[SavedTurn], pasts: dict[str, Past]) -> int:
    """A step is named by its path, in the last turn that has it, or as `TURN:path`."""
    steps = {}
    for number, turn in enumerate(turns, 1):
        for path, step in pasts[turn.started.turn].steps.items():
            steps[path] = steps[f"{number}:{path}"] = step.id
    if wanted not in steps:
        help = did_you_mean(wanted, steps, "`cuecard sessions show` lists the steps")
        raise CardError(Diagnostic("unknown-step", f"the session has no step `{wanted}`", None, help))
    return steps[wanted]


class _Replaying:
    def __init__(
        self, past: Past, turn: int, report: Replay, fresh_from: int | None, model: str | None, live_tools: bool
    ) -> None:
        self._past, self._turn, self._report = past, turn, report
        self._fresh_from, self._model, self._live_tools = fresh_from, model, live_tools
        self._unused: dict[str, dict[str, SavedStep]] = defaultdict(dict)
        for step in past.steps.values():
            if step.finished and (step.kind != "model" or fresh_from is None or step.id < fresh_from):
                self._unused[step.started.request][step.path] = step

    async def __call__(self, step: Step, context: Context, proceed: Perform) -> Message:
        if only_delegates(step):
            return await proceed(step, context)
        # Of equal requests, as in a vote, each gets a result of its own, and by choice the one from its own place.
        equal = self._unused[request_digest(step)]
        saved = equal.pop(context.path if context.path in equal else next(iter(equal), ""), None)
        if isinstance(step, ModelStep):
            return await self._model_step(step, saved, context, proceed)
        if not isinstance(step, ToolStep):
            return self._past.result(saved) if saved else await proceed(step, context)
        if saved and not self._live_tools:
            return replace(self._past.result(saved), call_id=step.call.id)
        if self._live_tools or not step.tool or step.tool.effect == "reads":
            return await proceed(step, context)
        self._report.tools_withheld += 1
        return refusal(step.call, "This is a replay, and the call is not in the recording, so it was not run.")

    async def _model_step(
        self, step: ModelStep, saved: SavedStep | None, context: Context, proceed: Perform
    ) -> Message:
        report = self._report
        if saved:
            reply = self._past.result(saved)
            report.calls_reused, report.saved = report.calls_reused + 1, report.saved + (reply.usage or Usage())
            return replace(reply, reused=True)
        if self._model:
            step = replace(
                step, request=replace(step.request, endpoint=context.turn.models.resolve(self._model)), fallbacks=()
            )
        if not report.parted_at:
            report.parted_at, report.difference = (self._turn, context.path), self._difference(step, context)
        reply = await proceed(step, context)
        report.calls_made, report.spent = report.calls_made + 1, report.spent + (reply.usage or Usage())
        return reply

    def _difference(self, step: ModelStep, context: Context) -> str:
        saved, journal, request = self._past.steps.get(context.path), self._past.journal, step.request
        if not saved or saved.kind != "model":
            return "the recording has no such step"
        then, mask = saved.started.data, context.turn.snapshot.secrets.mask
        if saved.started.request == request_digest(step):
            return "it was asked for" if saved.finished else "it did not finish in the recording"
        pairs = {
            "instruction": (journal.data(then["instructions"], reveal=True), undated(request.instructions)),
            "message": (messages_at(journal, then["last"])[0].text, request.messages[-1].text),
            "model": (then["model"], request.endpoint.name),
        }
        found = "\n".join(filter(None, (diff(what, mask(old), mask(new)) for what, (old, new) in pairs.items())))
        return found or "its tools, its parameters or an earlier message differ"


def diff(what: str, old: str, new: str) -> str:
    lines = difflib.unified_diff(old.splitlines(), new.splitlines(), f"{what}, then", f"{what}, now", lineterm="", n=2)
    return "\n".join(lines)
