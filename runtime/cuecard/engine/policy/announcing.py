"""Turns steps into events."""

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from cuecard.engine.context import Context, ModelStep, Perform, Step, ToolStep
from cuecard.events import (
    ModelFinished,
    ModelStarted,
    ReasoningStreamed,
    StepEvent,
    TextStreamed,
    ToolFinished,
    ToolStarted,
)
from cuecard.messages import Message
from cuecard.models.protocol import Channel, OnDelta

_DELTAS: dict[Channel, type[StepEvent]] = {"text": TextStreamed, "reasoning": ReasoningStreamed}


async def announced(step: Step, context: Context, proceed: Perform) -> Message:
    began = time.monotonic()
    if isinstance(step, ModelStep):
        context.emit(ModelStarted, model=step.request.endpoint.name)
        reply = await proceed(step, context)
        seconds = time.monotonic() - began
        context.emit(ModelFinished, model=reply.model, text=reply.text, usage=reply.spent, seconds=seconds)
        return reply
    if not isinstance(step, ToolStep):
        return await proceed(step, context)
    context.emit(ToolStarted, tool=step.call.name, arguments=_parsed(step.call.arguments))
    result = Message("tool", "interrupted", failed=True)
    try:
        result = await proceed(step, context)
        return result
    finally:
        seconds = time.monotonic() - began
        context.emit(ToolFinished, tool=step.call.name, output=result.text, failed=result.failed, seconds=seconds)


@contextmanager
def streaming(context: Context) -> Iterator[OnDelta]:
    """Announces the pieces of one reply. A secret is masked even when it comes in two of them."""
    secrets = context.turn.snapshot.secrets
    held: dict[Channel, str] = {}

    def on_delta(channel: Channel, text: str) -> None:
        if secrets:
            text, held[channel] = secrets.split_stream(held.get(channel, "") + text)
        if text:
            context.emit(_DELTAS[channel], text=text)

    yield on_delta
    for channel, text in held.items():
        if text:
            context.emit(_DELTAS[channel], text=text)


def _parsed(arguments: str) -> Any:
    try:
        return json.loads(arguments)
    except (ValueError, RecursionError):
        return arguments
