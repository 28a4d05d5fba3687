"""A reply that the provider stopped is never taken for an answer, and its calls never run."""

from cuecard.engine.context import Context, ModelStep, Perform, Step
from cuecard.errors import LimitError, RunError
from cuecard.messages import Message


async def whole_replies_only(step: Step, context: Context, proceed: Perform) -> Message:
    reply = await proceed(step, context)
    if reply.stop == "length" and not (isinstance(step, ModelStep) and step.may_be_cut):
        limit = "its length limit; raise `request_params.max_tokens`"
        raise LimitError(f"the reply of `{context.agent}` was cut off at {limit}")
    if reply.stop == "refusal":
        raise RunError(f"the reply of `{context.agent}` was stopped by the content filter of `{reply.model}`")
    return reply
