"""Lets what the person types during a turn reach the model before its next reply."""

from dataclasses import replace

from cuecard.engine.context import Context, ModelStep, Perform, Step
from cuecard.events import TurnSteered
from cuecard.journal.history import messages_at
from cuecard.messages import Message


async def steered(step: Step, context: Context, proceed: Perform) -> Message:
    turn = context.turn
    if context.steerable and isinstance(step, ModelStep) and (turn.inbox or turn.past):
        said: list[Message] = []
        if turn.past and context.path in turn.past.steering:
            said = messages_at(turn.past.journal, turn.past.steering[context.path])
        elif turn.inbox and not (turn.past and (turn.past.abandoned or context.path in turn.past.steps)):
            said = [turn.inbox.popleft() for _ in range(len(turn.inbox))]
            turn.recorder.write("steered", context.agent, context.path, input=turn.recorder.stored(said))
        context.conversation.messages += said
        for message in said:
            context.emit(TurnSteered, text=message.text)
        step = replace(step, request=replace(step.request, messages=(*step.request.messages, *said)))
    return await proceed(step, context)
