"""Journals each step before it runs and after. In a turn that is resumed, a finished step does not run again."""

import time
from contextlib import suppress
from dataclasses import replace
from typing import Any

from cuecard.engine.calls import arguments_of, refusal
from cuecard.engine.context import Context, HumanStep, ModelStep, Perform, Step, ToolStep
from cuecard.errors import JournalError, PersonNeededError, ToolError, cause_of
from cuecard.journal.steps import SavedStep
from cuecard.messages import Message, Question, digest_of, to_json

_OUTCOME_UNKNOWN = (
    "The program stopped during this call, so whether it took effect is unknown. Check before repeating it."
)


def request_digest(step: Step) -> str:
    match step:
        case ModelStep(request):
            # Or no step could be replayed on the next day.
            return replace(request, instructions=undated(request.instructions)).digest
        case ToolStep(call):
            return digest_of(call.name, call.arguments)
        case HumanStep(question):
            return digest_of(to_json(question))


def undated(instructions: str) -> str:
    return instructions.replace(time.strftime("%d %B %Y"), "{{currentDate}}")


def only_delegates(step: Step) -> bool:
    return isinstance(step, ToolStep) and step.tool is not None and step.tool.effect == "delegates"


async def recorded(step: Step, context: Context, proceed: Perform) -> Message:
    recorder, past, digest = context.turn.recorder, context.turn.past, request_digest(step)
    saved = past.steps.get(context.path) if past else None
    # The place alone identifies a call, whose request may differ by a date. But an approval is for what was shown.
    if saved and isinstance(step, HumanStep) and saved.started.request != digest:
        saved = None
    if past and saved and saved.finished:
        result = past.result(saved)
        if isinstance(step, ToolStep) and step.tool and only_delegates(step) and not result.failed:
            # Gone through again for what it leaves in the histories. Its own steps come from the journal too.
            with suppress(ToolError):
                await step.tool.call(arguments_of(step.call), context)
        return replace(result, reused=True) if result.usage else result
    if past and past.abandoned and not only_delegates(step):
        raise PersonNeededError("the turn was left unfinished")

    place = (context.agent, context.path, digest)
    if not saved:
        recorder.write("step_started", *place, **_facts(step, context))
    try:
        if past and saved and isinstance(step, ToolStep) and past.was_declined(saved):
            result = refusal(step.call, f"the person did not allow this call of `{step.call.name}`")
        elif saved and isinstance(step, ToolStep) and not await _may_repeat(saved, step, context):
            result = refusal(step.call, _OUTCOME_UNKNOWN)
        else:
            result = await proceed(step, context)
    except JournalError:
        raise
    except BaseException as error:
        recorder.write("step_failed", *place, error=cause_of(error), waiting=isinstance(error, PersonNeededError))
        raise
    usage = {"usage": vars(result.usage)} if result.usage and not result.reused else {}
    recorder.write("step_finished", *place, result=recorder.stored([result])[0], **usage)
    return result


async def marked(step: Step, context: Context, proceed: Perform) -> Message:
    """Sits inside every guard, so that a call that only waited for a yes is never taken to have run."""
    if isinstance(step, ToolStep) and step.tool and step.tool.effect == "unknown":
        context.turn.recorder.write("step_began", context.agent, context.path)
    return await proceed(step, context)


async def _may_repeat(saved: SavedStep, step: ToolStep, context: Context) -> bool:
    # A tool that stopped to ask something can go on only by being called again.
    if not saved.began or (saved.ended and saved.ended.data["waiting"]):
        return True
    if not context.turn.ask:
        return False
    text = f"`{step.call.name}` was running when the program stopped, and may have taken effect. Run it again?"
    question = Question(context.agent, text, step.call.arguments, "json", ("yes", "no"))
    return (await context.step(f"again:{saved.began}", HumanStep(question))).text == "yes"


def _facts(step: Step, context: Context) -> dict[str, Any]:
    recorder = context.turn.recorder
    match step:
        case ModelStep(request):
            # Enough to say how a later request differs. The other messages are the results of earlier steps.
            shown = {
                "instructions": recorder.data(undated(request.instructions)),
                "last": recorder.stored(request.messages[-1:]),
            }
            return {"model": request.endpoint.name, **shown}
        case ToolStep(call):
            return {"tool": call.name, "call": call.id}
        case HumanStep(question):
            return {"question": recorder.data(question)}
