"""Lets what the person types during a turn reach the model before its next reply."""

from dataclasses import replace

from cuecard.engine.context import Context, ModelStep, Perform, Step
from cuecard.events import TurnSteered
from cuecard.messages import Message


async def steered(step: Step, context: Context, proceed: Perform) -> Message:
    inbox = context.turn.inbox
    while inbox and context.steerable and isinstance(step, ModelStep):
        message = inbox.popleft()
        context.conversation.messages.append(message)
        context.emit(TurnSteered, text=message.text)
        step = replace(step, request=replace(step.request, messages=(*step.request.messages, message)))
    return await proceed(step, context)
