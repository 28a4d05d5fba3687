"""What the footer says: agent, model, tokens, cost and how full the context is."""

import re
from collections.abc import Iterator

from cuecard.app import Runtime, Session
from cuecard.errors import CardError
from cuecard.events import Event, ModelFinished, ReasoningStreamed, Reloaded, StepEvent, TurnStarted
from cuecard.messages import Usage
from cuecard.project.endpoints import Endpoint

_OWN_STEP = re.compile(r"(/handoff:\d+)*/\d+")


def model_of(runtime: Runtime, session: Session) -> Endpoint:
    """Where the next message would go. Raises CardError if it could go nowhere."""
    models, card = runtime.live.compiler.models, runtime.snapshot.cards.get(session.agent)
    if session.model:
        return models.resolve(session.model)
    return models.resolve(getattr(card, "model", None), getattr(card, "api_key", None))


def is_from(agent: str, event: StepEvent) -> bool:
    """Whether this is a model step of the agent that is spoken to, or of one that it handed over to."""
    return bool(_OWN_STEP.fullmatch(event.step, len(agent)))


class Status:
    def __init__(self, runtime: Runtime, session: Session) -> None:
        self._runtime, self._session = runtime, session
        self._agent = ""
        self._held_back = len(runtime.live.registry.held_back)
        # The latest model call of each agent's own conversation.
        self.latest: dict[str, Usage] = {}
        # Of the latest turn.
        self.reasoning: list[str] = []

    def note(self, event: Event) -> None:
        match event:
            case TurnStarted():
                self._agent, self.reasoning = event.agent, []
            case ReasoningStreamed() if is_from(self._agent, event):
                self.reasoning.append(event.text)
            case ModelFinished() if is_from(self._agent, event):
                self.latest[event.agent] = event.usage
                self.reasoning.append("\n\n")
            case Reloaded():
                self._held_back = len(event.held_back)

    @property
    def model(self) -> str:
        try:
            return model_of(self._runtime, self._session).name
        except CardError:
            return "no model"

    def facts(self) -> Iterator[tuple[str, str]]:
        """The most important first."""
        yield self._session.agent, "place"
        yield self.model, "quiet"
        if self._held_back:
            yield f"{self._held_back} held back", "caution"
        usage = self._session.usage
        if usage.input_tokens or usage.output_tokens:
            yield f"↑{_short(usage.input_tokens)} ↓{_short(usage.output_tokens)}", "quiet"
        if usage.cost:
            yield f"${usage.cost:.{4 if usage.cost < 1 else 2}f}", "quiet"
        latest = self.latest.get(self._session.agent, Usage())
        if (size := latest.input_tokens + latest.output_tokens) and latest.context_window:
            yield (
                f"context {size / latest.context_window:.0%}",
                "caution" if size > 0.8 * latest.context_window else "quiet",
            )
        elif size:
            yield f"context {_short(size)}", "quiet"


def _short(tokens: int) -> str:
    return str(tokens) if tokens < 1000 else f"{tokens / 1e3:.1f}k" if tokens < 10**6 else f"{tokens / 1e6:.2f}M"
