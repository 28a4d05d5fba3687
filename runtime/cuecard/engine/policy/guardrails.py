"""Applies a card's guardrails to what goes into it, what comes out, and its tool calls."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import count
from typing import Any

from cuecard.cards.contracts import Guardrail, Guardrails, Stage
from cuecard.engine.calls import arguments_of, refusal
from cuecard.engine.context import Context, Perform, Runnable, Step, ToolStep
from cuecard.engine.loading import Loaded
from cuecard.engine.policy.checks import Finding, inspect_text
from cuecard.errors import GuardrailError, ToolError
from cuecard.events import (
    Event,
    GuardrailTripped,
    Listener,
    ModelFinished,
    ModelRetried,
    ReasoningStreamed,
    TextStreamed,
    ToolFinished,
    ToolProgressed,
)
from cuecard.messages import Message
from cuecard.tools.rules import matches


class _Retry(Exception):
    pass


@dataclass(frozen=True)
class Guarded:
    """A Runnable."""

    runnable: Runnable
    guardrails: Guardrails
    code: Loaded

    async def __call__(self, messages: Sequence[Message], context: Context) -> Message:
        if self.guardrails.input:
            context = replace(context, steerable=False)
            messages = [
                replace(each, text=await self._check("input", each.text, context.under(f"input:{index}")))
                if each.role == "user"
                else each
                for index, each in enumerate(messages)
            ]
        if self.guardrails.tool_call or self.guardrails.tool_result:
            # Inherited, or a workflow's guardrails would see no call at all, and an agent could delegate past them.
            context = replace(context, inherited=(*context.inherited, self._around_tools))
        return await (self._checked_answer if self.guardrails.output else self.runnable)(messages, context)

    async def _checked_answer(self, messages: Sequence[Message], context: Context) -> Message:
        history, quiet = context.conversation.messages, replace(context, listener=_withholding(context.listener))
        reply = await self.runnable(messages, quiet)
        # Drafts stay in the conversation only for as long as it takes to improve on them.
        drafts: list[Message] = []
        try:
            for attempt in count(1):
                drafts += history[-1:]
                try:
                    text = await self._check("output", reply.text, quiet.under(f"output:{attempt}"))
                    break
                except _Retry as retry:
                    if attempt > self.guardrails.max_retries:
                        raise GuardrailError(f"a guardrail of `{context.agent}` failed every answer: {retry}") from None
                    drafts.append(Message("user", f"That answer cannot be given: {retry}. Answer again."))
                    again = (
                        (*messages, drafts[-1])
                        if context.turn.snapshot.cards[context.agent].type not in ("agent", "smart")
                        else drafts[-1:]
                    )
                    reply = await self.runnable(again, quiet.under(f"retry:{attempt}"))
        finally:
            history[:] = [each for each in history if not any(each is draft for draft in drafts)]
        history.append(reply if text == reply.text else Message("assistant", text, reply.attachments))
        context.emit(TextStreamed, text=text)
        return history[-1]

    async def _around_tools(self, step: Step, context: Context, proceed: Perform) -> Message:
        if not isinstance(step, ToolStep) or not step.tool:
            return await proceed(step, context)
        tool, call = step.tool.name, step.call
        # A judge's own tool calls are not judged again.
        apart = replace(context, inherited=tuple(each for each in context.inherited if each != self._around_tools))
        try:
            arguments = await self._check_arguments(arguments_of(call), tool, apart)
        except (_Retry, ToolError) as error:
            return refusal(call, f"`{tool}` was not run: {error}")
        result = await proceed(
            replace(step, call=replace(call, arguments=json.dumps(arguments, ensure_ascii=False))), context
        )
        return replace(result, text=await self._check("tool_result", result.text, apart, tool))

    async def _check_arguments(self, arguments: Any, tool: str, context: Context) -> Any:
        for index, guardrail in enumerate(self.guardrails.tool_call):
            if any(matches(pattern, tool) for pattern in guardrail.tools):
                arguments = await self._apply_to_json(guardrail, arguments, context.under(f"tool_call:{index}"))
        return arguments

    async def _apply_to_json(self, guardrail: Guardrail, value: Any, context: Context) -> Any:
        """Patterns look at each value by itself, where JSON's escapes cannot hide a match. The others see the whole."""
        if guardrail.kind not in ("regex", "pii", "max_length"):
            text = json.dumps(value, ensure_ascii=False)
            if await self._apply(guardrail, "tool_call", text, context) != text:
                raise _Retry("a guardrail refused its arguments, which cannot be redacted in part")
            return value
        if isinstance(value, dict):
            return {key: await self._apply_to_json(guardrail, item, context) for key, item in value.items()}
        if isinstance(value, list):
            return [await self._apply_to_json(guardrail, item, context) for item in value]
        text = await self._apply(guardrail, "tool_call", str(value), context)
        return value if text == str(value) else text

    async def _check(self, stage: Stage, text: str, context: Context, tool: str = "") -> str:
        for index, guardrail in enumerate(getattr(self.guardrails, stage)):
            if not tool or any(matches(pattern, tool) for pattern in guardrail.tools):
                text = await self._apply(guardrail, stage, text, context.under(f"{stage}:{index}"))
        return text

    async def _apply(self, guardrail: Guardrail, stage: Stage, text: str, context: Context) -> str:
        finding: Finding | None = await inspect_text(guardrail, text, self.code.functions, context)
        if not finding:
            return text
        reason = guardrail.message or finding.reason
        verdict = {"stage": stage, "check": guardrail.kind, "action": guardrail.action}
        context.turn.recorder.write("guardrail_tripped", context.agent, context.path, **verdict)
        context.emit(GuardrailTripped, **verdict)
        if guardrail.action == "redact":
            return finding.redacted
        if guardrail.action == "retry":
            raise _Retry(reason)
        what = stage.replace("_", " ")
        raise GuardrailError(f"a `{guardrail.kind}` guardrail blocked the {what} of `{context.agent}`: {reason}")


def _withholding(listener: Listener) -> Listener:
    """What members and tools say can be the answer word for word, so it is held back too."""

    def listen(event: Event) -> None:
        if isinstance(event, TextStreamed | ReasoningStreamed | ToolProgressed):
            return
        blank = {ModelFinished: "text", ToolFinished: "output", ModelRetried: "error"}.get(type(event))
        listener(event.model_copy(update={blank: ""}) if blank else event)

    return listen
