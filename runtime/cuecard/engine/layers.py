"""The features that a card asks for, each as one layer around its Runnable. The last one applied is outermost."""

import asyncio
from collections.abc import Sequence

from cuecard.cards.models import AgentCard
from cuecard.engine.context import Context, Runnable
from cuecard.engine.handoffs import with_handoffs
from cuecard.engine.loading import Loaded
from cuecard.engine.output import OutputType
from cuecard.engine.policy.budget import with_budget
from cuecard.engine.policy.command_hooks import with_turn_hooks
from cuecard.engine.policy.python_hooks import with_python_hooks
from cuecard.engine.policy.trimming import with_trimmed_history
from cuecard.engine.policy.typed_output import with_output_type
from cuecard.engine.toolkit import Resources, Toolkit
from cuecard.errors import LimitError
from cuecard.messages import Message
from cuecard.registry.snapshot import Snapshot


def around_agent(
    agent: Runnable, toolkit: Toolkit, loaded: Loaded, resources: Resources, snapshot: Snapshot
) -> Runnable:
    card = toolkit.entry.card
    assert isinstance(card, AgentCard)
    hooks = {str(event): loaded.functions[name] for event, name in card.tool_hooks.items() if resources.policy.hooks}
    lifecycle = {
        str(event): loaded.functions[name] for event, name in card.lifecycle_hooks.items() if resources.policy.hooks
    }
    if hooks:
        agent = with_python_hooks(agent, hooks)
    if card.trim_tool_history and "after_turn_complete" not in hooks:
        agent = with_trimmed_history(agent)

    async def run(messages: Sequence[Message], context: Context) -> Message:
        await resources.lifecycles.start(card.name, lifecycle, snapshot)
        try:
            async with asyncio.timeout(card.timeout_sec) as limit:
                return await agent(messages, context)
        except TimeoutError:
            if not limit.expired():
                raise
            raise LimitError(f"`{card.name}` timed out after {card.timeout_sec:g}s (`timeout_sec`)") from None

    return run


def around_card(runnable: Runnable, toolkit: Toolkit, loaded: Loaded) -> Runnable:
    card = toolkit.entry.card
    if toolkit.entry.handoffs:
        runnable = with_handoffs(runnable)
    if any(toolkit.command_hooks):
        runnable = with_turn_hooks(runnable, *toolkit.command_hooks)
    schema = card.output_schema or (card.params.structured_schema if isinstance(card, AgentCard) else None)
    runnable = with_output_type(runnable, OutputType.of(schema) if schema else None)
    if card.guardrails:
        from cuecard.engine.policy.guardrails import Guarded

        runnable = Guarded(runnable, card.guardrails, loaded)
    return with_budget(runnable, card.budget) if card.budget else runnable
