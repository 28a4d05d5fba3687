"""Ask the model, run its calls, repeat. Everything else is a tool or a wrapper around the step."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count

from cuecard.concurrency import together
from cuecard.engine.context import Context, ModelStep, ToolStep
from cuecard.engine.conversation import cut_to_fit
from cuecard.errors import LimitError, RunError
from cuecard.messages import Message
from cuecard.tools.tool import Tool


@dataclass(frozen=True)
class Agent:
    # Complete but for the messages.
    ask: ModelStep
    # By every name that a model may call them.
    tools: Mapping[str, Tool]
    max_rounds: int
    parallel_calls: bool
    results_are_the_answer: bool


async def execute(agent: Agent, messages: Sequence[Message], context: Context) -> Message:
    history = context.conversation.messages
    history += messages
    for round in count(1):
        request = replace(agent.ask.request, messages=tuple(history))
        reply = await context.step(str(round), replace(agent.ask, request=request))
        if not reply.calls:
            history.append(reply)
            break
        if round > agent.max_rounds:
            raise LimitError(f"`{context.agent}` was still calling tools at its `max_iterations` of {agent.max_rounds}")
        results = await _run_calls(agent, reply, round, context)
        if agent.results_are_the_answer:
            reply = _as_answer(results)
            history += cut_to_fit([reply])
            break
    return reply


async def _run_calls(agent: Agent, reply: Message, round: int, context: Context) -> list[Message]:
    with context.conversation.answering(reply) as results:

        async def run(index: int) -> Message:
            call = reply.calls[index]
            step = ToolStep(call, agent.tools.get(call.name), agent.tools)
            results[index] = await context.step(f"{round}/{call.name.replace('/', '_')}:{index}", step)
            return results[index]

        indices = range(len(reply.calls))
        if agent.parallel_calls and len(indices) > 1:
            return await together(map(run, indices))
        return [await run(index) for index in indices]


def _as_answer(results: Sequence[Message]) -> Message:
    text = "\n".join(result.text for result in results)
    if any(result.failed for result in results):
        raise RunError(f"a tool whose result was to be the answer failed: {text}")
    return Message("assistant", text, tuple(each for result in results for each in result.attachments))
