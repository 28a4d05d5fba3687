"""The journal's sessions, a page at a time. What a step said is read only when it is opened."""

from pathlib import Path
from typing import Any

from cuecard.app.replay import diff
from cuecard.diagnostics import short_path
from cuecard.journal.history import SavedTurn, messages_at, read_messages, read_turns
from cuecard.journal.records import SessionRow
from cuecard.journal.steps import SavedStep, read_past, read_pasts
from cuecard.journal.store import Journal
from cuecard.journal.trace import nested
from cuecard.messages import Message
from cuecard.serve.service import Refusal

RUNS_A_PAGE = 50
STEPS_A_PAGE = 200
_PREVIEW = 120


def listing(journal: Journal, words: str, offset: int, **columns: str | None) -> dict[str, Any]:
    if words := words.replace("\0", " ").strip():
        found = journal.search(words, offset + RUNS_A_PAGE + 1, **columns)[offset:]
    else:
        found = [(row, "") for row in journal.sessions(RUNS_A_PAGE + 1, offset, **columns)]
    rows = [vars(row) | {"excerpt": excerpt} for row, excerpt in found]
    return {"runs": rows[:RUNS_A_PAGE], **_paging(offset, RUNS_A_PAGE, offset + len(rows))}


def waterfall(journal: Journal, session: str, offset: int) -> dict[str, Any]:
    """The turns that have a step on this page. One without steps takes a step's place."""
    row, pasts = _row(journal, session), read_pasts(journal, session)
    marks = journal.records(session, ("guardrail_tripped", "tested")).values()
    turns, passed = [], 0
    for number, turn in enumerate(read_turns(journal, session), 1):
        steps = pasts[turn.started.turn].steps
        first, passed = passed, passed + max(len(steps), 1)
        if passed > offset and first < offset + STEPS_A_PAGE:
            shown = nested(steps)[max(offset - first, 0) : offset + STEPS_A_PAGE - first]
            results = read_messages(journal, (each for step, _ in shown for each in _result_of(step)))
            lines = [_line(step, depth, turn, results) for step, depth in shown]
            tripped = [{"agent": each.agent, **each.data} for each in marks if each.turn == turn.started.turn]
            turns.append(_turn(journal, turn) | {"number": number, "steps": lines, "guardrails": tripped})
    test = next((each.data for each in marks if each.kind == "tested"), None)
    return vars(row) | {"turns": turns, "test": test, **_paging(offset, STEPS_A_PAGE, passed)}


def step_details(journal: Journal, session: str, turn: int, path: str) -> dict[str, Any]:
    turns = read_turns(journal, session)
    steps = read_past(journal, turns[turn - 1]).steps if 1 <= turn <= len(turns) else {}
    if not (step := steps.get(path)):
        raise Refusal(404, "unknown_step", "the run has no such step")
    data = step.started.data
    found = {"output": messages_at(journal, _result_of(step)), "error": step.ended and step.ended.data.get("error")}
    if step.kind == "model":
        return found | {"prompt": journal.data(data["instructions"]), "input": messages_at(journal, data["last"])}
    if step.kind == "question":
        question = journal.data(data["question"])
        return found | {"input": [Message("user", question.get(each, "")) for each in ("text", "detail")]}
    # Ids of calls repeat between agents, so the call is looked for in the step just above this one.
    asker = steps.get(path.rpartition("/")[0])
    replies = messages_at(journal, _result_of(asker)) if asker else []
    calls = (call for reply in replies for call in reply.calls if call.id == data["call"])
    return found | {"input": [Message("user", call.arguments) for call in calls]}


def card_diff(journal: Journal, one: str, other: str) -> list[dict[str, str]] | None:
    """Of the files behind each one's last turn. None if either has no copy of its cards."""
    sides = []
    for session in (one, other):
        turns = read_turns(journal, _row(journal, session).id)
        if not turns or "sources" not in turns[-1].started.data:
            return None
        sides.append(journal.data(turns[-1].started.data["sources"])["files"])
    changes = (
        (path, diff("", *(journal.data(side[path]) if path in side else "" for side in sides)))
        for path in sorted({*sides[0], *sides[1]})
    )
    return [{"file": short_path(Path(path)), "diff": text.split("\n", 2)[2]} for path, text in changes if text]


def _row(journal: Journal, session: str) -> SessionRow:
    if not (row := journal.session(session)):
        raise Refusal(404, "unknown_session", "there is no such run")
    return row


def _paging(offset: int, size: int, known: int) -> dict[str, int | None]:
    return {
        "previous": max(offset - size, 0) if offset else None,
        "next": offset + size if known > offset + size else None,
    }


def _turn(journal: Journal, turn: SavedTurn) -> dict[str, Any]:
    start, last = turn.started, turn.last
    return {
        "agent": start.agent,
        "version": start.snapshot,
        "status": turn.status,
        "seconds": last.at - start.at,
        "input": messages_at(journal, start.data["input"]),
        "output": messages_at(journal, last.data.get("answer", [])),
        "error": last.data.get("error"),
    }


def _result_of(step: SavedStep) -> list[str]:
    return [step.ended.data["result"]] if step.finished and step.ended else []


def _line(step: SavedStep, depth: int, turn: SavedTurn, results: dict[str, Message]) -> dict[str, Any]:
    start, result = step.started, next((results[each] for each in _result_of(step)), None)
    end = step.ended if step.ended and not step.ended.data.get("waiting") else None
    return {
        "path": step.path,
        "depth": depth,
        "agent": start.agent,
        "kind": step.kind,
        "name": "question" if step.kind == "question" else (result and result.model) or start.data[step.kind],
        "preview": result.text[:_PREVIEW] if result else "",
        "start": start.at - turn.started.at,
        "seconds": end and end.at - start.at,
        "failed": result.failed if result else bool(end),
        "usage": result and result.usage,
    }
