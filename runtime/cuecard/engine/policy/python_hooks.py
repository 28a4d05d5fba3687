"""A card's `tool_hooks` and `lifecycle_hooks`."""

import asyncio
import inspect
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

from cuecard.concurrency import in_thread
from cuecard.engine.calls import refusal
from cuecard.engine.context import Context, ModelStep, Perform, Runnable, Step, ToolStep
from cuecard.errors import RunError, cause_of
from cuecard.messages import Message
from cuecard.registry.snapshot import Snapshot
from cuecard.tools.hook_context import HookContext, HookMessage

Hooks = Mapping[str, Callable[..., Any]]


def with_python_hooks(agent: Runnable, hooks: Hooks) -> Runnable:
    async def run(messages: Sequence[Message], context: Context) -> Message:
        hooked = _HookedRun(hooks, context)
        reply = await agent(
            messages, replace(context, wrappers=(*context.wrappers, hooked), guards=(hooked.guard, *context.guards))
        )
        return await hooked.fire("after_turn_complete", reply)

    return run


class _HookedRun:
    def __init__(self, hooks: Hooks, context: Context) -> None:
        self._hooks, self._context = hooks, context
        self._start = len(context.conversation.messages)
        self._runner = SimpleNamespace(delta_messages=[])
        self._iteration = 0
        self._batch_failure: str | None = None

    async def __call__(self, step: Step, context: Context, proceed: Perform) -> Message:
        if not isinstance(step, ModelStep):
            return await proceed(step, context)
        if "before_llm_call" in self._hooks:
            history = context.conversation.messages
            extra = step.request.messages[len(history) :]  # Such as a request to repair an answer.
            await self.fire("before_llm_call", history[-1])
            step = replace(step, request=replace(step.request, messages=(*history, *extra)))
        reply, self._batch_failure = await proceed(step, context), None

        async def hooked() -> Message:
            changed = await self.fire("after_llm_call", reply)
            try:
                return await self.fire("before_tool_call", changed) if changed.calls else changed
            except RunError as error:
                return Message("assistant", str(error), failed=True)

        if self._hooks.keys() & {"after_llm_call", "before_tool_call"}:
            verdict = await context.once("hooks", hooked)
            self._batch_failure = verdict.text if verdict.failed else None
            reply = reply if verdict.failed else verdict
        self._iteration += 1
        return reply

    async def guard(self, step: Step, context: Context, proceed: Perform) -> Message:
        if not isinstance(step, ToolStep):
            return await proceed(step, context)
        if self._batch_failure:
            return refusal(step.call, f"`{step.call.name}` was not run: {self._batch_failure}")
        return await self.fire("after_tool_call", await proceed(step, context))

    async def fire(self, event: str, message: Message) -> Message:
        """The message as the hook left it. Where it is already in the history, it is changed there too."""
        if event not in self._hooks:
            return message
        context, view = self._context, HookMessage(message)
        conversation, cards = context.conversation, context.turn.snapshot.cards
        self._runner.delta_messages = [HookMessage(each) for each in conversation.messages[self._start :]]
        # Until the turn is complete, its own messages are pending and not yet history.
        end = len(conversation.messages) if event == "after_turn_complete" else self._start

        def load(messages: list[Message]) -> None:
            pending = conversation.messages[end:]
            conversation.rewrite([*messages, *pending])
            self._start = len(conversation.messages) - len(pending)

        facts = (view, self._runner, self._iteration, message.usage, conversation.messages[:end], load)
        await call_hook(self._hooks[event], HookContext(event, context.agent, cards[context.agent], cards, *facts))
        changed = view.to_message()
        if conversation.messages and conversation.messages[-1] is message:
            conversation.messages[-1] = changed
        return changed


async def call_hook(hook: Callable[..., Any], told: HookContext) -> None:
    try:
        await call_function(hook, told)
    except (Exception, SystemExit) as error:
        raise RunError(f"the `{told.hook_type}` hook of `{told.agent_name}` failed: {cause_of(error)}") from error


async def call_function(function: Callable[..., Any], argument: object) -> Any:
    return await (
        function(argument) if inspect.iscoroutinefunction(function) else in_thread(lambda: function(argument))
    )


class Lifecycles:
    """Starts an agent before its first run. It is shut down when its hooks are replaced, or the runtime closes."""

    def __init__(self) -> None:
        self._started: dict[str, tuple[Hooks, HookContext]] = {}
        self._locks: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self.failures: list[RunError] = []

    async def start(self, name: str, hooks: Hooks, snapshot: Snapshot) -> None:
        if self._started.get(name, ({}, None))[0] != hooks:
            async with self._locks[name]:  # First calls may come several at once.
                if self._started.get(name, ({}, None))[0] != hooks:
                    await self._restart(name, hooks, snapshot)

    async def _restart(self, name: str, hooks: Hooks, snapshot: Snapshot) -> None:
        await self._stop(name)
        told = HookContext("on_start", name, snapshot.cards[name], snapshot.cards)
        if "on_start" in hooks:
            await call_hook(hooks["on_start"], told)
        self._started[name] = hooks, told

    async def close(self) -> None:
        """Shuts every agent down, and then raises the first failure."""
        for name in list(self._started):
            await self._stop(name)
        if self.failures:
            raise self.failures[0]

    async def _stop(self, name: str) -> None:
        hooks, told = self._started.pop(name, ({}, None))
        if told and "on_shutdown" in hooks:
            try:
                await call_hook(hooks["on_shutdown"], replace(told, hook_type="on_shutdown"))
            except RunError as error:
                self.failures.append(error)
