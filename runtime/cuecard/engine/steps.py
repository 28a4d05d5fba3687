"""What finally happens in a step, and the order of the wrappers around it."""

import asyncio
import json
from collections.abc import Sequence
from typing import Any

from cuecard.diagnostics import did_you_mean, listed
from cuecard.engine.context import Context, HumanStep, ModelStep, Perform, Step, ToolStep, Wrapper
from cuecard.engine.policy.announcing import announced, streaming
from cuecard.engine.policy.recording import recorded
from cuecard.engine.policy.retrying import retried
from cuecard.engine.policy.steering import steered
from cuecard.engine.policy.whole_replies import whole_replies_only
from cuecard.errors import JournalError, PersonNeededError, ToolError, cause_of
from cuecard.messages import Message, well_formed

# Outermost first.
WRAPPERS: tuple[Wrapper, ...] = (steered, whole_replies_only, announced, recorded, retried)


def wrapped(wrappers: Sequence[Wrapper] = WRAPPERS) -> Perform:
    if not wrappers:
        return _perform
    outer, inner = wrappers[0], wrapped(wrappers[1:])
    return lambda step, context: outer(step, context, inner)


async def _perform(step: Step, context: Context) -> Message:
    match step:
        case ModelStep():
            with streaming(context) as on_delta:
                return await context.turn.model.complete(step.request, on_delta)
        case ToolStep():
            return await _call_tool(step, context)
        case HumanStep():
            question = step.question
            if not context.turn.ask:
                raise PersonNeededError(f"`{context.agent}` has a question, and no one is here to ask: {question.text}")
            return Message("user", await context.turn.ask(question))


async def _call_tool(step: ToolStep, context: Context) -> Message:
    """However a tool fails, the model is told and the turn goes on."""
    call = step.call
    try:
        if step.tool is None:
            help = did_you_mean(call.name, step.offered, f"there are {listed(step.offered, 40) or 'none'}")
            raise ToolError(f"no tool is named `{call.name}`; {help}")
        output = await step.tool.call(_arguments(call.arguments), context)
    except (JournalError, PersonNeededError):
        raise
    except (Exception, SystemExit, asyncio.CancelledError) as error:
        if (task := asyncio.current_task()) and task.cancelling():
            raise asyncio.CancelledError from error
        return Message("tool", well_formed(cause_of(error)), call_id=call.id, failed=True)
    return Message("tool", well_formed(output.text), output.attachments, call_id=call.id)


def _arguments(text: str) -> dict[str, Any]:
    try:
        arguments = json.loads(text)
    except ValueError as error:
        raise ToolError(f"the arguments are not valid JSON ({error}): {text[:500]}") from None
    if not isinstance(arguments, dict | None):
        raise ToolError(f"the arguments must be a JSON object, not: {text[:500]}")
    return arguments or {}
