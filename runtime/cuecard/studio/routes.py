"""What the page needs beyond the native API, which it uses to chat and to answer."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Annotated

from fastapi import APIRouter, Body, Query
from sse_starlette import EventSourceResponse
from starlette.responses import Response

from cuecard.events import Reloaded, TurnFailed, TurnFinished
from cuecard.messages import digest_of, to_json
from cuecard.serve.native import Found, Served
from cuecard.studio import cards, editing, results, runs

# Other processes write to the journal too, and send no event.
_PULSE_SECONDS = 2

Offset = Annotated[int, Query(ge=0, le=10**9)]
Text = Annotated[str, Body(embed=True)]

router = APIRouter(prefix="/api/studio")


def _json(value: object) -> Response:
    return Response(to_json(value), media_type="application/json", headers={"Cache-Control": "no-store"})


@router.get("/pulse")
async def pulse(service: Served) -> Response:
    """Values that change when a view must be drawn again."""
    runtime, news = service.runtime, asyncio.Event()

    async def beats() -> AsyncIterator[str]:
        stop = runtime.subscribe(lambda e: news.set() if isinstance(e, Reloaded | TurnFinished | TurnFailed) else None)
        try:
            while True:
                news.clear()
                state = {
                    "cards": digest_of(runtime.snapshot.digest, *map(str, runtime.diagnostics)),
                    "runs": [row.updated for row in runtime.journal.sessions(1, label=None)],
                    "waiting": len(runtime.journal.sessions(label=None, status="waiting")),
                }
                yield to_json(state)
                with suppress(TimeoutError):
                    await asyncio.wait_for(news.wait(), _PULSE_SECONDS)
        finally:
            stop()

    return EventSourceResponse(beats(), sep="\n")


@router.get("/cards")
async def list_cards(service: Served) -> Response:
    return _json(cards.listing(service.runtime))


@router.get("/graph")
async def graph(service: Served) -> Response:
    return _json(cards.graph(service.runtime))


@router.get("/card")
async def card(service: Served, file: str) -> Response:
    return _json(cards.details(service.runtime, file))


@router.put("/card")
async def save(service: Served, file: str, text: Text, digest: Text) -> Response:
    saved = editing.save(cards.path_of(service.runtime, file), text, digest)
    await service.runtime.live.catch_up()
    return _json({"digest": saved})


@router.post("/colours")
async def colours(file: str, text: Text) -> Response:
    return _json(editing.coloured(file, text))


@router.get("/runs")
async def list_runs(
    service: Served,
    q: str = "",
    agent: str | None = None,
    status: str | None = None,
    label: str | None = None,
    offset: Offset = 0,
) -> Response:
    label = "" if label == "own" else label
    return _json(runs.listing(service.runtime.journal, q, offset, agent=agent, status=status, label=label))


@router.get("/runs/{session}")
async def run(service: Served, session: str, offset: Offset = 0) -> Response:
    return _json(runs.waterfall(service.runtime.journal, session, offset))


@router.get("/runs/{session}/step")
async def step(service: Served, session: str, turn: int, path: str) -> Response:
    return _json(runs.step_details(service.runtime.journal, session, turn, path))


@router.get("/runs/{session}/diff/{other}")
async def diff(service: Served, session: str, other: str) -> Response:
    return _json(runs.card_diff(service.runtime.journal, session, other))


@router.post("/runs/{session}/fork")
async def fork(found: Found, turns: Annotated[int, Body(embed=True, ge=0)]) -> Response:
    return _json({"session": found.fork(turns).id})


@router.post("/runs/{session}/rerun")
async def rerun(service: Served, found: Found, step: Text) -> Response:
    return _json({"session": (await service.runtime.replay(found.id, start=step)).session})


@router.get("/approvals")
async def approvals(service: Served) -> Response:
    return _json(service.runtime.approvals())


@router.get("/results")
async def test_results(service: Served) -> Response:
    return _json(results.summary(service.runtime.journal))
