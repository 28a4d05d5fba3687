"""Journals each step before it runs and after."""

from cuecard.engine.context import Context, HumanStep, ModelStep, Perform, Step, ToolStep
from cuecard.errors import JournalError, cause_of
from cuecard.messages import Message, digest_of, to_json


async def recorded(step: Step, context: Context, proceed: Perform) -> Message:
    recorder = context.turn.recorder
    match step:
        case ModelStep(request):
            digest, facts = request.digest, {"model": request.endpoint.name}
        case ToolStep(call):
            digest, facts = digest_of(call.name, call.arguments), {"tool": call.name, "call": call.id}
        case HumanStep(question):
            digest, facts = digest_of(to_json(question)), {"question": question.text}
    recorder.write("step_started", context.agent, context.path, digest, **facts)
    try:
        result = await proceed(step, context)
    except JournalError:
        raise
    except BaseException as error:
        recorder.write("step_failed", context.agent, context.path, digest, error=cause_of(error))
        raise
    recorder.write("step_finished", context.agent, context.path, digest, result=recorder.stored([result])[0])
    return result
