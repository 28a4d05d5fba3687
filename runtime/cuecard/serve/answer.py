"""Picks the answer out of a turn's streamed text, for protocols that cannot take text back."""

from cuecard.cards.models import AgentCard
from cuecard.engine.context import Context, ModelStep, Perform, Step
from cuecard.events import Event, ModelRetried, TextStreamed
from cuecard.messages import Message


class Answer:
    """Gives out the text of a model call only if nothing but a failure of that call can change it."""

    def __init__(self, *, with_remarks: bool = False) -> None:
        """`with_remarks` also gives out text that may be followed by tool calls, each call's as a message apart."""
        self._with_remarks = with_remarks
        self._steps: set[str] = set()
        # The step that is speaking, and what it has given out.
        self.step = ""
        self._given: list[str] = []
        # After a retry: what the new attempt must repeat before it has anything to add. None once it has not.
        self._owed: str | None = ""

    async def watch(self, step: Step, context: Context, proceed: Perform) -> Message:
        """A wrapper of the session's steps, since no event says whether a model was offered tools."""
        if isinstance(step, ModelStep) and (self._with_remarks or not step.request.tools) and _is_last_word(context):
            self._steps.add(context.path)
        return await proceed(step, context)

    def piece(self, event: Event) -> str:
        """What the event adds to the text that has been given out."""
        if not isinstance(event, TextStreamed | ModelRetried) or event.step not in self._steps:
            return ""
        if event.step != self.step:
            self.step, self._given, self._owed = event.step, [], ""
        if isinstance(event, ModelRetried):
            self._owed = "".join(self._given)
            return ""
        if self._owed is None or not event.text.startswith(self._owed[: len(event.text)]):
            self._owed = None
            return ""
        piece, self._owed = event.text[len(self._owed) :], self._owed[len(event.text) :]
        self._given.append(piece)
        return piece

    def end_remark(self) -> bool:
        """The step's text was not the answer. False if a retry has made it void."""
        stands = self._owed == ""
        self._given, self._owed = [], ""
        return stands

    def rest(self, text: str) -> str | None:
        """What is still to be given of the turn's answer. None if the answer does not begin with what was given."""
        given = "".join(self._given)
        return text.removeprefix(given) if text.startswith(given) else None


def _is_last_word(context: Context) -> bool:
    snapshot = context.turn.snapshot
    card = snapshot.cards[context.agent]
    if context.depth or context.output or not isinstance(card, AgentCard) or card.tool_hooks:
        return False
    # A Stop hook may ask for another answer. A step not named by its round is one that a tool takes for itself.
    may_object = any(hooks and hooks.Stop for hooks in (card.hooks, snapshot.settings.config.hooks))
    return not may_object and context.path.rpartition("/")[2].isdigit()
