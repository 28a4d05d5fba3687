"""What finally happens in a step, and the order of the wrappers around it."""

import asyncio
from collections.abc import Awaitable, Sequence
from functools import partial

from cuecard.diagnostics import did_you_mean, listed
from cuecard.engine.calls import arguments_of, refusal
from cuecard.engine.context import Context, HumanStep, ModelStep, Step, ToolStep, Wrapper
from cuecard.engine.policy.announcing import announced, streaming
from cuecard.engine.policy.recording import marked, recorded
from cuecard.engine.policy.retrying import retried
from cuecard.engine.policy.steering import steered
from cuecard.engine.policy.whole_replies import whole_replies_only
from cuecard.errors import GuardrailError, JournalError, PersonNeededError, ToolError, cause_of
from cuecard.messages import Message, well_formed


def perform(step: Step, context: Context) -> Awaitable[Message]:
    """Outermost first. What lies outside `recorded` runs again when a turn is resumed; what lies inside does not."""
    outside = (steered, *context.wrappers, whole_replies_only, announced, *context.inherited)
    inside = (*context.turn.wrappers, *context.guards, marked, retried)
    return _through((*outside, recorded, *inside), step, context)


def _through(wrappers: Sequence[Wrapper], step: Step, context: Context) -> Awaitable[Message]:
    return wrappers[0](step, context, partial(_through, wrappers[1:])) if wrappers else _act(step, context)


async def _act(step: Step, context: Context) -> Message:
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
        output = await step.tool.call(arguments_of(call), context)
    except (JournalError, PersonNeededError, GuardrailError):
        raise
    except (Exception, SystemExit, asyncio.CancelledError) as error:
        if (task := asyncio.current_task()) and task.cancelling():
            raise asyncio.CancelledError from error
        return refusal(call, cause_of(error))
    return Message("tool", well_formed(output.text), output.attachments, call_id=call.id)
