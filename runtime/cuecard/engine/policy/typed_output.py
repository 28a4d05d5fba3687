"""Gets an answer of the wanted type from a model, or fails."""

import json
import re
from collections.abc import Sequence
from dataclasses import replace

from cuecard.engine.context import Context, ModelStep, Perform, Runnable, Step
from cuecard.engine.output import OutputType, Unfit
from cuecard.errors import ModelError, RunError
from cuecard.events import ModelRetried
from cuecard.messages import Message

MAX_REPAIRS = 2
_NOT_SUPPORTED = re.compile(r"(?i)response_?format|schema|structured|output_config")


def with_output_type(runnable: Runnable, own: OutputType | None) -> Runnable:
    """The caller's type goes before the card's. The check here is for answers that no model step made."""

    async def run(messages: Sequence[Message], context: Context) -> Message:
        if not (wanted := context.output or own):
            return await runnable(messages, context)
        reply = await runnable(messages, replace(context, output=wanted, wrappers=(*context.wrappers, _repaired)))
        try:
            return replace(reply, text=wanted.read(reply.text)[0])
        except Unfit as problem:
            raise RunError(f"the answer of `{context.agent}` does not fit its schema: {problem}") from None

    return run


async def _repaired(step: Step, context: Context, proceed: Perform) -> Message:
    if not isinstance(step, ModelStep) or not (wanted := context.output):
        return await proceed(step, context)
    demand = (
        f"Your final answer must be only JSON, with no other text, that fits this schema:\n{json.dumps(wanted.schema)}"
    )
    request = replace(step.request, instructions=f"{step.request.instructions}\n\n{demand}".lstrip())
    place = context
    for attempt in range(1, MAX_REPAIRS + 2):
        reply = await _ask(replace(step, request=request), place, proceed, wanted)
        if reply.calls:
            return reply
        try:
            return replace(reply, text=wanted.read(reply.text)[0])
        except Unfit as unfit:
            problem = f"does not fit the schema: {unfit}"
        if attempt <= MAX_REPAIRS:
            place.emit(ModelRetried, error=f"the answer {problem}", model=reply.model, delay=0)
        advice = Message("user", f"That answer {problem}\nGive it again, as JSON only.")
        request, place = (
            replace(request, messages=(*request.messages, reply, advice), tools=()),
            context.under(f"repair:{attempt}"),
        )
    raise RunError(f"after {MAX_REPAIRS} repairs, the answer of `{context.agent}` still {problem}")


async def _ask(step: ModelStep, context: Context, proceed: Perform, wanted: OutputType) -> Message:
    # Many models that are held to a schema can no longer call tools, so an agent with tools is held only to repair.
    if step.request.tools or wanted.schema.get("type") != "object":
        return await proceed(step, context)
    native = {"type": "json_schema", "json_schema": {"name": "answer", "schema": dict(wanted.schema)}}
    try:
        request = replace(step.request, params={**step.request.params, "response_format": native})
        return await proceed(replace(step, request=request), context)
    except ModelError as error:
        if not _NOT_SUPPORTED.search(str(error)):
            raise
    return await proceed(step, context.under("unconstrained:1"))
