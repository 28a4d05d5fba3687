"""Steps, and the context through which a Runnable takes them."""

from collections import Counter, deque
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from cuecard.engine.conversation import Conversation, Memory
from cuecard.events import Listener, StepEvent, ToolProgressed
from cuecard.journal.recorder import Recorder
from cuecard.messages import Message, Question, ToolCall
from cuecard.models.protocol import Model, ModelRequest
from cuecard.project.endpoints import Endpoint, ModelChoice
from cuecard.registry.snapshot import Snapshot
from cuecard.tools.tool import Tool


@dataclass(frozen=True)
class ModelStep:
    request: ModelRequest
    # Resolved when needed, so that a fallback without a key does not stop a working model.
    fallbacks: Sequence[Callable[[], Endpoint]] = ()


@dataclass(frozen=True)
class ToolStep:
    call: ToolCall
    # None when the model made the name up.
    tool: Tool | None
    offered: Collection[str] = ()


@dataclass(frozen=True)
class HumanStep:
    question: Question


Step = ModelStep | ToolStep | HumanStep
Perform = Callable[[Step, "Context"], Awaitable[Message]]
Wrapper = Callable[[Step, "Context", Perform], Awaitable[Message]]
# Agents and workflows alike.
Runnable = Callable[[Sequence[Message], "Context"], Awaitable[Message]]
Ask = Callable[[Question], Awaitable[str]]


@dataclass
class Turn:
    """What every step that follows from one message shares."""

    snapshot: Snapshot
    perform: Perform
    model: Model
    models: ModelChoice
    recorder: Recorder
    memory: Memory
    emit: Listener
    ask: Ask | None
    # Messages that the person has sent since the turn began.
    inbox: deque[Message] = field(default_factory=deque)
    delegations: int = 0
    # How many steps each tool call has taken of its own.
    asides: Counter[str] = field(default_factory=Counter)


@dataclass(frozen=True)
class Context:
    turn: Turn
    agent: str
    path: str
    conversation: Conversation
    depth: int = 0
    # The caller's choice, where the card leaves it to the caller.
    tool_result_mode: str | None = None

    @property
    def session(self) -> str:
        return self.turn.recorder.session

    async def step(self, key: str, step: Step) -> Message:
        """The only way to a model, a tool or a person."""
        return await self.turn.perform(step, replace(self, path=f"{self.path}/{key}"))

    def emit(self, event: type[StepEvent], **facts: Any) -> None:
        self.turn.emit(event(agent=self.agent, step=self.path, **facts))

    def progress(self, text: str) -> None:
        self.emit(ToolProgressed, text=text)

    async def ask(self, question: Question) -> str:
        return (await self._aside("person", HumanStep(question))).text

    async def sample(
        self, instructions: str, messages: Sequence[Message], model: str | None, params: Mapping[str, Any]
    ) -> Message:
        models, card = self.turn.models, self.turn.snapshot.cards[self.agent]
        own = (getattr(card, "model", None), getattr(card, "api_key", None))
        endpoint = models.resolve(model) if model else models.resolve(*own)
        return await self._aside("model", ModelStep(ModelRequest(endpoint, instructions, tuple(messages), (), params)))

    async def _aside(self, kind: str, step: Step) -> Message:
        """A step that a tool takes, outside the agent's conversation."""
        self.turn.asides[self.path] += 1
        apart = replace(self, conversation=Conversation(), depth=self.depth + 1)
        return await apart.step(f"{kind}:{self.turn.asides[self.path]}", step)
