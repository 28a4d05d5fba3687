"""Steps, and the context through which a Runnable takes them."""

import asyncio
from collections import Counter, deque
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from cuecard.engine.conversation import Conversation
from cuecard.engine.output import OutputType
from cuecard.errors import LimitError, PersonNeededError
from cuecard.events import Event, Listener, ReasoningStreamed, StepEvent, TextStreamed, ToolProgressed
from cuecard.journal.history import Memory, messages_at
from cuecard.journal.recorder import Recorder
from cuecard.journal.steps import Past
from cuecard.messages import Message, Question, ToolCall
from cuecard.models.protocol import Model, ModelRequest
from cuecard.project.endpoints import Endpoint, ModelChoice
from cuecard.registry.snapshot import Snapshot
from cuecard.tools.tool import Tool

MAX_DEPTH = 8


@dataclass(frozen=True)
class ModelStep:
    request: ModelRequest
    # Resolved when needed, so that a fallback without a key does not stop a working model.
    fallbacks: Sequence[Callable[[], Endpoint]] = ()
    # A reply that reaches `max_tokens` is returned, with its `stop`, to whoever set that limit.
    may_be_cut: bool = False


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
# Agents and workflows alike. It adds its input and its answer to the context's conversation.
Runnable = Callable[[Sequence[Message], "Context"], Awaitable[Message]]
Ask = Callable[[Question], Awaitable[str]]


@dataclass
class Turn:
    """What every step that follows from one message shares."""

    snapshot: Snapshot
    compiled: Callable[[str], Awaitable[Runnable]]
    perform: Perform
    model: Model
    models: ModelChoice
    recorder: Recorder
    # The steps that the turn had taken, if it is being resumed.
    past: Past | None
    memory: Memory
    ask: Ask | None
    # Messages that the person has sent since the turn began.
    inbox: deque[Message]
    # The calls that the person has allowed for the rest of the conversation.
    grants: set[tuple[str, ...]]
    # The session's own, around every step of every agent.
    wrappers: tuple[Wrapper, ...] = ()
    # The agents that the conversation itself has been passed to.
    speakers: list[str] = field(default_factory=list)
    asking: asyncio.Lock = field(default_factory=asyncio.Lock)
    # Of agent calls, of handoffs, and of the steps that each tool call has taken of its own.
    counts: Counter[str] = field(default_factory=Counter)


@dataclass(frozen=True)
class Context:
    turn: Turn
    agent: str
    path: str
    conversation: Conversation
    listener: Listener
    depth: int = 0
    # False where the person's messages must be checked before a model reads them.
    steerable: bool = True
    # What the caller wants of this run.
    output: OutputType | None = None
    tool_result_mode: str | None = None
    # Wrappers around each step, outermost first: of this run, of this run and all it calls, and of its tool calls.
    wrappers: tuple[Wrapper, ...] = ()
    inherited: tuple[Wrapper, ...] = ()
    guards: tuple[Wrapper, ...] = ()

    @property
    def session(self) -> str:
        return self.turn.recorder.session

    async def step(self, key: str, step: Step) -> Message:
        """The only way to a model, a tool or a person."""
        return await self.turn.perform(step, self.under(key))

    def under(self, key: str) -> "Context":
        return replace(self, path=f"{self.path}/{key}")

    def child(self, agent: str, earlier: Sequence[Message] = (), **wishes: Any) -> "Context":
        """For another card's run within this one."""
        if self.depth >= MAX_DEPTH:
            raise LimitError(f"`{agent}` was not called: agents are at the depth limit of {MAX_DEPTH}")
        own = Context(self.turn, agent, self.path, Conversation(earlier), self.listener, self.depth + 1, False)
        return replace(own, inherited=self.inherited, **wishes)

    def unstreamed(self) -> "Context":
        """For a model's work that is no part of the answer."""

        def listener(event: Event) -> None:
            if not isinstance(event, TextStreamed | ReasoningStreamed):
                self.listener(event)

        return replace(self, listener=listener)

    def endpoint(self, model: str | None) -> Endpoint:
        """Of the named model, or else of the agent's own."""
        models, entry = self.turn.models, self.turn.snapshot.entries[self.agent]
        own = (entry.models(models)[0], getattr(entry.card, "api_key", None))
        return models.resolve(model) if model else models.resolve(*own)

    def emit(self, event: type[StepEvent], **facts: Any) -> None:
        self.listener(event(agent=self.agent, step=self.path, **facts))

    def say(self, text: str) -> None:
        self.emit(TextStreamed, text=text)

    async def once(self, key: str, decide: Callable[[], Awaitable[Message]]) -> Message:
        """For the verdict of a hook, which must come out the same when the turn is resumed."""
        past, recorder, path = self.turn.past, self.turn.recorder, f"{self.path}/{key}"
        if past and path in past.notes:
            return messages_at(past.journal, [past.notes[path]])[0]
        if past and past.abandoned:
            raise PersonNeededError("the turn was left unfinished")
        verdict = await decide()
        recorder.write("noted", self.agent, path, result=recorder.stored([verdict])[0])
        return verdict

    def progress(self, text: str) -> None:
        self.emit(ToolProgressed, text=text)

    async def ask(self, question: Question) -> str:
        return (await self._aside("person", HumanStep(question))).text

    async def sample(
        self, instructions: str, messages: Sequence[Message], model: str | None, params: Mapping[str, Any]
    ) -> Message:
        request = ModelRequest(self.endpoint(model), instructions, tuple(messages), (), params)
        return await self._aside("model", ModelStep(request, may_be_cut=True))

    async def _aside(self, kind: str, step: Step) -> Message:
        """A step that a tool takes, outside the agent's conversation."""
        self.turn.counts[self.path] += 1
        apart = replace(self, conversation=Conversation(), steerable=False, wrappers=(), guards=())
        return await apart.step(f"{kind}:{self.turn.counts[self.path]}", step)
