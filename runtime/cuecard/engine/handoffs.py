"""Passing the conversation on to another agent."""

from collections.abc import Sequence
from dataclasses import replace

from cuecard.engine.context import Context, ModelStep, Perform, Runnable, Step
from cuecard.engine.conversation import Conversation
from cuecard.errors import LimitError, ToolError
from cuecard.events import HandedOff
from cuecard.messages import Message
from cuecard.registry.entry import Entry
from cuecard.tools.tool import Arguments, Output, Tool

MAX_HANDOFFS = 10


def handoff_tool(target: Entry) -> Tool:
    async def call(arguments: Arguments, context: Context) -> Output:
        if context.conversation.passed_to:
            raise ToolError(f"the conversation is already going to `{context.conversation.passed_to}`")
        context.conversation.passed_to = target.name
        return Output(f"`{target.name}` has the conversation from here on.")

    description = f"Pass the conversation to `{target.name}`, which answers in your place. {target.description}"
    return Tool(
        f"transfer_to_{target.name}", description, {"type": "object", "properties": {}}, call, effect="delegates"
    )


def with_handoffs(agent: Runnable) -> Runnable:
    async def run(messages: Sequence[Message], context: Context) -> Message:
        conversation = context.conversation
        start, history = len(conversation.messages), conversation.history
        reply = await agent(messages, replace(context, wrappers=(_silent_once_passed, *context.wrappers)))
        if not (name := conversation.passed_to):
            return reply
        conversation.passed_to = None
        conversation.messages.pop()  # The silence that ended the agent's loop.
        if (count := context.path.count("/handoff:") + 1) > MAX_HANDOFFS:
            raise LimitError(f"the conversation was passed on more than the limit of {MAX_HANDOFFS} times in one turn")
        context.emit(HandedOff, to=name)
        runnable, opening = await context.turn.compiled(name), context.turn.snapshot.entries[name].opening
        if context.depth == 0:
            # What the person has told the new agent before, unless it is in this conversation already.
            known = name in context.turn.speakers or name == context.path.partition("/")[0]
            history = [*(() if known else context.turn.memory.get(name, ())), *history]
            context.turn.speakers.append(name)
        so_far, taken_over = conversation.messages[start:], Conversation(history, opening)
        own = replace(context.under(f"handoff:{count}"), agent=name, conversation=taken_over, wrappers=(), guards=())
        try:
            return await runnable(so_far, own)
        finally:
            if context.depth == 0 and taken_over.new:
                conversation.rewrite([*conversation.opening, *taken_over.history])
            else:
                conversation.messages[start:] = taken_over.new or so_far

    return run


async def _silent_once_passed(step: Step, context: Context, proceed: Perform) -> Message:
    if isinstance(step, ModelStep) and context.conversation.passed_to:
        return Message("assistant")
    return await proceed(step, context)
