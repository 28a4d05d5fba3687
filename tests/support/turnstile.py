"""Lets a card's Python tool wait inside a turn until the test releases it."""

import asyncio

_waiting = []


async def wait():
    _waiting.append(event := asyncio.Event())
    try:
        await event.wait()
    finally:
        _waiting.remove(event)


async def reached(turn):
    while not _waiting:
        assert not turn.done(), turn.result()
        await asyncio.sleep(0.001)


def release():
    for event in _waiting:
        event.set()
