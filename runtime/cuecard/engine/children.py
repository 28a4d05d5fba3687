"""A card as a Tool of another."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from cuecard.cards.json_schema import violations
from cuecard.cards.models import AgentCard, ModelCard
from cuecard.engine.context import Context, Runnable
from cuecard.errors import CardError, GuardrailError, RunError, ToolError
from cuecard.messages import Message, well_formed
from cuecard.registry.entry import Entry
from cuecard.tools.tool import Arguments, Output, Tool

PREFIX = "agent__"
MAX_DELEGATIONS = 2_000

MESSAGE_SCHEMA = {
    "type": "object",
    "properties": {"message": {"type": "string", "description": "The request, with all that is needed to meet it."}},
    "required": ["message"],
}
_RESPONSE_MODE = {
    "type": "string",
    "enum": ["inherit", "postprocess", "passthrough"],
    "description": "`passthrough` returns the agent's tool results as they are, instead of its answer.",
}


def child_tool(
    child: Entry, parent: AgentCard, slots: asyncio.Semaphore, compiled: Callable[[str], Awaitable[Runnable]]
) -> Tool:
    selectable = isinstance(child.card, ModelCard) and child.card.params.tool_result_mode == "selectable"

    async def call(arguments: Arguments, context: Context) -> Output:
        arguments = dict(arguments)
        mode = arguments.pop("response_mode", None) if selectable else None
        message = Message("user", well_formed(rendered(arguments, child)))
        mode = mode if mode in ("postprocess", "passthrough") else None
        own = context.child(child.name, _seed(parent, child, context), tool_result_mode=mode)
        reply = await delegate(lambda: compiled(child.name), [message], own, parent, slots)
        conversation, memory = own.conversation, context.turn.memory
        if parent.history_merge_target == "child":
            memory[child.name] = (*memory.get(child.name, ()), *conversation.new)
        elif parent.history_merge_target == "orchestrator":
            context.conversation.merged += conversation.new
        return Output(reply.text, reply.attachments)

    schema: dict[str, Any] = child.card.tool_input_schema or MESSAGE_SCHEMA
    if selectable:
        schema = schema | {"properties": schema.get("properties", {}) | {"response_mode": _RESPONSE_MODE}}
    return Tool(PREFIX + child.name, child.description, schema, call, effect="delegates")


async def delegate(
    compiled: Callable[[], Awaitable[Runnable]],
    messages: Sequence[Message],
    context: Context,
    parent: AgentCard,
    slots: asyncio.Semaphore,
) -> Message:
    """Runs a child within its parent's limits. Whatever goes wrong is a ToolError that names it."""
    name = context.agent
    context.turn.counts["agent calls"] += 1
    if context.turn.counts["agent calls"] > MAX_DELEGATIONS:
        raise ToolError(f"`{name}` was not called: the turn is at its limit of {MAX_DELEGATIONS:,} agent calls")
    try:
        async with slots, asyncio.timeout(parent.child_timeout_sec):
            reply = await (await compiled())(messages, context)
    except TimeoutError:
        raise ToolError(f"`{name}` timed out after {parent.child_timeout_sec:g}s (`child_timeout_sec`)") from None
    except (RunError, CardError) as error:
        if isinstance(error, GuardrailError) and error.is_above(context.depth):
            raise
        raise ToolError(f"`{name}` failed: {error}") from error
    if not reply.text.strip() and not reply.attachments:
        raise ToolError(f"`{name}` ended without an answer")
    return reply


def rendered(arguments: dict[str, Any], child: Entry, prefix: str = PREFIX) -> str:
    schema = child.card.tool_input_schema
    text = arguments.get("message", arguments.get("text"))
    if schema is None:
        problems = [] if isinstance(text, str) and text.strip() else ["`message` is required, as text"]
    else:
        problems = violations(schema, arguments)
    if problems:
        raise ToolError(f"invalid arguments for `{prefix}{child.name}`: {'; '.join(problems[:20])}")
    if isinstance(text, str) and (schema is None or list(schema.get("properties", ())) == ["message"]):
        return text
    return json.dumps(arguments, sort_keys=True, ensure_ascii=False)


def _seed(parent: AgentCard, child: Entry, context: Context) -> Sequence[Message]:
    match parent.history_source:
        case "none":
            return ()
        case "messages":
            return child.opening
        case "child":
            return (*child.opening, *context.turn.memory.get(child.name, ()))
        case "orchestrator":
            return context.conversation.messages
