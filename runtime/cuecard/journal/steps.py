"""The steps of one turn, as the journal has them."""

from dataclasses import dataclass, field
from itertools import count, takewhile

from cuecard.journal.history import SavedTurn, messages_at
from cuecard.journal.records import Record
from cuecard.journal.store import Journal
from cuecard.messages import Message, Question


@dataclass
class SavedStep:
    id: int
    started: Record
    ended: Record | None = None
    # How often it got past its guards.
    began: int = 0

    @property
    def path(self) -> str:
        return self.started.step

    @property
    def above(self) -> str:
        return self.path.rpartition("/")[0]

    @property
    def kind(self) -> str:
        return next(each for each in ("tool", "model", "question") if each in self.started.data)

    @property
    def finished(self) -> bool:
        return self.ended is not None and self.ended.kind == "step_finished"


@dataclass(frozen=True)
class Approval:
    """A question that waits in the journal."""

    id: int
    session: str
    question: Question


@dataclass
class Past:
    journal: Journal
    # By path, in the order in which they started.
    steps: dict[str, SavedStep] = field(default_factory=dict)
    # The hashes of what the person said during the turn, by the step that it reached.
    steering: dict[str, list[str]] = field(default_factory=dict)
    # The hash of each verdict of a hook, by path.
    notes: dict[str, str] = field(default_factory=dict)
    # The turn is only gone through again to keep what it had done.
    abandoned: bool = False

    def add(self, id: int, record: Record) -> None:
        step = self.steps.get(record.step)
        if record.kind == "steered":
            self.steering.setdefault(record.step, []).extend(record.data["input"])
        elif record.kind == "noted":
            self.notes[record.step] = record.data["result"]
        elif record.kind == "step_started" and (step is None or step.started.request != record.request):
            self.steps[record.step] = SavedStep(id, record, began=step.began if step else 0)
        elif record.kind == "step_began" and step:
            step.began, step.ended = step.began + 1, None
        elif record.kind in ("step_finished", "step_failed") and step:
            step.ended = record

    def result(self, step: SavedStep) -> Message:
        assert step.ended
        return messages_at(self.journal, [step.ended.data["result"]])[0]

    def approvals(self) -> list[Approval]:
        waiting = (step for step in self.steps.values() if step.kind == "question" and not step.finished)
        # A call may have been allowed in another way meanwhile.
        still = (step for step in waiting if not ((call := self.steps.get(step.above)) and call.finished))
        return [Approval(step.id, step.started.session, self._question(step)) for step in still]

    def was_declined(self, call: SavedStep) -> bool:
        """Whether the person said no to this call, however the rules may have changed since."""
        asked = (self.steps.get(f"{call.path}/person:{number}") for number in count(1))
        answered = [step for step in takewhile(bool, asked) if step and step.finished]
        return not call.began and any(
            (self.result(step).text,) == self._question(step).choices[-1:] for step in answered
        )

    def _question(self, step: SavedStep) -> Question:
        fields = self.journal.data(step.started.data["question"])
        return Question(**fields | {"choices": tuple(fields.get("choices", ())), "text": fields.get("text", "")})


def read_past(journal: Journal, turn: SavedTurn) -> Past:
    return read_pasts(journal, turn.started.session, turn.id)[turn.started.turn]


def read_pasts(journal: Journal, session: str, since: int = 0) -> dict[str, Past]:
    """By turn."""
    pasts: dict[str, Past] = {}
    for id, record in journal.records(session, since=since).items():
        pasts.setdefault(record.turn, Past(journal)).add(id, record)
    return pasts
