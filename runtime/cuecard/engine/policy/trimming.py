"""`trim_tool_history`: a finished turn is remembered as its prompt, its last round of calls and its answer."""

from collections.abc import Sequence

from cuecard.engine.context import Context, Runnable
from cuecard.messages import Message


def with_trimmed_history(agent: Runnable) -> Runnable:
    async def run(messages: Sequence[Message], context: Context) -> Message:
        history = context.conversation.messages
        start = len(history)
        reply = await agent(messages, context)
        if rounds := [index for index in range(start, len(history)) if history[index].calls]:
            history[rounds[0] : rounds[-1]] = [each for each in history[rounds[0] : rounds[-1]] if each.role == "user"]
        return reply

    return run
