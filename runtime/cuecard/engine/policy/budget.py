"""Stops a card and all that it has called when together they have used up its budget."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace

from cuecard.cards.contracts import Budget
from cuecard.engine.context import Context, ModelStep, Perform, Runnable, Step, ToolStep
from cuecard.errors import LimitError
from cuecard.messages import Message, Usage


def with_budget(runnable: Runnable, budget: Budget) -> Runnable:
    async def run(messages: Sequence[Message], context: Context) -> Message:
        account = _Account(budget, context.agent)
        try:
            async with asyncio.timeout(budget.seconds) as limit:
                return await runnable(messages, replace(context, inherited=(*context.inherited, account)))
        except TimeoutError:
            if not limit.expired():
                raise
            raise account.over(f"{budget.seconds:g} seconds") from None

    return run


class _Account:
    def __init__(self, budget: Budget, owner: str) -> None:
        self._budget, self._owner = budget, owner
        self._usage, self._calls = Usage(), 0

    async def __call__(self, step: Step, context: Context, proceed: Perform) -> Message:
        """A reply's size is known only afterwards, so it is the next step that is refused."""
        budget, usage = self._budget, self._usage
        self._calls += isinstance(step, ToolStep)
        if budget.tool_calls is not None and self._calls > budget.tool_calls:
            raise self.over(f"{budget.tool_calls} tool calls")
        if budget.tokens and usage.input_tokens + usage.output_tokens >= budget.tokens:
            raise self.over(f"{budget.tokens:,} tokens")
        if budget.cost and (usage.cost or 0) >= budget.cost:
            raise self.over(f"${budget.cost:g}")
        result = await proceed(step, context)
        if isinstance(step, ModelStep) and result.usage:
            self._usage += result.usage
        return result

    def over(self, limit: str) -> LimitError:
        return LimitError(f"`{self._owner}` has used up its budget of {limit}")
