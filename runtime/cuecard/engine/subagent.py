"""The `subagent` tool: the same card again, on a task of its own and with an empty history."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Annotated, cast

from cuecard.cards.models import AgentCard
from cuecard.engine.children import delegate
from cuecard.engine.context import Context, Runnable
from cuecard.messages import Message
from cuecard.tools.functions import function_tool
from cuecard.tools.tool import Caller, Tool


def subagent_tool(
    helper: Callable[[str | None], Awaitable[Runnable]], card: AgentCard, slots: asyncio.Semaphore
) -> Tool:
    """`helper` gives the agent on the named model, or on its own, without this tool."""

    async def subagent(
        caller: Caller,
        message: Annotated[str, "The whole task. The helper sees nothing else of this conversation."],
        model: Annotated[str | None, "Another model for it, such as a faster one."] = None,
        label: Annotated[str | None, "A few words to show the person."] = None,
        include_user_message: Annotated[bool, "Also give it the user's latest message."] = False,
    ) -> str:
        """Hand a task to a helper that has your instructions and tools, and get back only its answer."""
        context = cast(Context, caller)
        latest = [each for each in context.conversation.messages if each.role == "user"][-1:]
        messages = [*(latest if include_user_message else ()), Message("user", message)]
        return (await delegate(lambda: helper(model), messages, context.child(context.agent), card, slots)).text

    return function_tool(subagent, "subagent", effect="delegates")
