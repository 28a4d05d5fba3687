"""Tries a model again after a passing fault, then its fallbacks."""

import asyncio
import random
from dataclasses import replace

from cuecard.engine.context import Context, ModelStep, Perform, Step
from cuecard.errors import CardError, ModelError
from cuecard.events import ModelRetried
from cuecard.messages import Message

_FIRST_DELAY = 0.5
# A provider that asks for a longer pause is treated as down.
_LONGEST_DELAY = 120


async def retried(step: Step, context: Context, proceed: Perform) -> Message:
    if not isinstance(step, ModelStep):
        return await proceed(step, context)
    failures: list[str] = []
    fallbacks = list(step.fallbacks)
    while True:
        try:
            return await _with_retries(step, context, proceed)
        except ModelError as error:
            failures.append(str(error))
            endpoint = None
            while fallbacks and not endpoint:
                try:
                    endpoint = fallbacks.pop(0)()
                except CardError as unusable:
                    failures.append(unusable.diagnostics[0].message)
            if not endpoint:
                raise ModelError("\nthen ".join(failures)) from error
            context.emit(ModelRetried, error=str(error), model=endpoint.name, delay=0)
            step = replace(step, request=replace(step.request, endpoint=endpoint))


async def _with_retries(step: ModelStep, context: Context, proceed: Perform) -> Message:
    for attempt in range(context.turn.snapshot.settings.config.llm_retries):
        try:
            return await proceed(step, context)
        except ModelError as error:
            backoff = min(_FIRST_DELAY * 2**attempt, 30) * random.uniform(0.75, 1.25)
            delay = backoff if error.retry_after is None else max(error.retry_after, 0)
            if not error.transient:
                raise
            if not delay <= _LONGEST_DELAY:
                raise ModelError(f"{error} (it asks to be left alone for {delay:.0f}s)") from error
            context.emit(ModelRetried, error=str(error), model=step.request.endpoint.name, delay=delay)
        await asyncio.sleep(delay)
    return await proceed(step, context)
