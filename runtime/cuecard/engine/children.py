"""A card as a Tool of another."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from typing import Any

from cuecard.cards.json_schema import violations
from cuecard.cards.models import AgentCard, ModelCard
from cuecard.engine.context import Context, Runnable
from cuecard.engine.conversation import Conversation
from cuecard.errors import CardError, RunError, ToolError
from cuecard.messages import Message, well_formed
from cuecard.registry.entry import Entry
from cuecard.tools.tool import Arguments, Output, Tool

PREFIX = "agent__"
MAX_DEPTH = 8
MAX_DELEGATIONS = 2_000

_MESSAGE_SCHEMA = {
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
        message = Message("user", well_formed(_rendered(arguments, child)))
        _count_delegation(child.name, context)
        async with slots:
            conversation = Conversation(_seed(parent, child, context))
            own = Context(context.turn, child.name, context.path, conversation, context.depth + 1)
            own = replace(own, tool_result_mode=mode if mode in ("postprocess", "passthrough") else None)
            try:
                async with asyncio.timeout(parent.child_timeout_sec):
                    reply = await (await compiled(child.name))([message], own)
            except TimeoutError:
                limit = f"{parent.child_timeout_sec:g}s (`child_timeout_sec`)"
                raise ToolError(f"`{child.name}` timed out after {limit}") from None
            except (RunError, CardError) as error:
                raise ToolError(f"`{child.name}` failed: {error}") from error
        if not reply.text.strip() and not reply.attachments:
            raise ToolError(f"`{child.name}` ended without an answer")
        if parent.history_merge_target == "child":
            context.turn.memory.add(child.name, conversation.new)
        elif parent.history_merge_target == "orchestrator":
            context.conversation.merged += conversation.new
        return Output(reply.text, reply.attachments)

    schema: dict[str, Any] = child.card.tool_input_schema or _MESSAGE_SCHEMA
    if selectable:
        schema = schema | {"properties": schema.get("properties", {}) | {"response_mode": _RESPONSE_MODE}}
    return Tool(PREFIX + child.name, child.description, schema, call)


def _rendered(arguments: dict[str, Any], child: Entry) -> str:
    schema = child.card.tool_input_schema
    text = arguments.get("message", arguments.get("text"))
    if schema is None:
        problems = [] if isinstance(text, str) and text.strip() else ["`message` is required, as text"]
    else:
        problems = violations(schema, arguments)
    if problems:
        raise ToolError(f"invalid arguments for `{PREFIX}{child.name}`: {'; '.join(problems[:20])}")
    if isinstance(text, str) and (schema is None or list(schema.get("properties", ())) == ["message"]):
        return text
    return json.dumps(arguments, sort_keys=True, ensure_ascii=False)


def _count_delegation(name: str, context: Context) -> None:
    if context.depth >= MAX_DEPTH:
        raise ToolError(f"`{name}` was not called: agents are at the depth limit of {MAX_DEPTH}")
    if context.turn.delegations >= MAX_DELEGATIONS:
        raise ToolError(f"`{name}` was not called: the turn is at its limit of {MAX_DELEGATIONS:,} agent calls")
    context.turn.delegations += 1


def _seed(parent: AgentCard, child: Entry, context: Context) -> Sequence[Message]:
    match parent.history_source:
        case "none":
            return ()
        case "messages":
            return child.opening
        case "child":
            return (*child.opening, *context.turn.memory.of(child.name))
        case "orchestrator":
            return context.conversation.messages
