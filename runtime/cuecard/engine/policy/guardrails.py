"""Applies a card's guardrails to what goes into it, what comes out, and its tool calls."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import count

from cuecard.cards.contracts import Guardrails
from cuecard.cards.models import AgentCard
from cuecard.engine.calls import arguments_of, refusal
from cuecard.engine.context import Context, Perform, Runnable, Step, ToolStep
from cuecard.engine.loading import Loaded
from cuecard.engine.policy.screening import PATTERNS, Retry, Screen
from cuecard.errors import RunError, ToolError
from cuecard.events import Event, Listener
from cuecard.messages import Message

# What members and tools say can be the answer word for word, so it is held back too.
_WITHHELD: dict[str, dict[str, object] | None] = {
    **dict.fromkeys(("text_streamed", "reasoning_streamed", "tool_progressed")),
    "model_finished": {"text": ""},
    "model_retried": {"error": ""},
    "tool_started": {"arguments": {}},
    "tool_finished": {"output": ""},
}


@dataclass(frozen=True)
class Guarded:
    """A Runnable."""

    runnable: Runnable
    guardrails: Guardrails
    code: Loaded

    async def __call__(self, messages: Sequence[Message], context: Context) -> Message:
        screen = Screen(self.guardrails, self.code, context)
        if self.guardrails.input:
            messages = await _screened_input(screen, messages, context)
            context = replace(context, steerable=False)
        if self.guardrails.tool_call or self.guardrails.tool_result:
            # Inherited, or a workflow's guardrails would see no call at all, and an agent could delegate past them.
            context = replace(context, inherited=(*context.inherited, partial(_around_tools, screen)))
        if not self.guardrails.output:
            return await self.runnable(messages, context)
        try:
            reply = await self._checked_answer(
                screen, messages, replace(context, listener=_withholding(context.listener))
            )
        except RunError as error:  # It may quote the answer.
            error.args = tuple(await screen.cleaned("output", [str(error)], context, PATTERNS))
            raise
        context.say(reply.text)
        return reply

    async def _checked_answer(self, screen: Screen, messages: Sequence[Message], context: Context) -> Message:
        history, speakers = context.conversation.messages, len(context.turn.speakers)
        remembers_input = isinstance(context.turn.snapshot.cards[context.agent], AgentCard)
        reply = await self.runnable(messages, context)
        # Drafts stay in the conversation only for as long as it takes to improve on them.
        drafts: list[Message] = []
        try:
            for attempt in count(1):
                drafts += history[-1:]
                try:
                    text = await screen.text("output", reply.text, context.under(f"output:{attempt}"))
                    break
                except Retry as retry:
                    if attempt > self.guardrails.max_retries:
                        raise screen.blocked(f"a guardrail of `{context.agent}` failed every answer: {retry}") from None
                    again = [*([] if remembers_input else map(replace, messages))]
                    again.append(Message("user", f"That answer cannot be given: {retry}. Answer again."))
                    drafts += again
                    del context.turn.speakers[speakers:]
                    reply = await self.runnable(again, context.under(f"retry:{attempt}"))
        finally:
            history[:] = [each for each in history if not any(each is draft for draft in drafts)]
        history.append(reply if text == reply.text else Message("assistant", text, reply.attachments))
        return history[-1]


async def _screened_input(screen: Screen, messages: Sequence[Message], context: Context) -> list[Message]:
    conversation = context.conversation
    # A history that comes from a workflow, a parent or a handoff has not been through these guardrails.
    if context.depth or context.turn.speakers:
        places = [index for index, each in conversation.numbered_history() if each.role == "user"]
        texts = await screen.cleaned("input", [conversation.messages[index].text for index in places], context)
        for index, text in zip(places, texts, strict=True):
            conversation.messages[index] = _with_text(conversation.messages[index], text)
    return [
        _with_text(each, await screen.text("input", each.text, context.under(f"input:{index}")))
        if each.role == "user"
        else each
        for index, each in enumerate(messages)
    ]


async def _around_tools(screen: Screen, step: Step, context: Context, proceed: Perform) -> Message:
    if not isinstance(step, ToolStep) or not step.tool:
        return await proceed(step, context)
    tool, call = step.tool.name, step.call
    try:
        arguments = await screen.arguments(arguments_of(call), context, tool)
    except (Retry, ToolError) as error:
        return refusal(call, f"`{tool}` was not run: {error}")
    checked = replace(step, call=replace(call, arguments=json.dumps(arguments, ensure_ascii=False)))
    listener = _withholding(context.listener) if screen.guardrails.tool_result else context.listener
    result = await proceed(checked, replace(context, listener=listener))
    return _with_text(result, await screen.text("tool_result", result.text, context, tool))


def _with_text(message: Message, text: str) -> Message:
    return message if text == message.text else replace(message, text=text)


def _withholding(listener: Listener) -> Listener:
    def listen(event: Event) -> None:
        if event.type not in _WITHHELD:
            listener(event)
        elif blanks := _WITHHELD[event.type]:
            listener(event.model_copy(update=blanks))

    return listen
