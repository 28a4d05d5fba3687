"""Takes up a turn that a crash, a failure or a question left unfinished."""

import json
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from cuecard.app.setup import rebased
from cuecard.app.turn import Reply
from cuecard.diagnostics import Diagnostic
from cuecard.engine.compiler import Compiler
from cuecard.errors import CardError
from cuecard.journal.history import SavedTurn, messages_at, read_turns
from cuecard.journal.recorder import Recorder
from cuecard.journal.steps import Approval, Past, read_past
from cuecard.journal.store import Journal
from cuecard.messages import Message, Usage, well_formed
from cuecard.registry.restore import restore
from cuecard.registry.snapshot import Snapshot
from cuecard.registry.sources import Origin


def compiler_for(turn: SavedTurn, journal: Journal, live: Compiler) -> Compiler:
    """For the cards that the turn began with. An imported turn has no copy of them."""
    if turn.started.snapshot == live.snapshot.digest or "sources" not in turn.started.data:
        return live
    sources = journal.data(turn.started.data["sources"], reveal=True)
    here = partial(rebased, old=Path(sources["workspace"]), new=live.snapshot.layout.workspace)
    cards = {here(path): Origin(role, here(folder)) for path, (role, folder) in sources["cards"].items()}
    texts = {here(path): journal.data(each, reveal=True) for path, each in sources["files"].items()}
    snapshot = restore(live.snapshot, cards, texts)
    return Compiler(snapshot, replace(live.models, settings=snapshot.settings), live.resources)


def reply_of(turn: SavedTurn, journal: Journal, snapshot: Snapshot) -> Reply:
    """Of a turn that is done."""
    [answer] = messages_at(journal, turn.last.data["answer"])
    usage: dict[str, Usage] = {}
    for step in read_past(journal, turn).steps.values():
        if step.ended and "usage" in step.ended.data:
            usage[step.started.agent] = usage.get(step.started.agent, Usage()) + Usage(**step.ended.data["usage"])
    value, card = None, snapshot.cards.get(turn.last.data["speaker"])
    with suppress(ValueError):  # The card may have gained its schema since.
        value = json.loads(answer.text) if turn.started.data.get("output") or (card and card.output_schema) else None
    return Reply(answer.text, sum(usage.values(), Usage()), usage, turn.started.snapshot, answer.attachments, value)


def waiting_approvals(journal: Journal, session: str | None) -> list[Approval]:
    rows = [journal.session(session)] if session else journal.sessions(label=None, status="waiting")
    waiting = (row.id for row in rows if row and row.status == "waiting")
    return [each for id in waiting for each in read_past(journal, read_turns(journal, id)[-1]).approvals()]


def record_answer(past: Past, recorder: Recorder, approval: int, text: str) -> None:
    """Call it while holding the session, so that of two answers only the first counts."""
    question = next(each.question for each in past.approvals() if each.id == approval)
    if (choices := question.choices) and text not in choices:
        raise CardError(
            Diagnostic("bad-value", f"`{text}` is not an answer to this", None, f"use {' or '.join(choices)}")
        )
    step = next(step for step in past.steps.values() if step.id == approval)
    result = recorder.stored([Message("user", well_formed(text))])[0]
    entry = recorder.write("step_finished", step.started.agent, step.path, step.started.request, result=result)
    past.add(entry, recorder.journal.records(recorder.session, since=entry)[entry])


def no_such_approval(approval: object) -> CardError:
    help = "it may have been answered already; `cuecard approve --list` shows what waits"
    return CardError(Diagnostic("unknown-approval", f"no question with the id {approval} is waiting", None, help))
