"""The native HTTP API. A session's id is its key, so nothing here lists sessions."""

import json
from collections.abc import AsyncIterator
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, Request
from fastapi.security import HTTPBearer
from pydantic import BaseModel, ConfigDict, Field
from sse_starlette import EventSourceResponse
from starlette.responses import JSONResponse, Response

from cuecard.app import Session
from cuecard.events import Event
from cuecard.messages import Attachment, Message, Question, Usage, well_formed
from cuecard.serve.content import inline_file, message_of
from cuecard.serve.run import Run
from cuecard.serve.service import Service, describe


class _Asked(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class File(_Asked):
    media_type: str
    data: str = Field(description="The content, in base64.")
    name: str = ""


class NewSession(_Asked):
    agent: str | None = Field(None, description="By default the start agent.")


class Steer(_Asked):
    message: str


class _Streamable(_Asked):
    stream: bool = Field(False, description="Send events as they happen. The last, `result`, is the Result.")


class Turn(_Streamable):
    message: str
    attachments: list[File] = []

    def said(self) -> Message:
        files = (inline_file(each.media_type, each.data, each.name) for each in self.attachments)
        return message_of([self.message, *files])


class NewRun(NewSession, Turn):
    pass


class Decision(_Streamable):
    answer: str = Field(description="One of the question's `choices`, JSON that fits its `form`, or any text.")


class Agent(BaseModel):
    name: str
    description: str
    input_schema: dict[str, Any] | None
    output_schema: dict[str, Any] | None


class Approval(BaseModel, from_attributes=True):
    id: int
    question: Question


class Result(BaseModel):
    status: Literal["finished", "waiting", "failed", "cancelled"]
    session: str
    text: str | None = Field(description="The answer, if the run finished.")
    value: Any = Field(description="The answer as data, if the card has an `output_schema`.")
    attachments: tuple[Attachment, ...]
    error: str | None
    approval: Approval | None
    unread: tuple[str, ...] = Field(description="What was sent to steer the run after its last model call.")
    usage: Usage
    snapshot: str | None = Field(description="The digest of the cards that the run used.")


class Said(BaseModel):
    role: Literal["user", "assistant"]
    text: str


class Conversation(BaseModel):
    id: str
    agent: str
    status: Literal["idle", "running", "waiting"]
    messages: list[Said]
    approvals: list[Approval]


class Health(BaseModel):
    status: Literal["ok", "stopping"]


class Cause(BaseModel):
    code: str
    message: str


class Problem(BaseModel):
    error: Cause


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


Served = Annotated[Service, Depends(_service)]


async def _session(session: str, service: Served) -> Session:
    return service.find(session, "http")


Found = Annotated[Session, Depends(_session)]

_REFUSED: dict[int | str, Any] = {"4XX": {"model": Problem}, 503: {"model": Problem}}
_RUNS: dict[str, Any] = {
    "response_model": Result,
    "responses": {200: {"content": {"text/event-stream": {}}}, 502: {"model": Result, "description": "It failed."}},
}
# The guard checks the token. This only puts it in the OpenAPI document.
router = APIRouter(prefix="/api", dependencies=[Depends(HTTPBearer(auto_error=False))], responses=_REFUSED)
open_router = APIRouter()


@open_router.get("/health", response_model=Health, responses={503: {"model": Health}})
async def health(service: Served) -> Response:
    return JSONResponse({"status": "stopping"}, 503) if service.draining else JSONResponse({"status": "ok"})


@router.get("/agents")
async def list_agents(service: Served) -> list[Agent]:
    return [
        Agent(
            name=name,
            description=describe(each),
            input_schema=each.card.tool_input_schema,
            output_schema=each.card.output_schema,
        )
        for name, each in (await service.agents()).items()
    ]


@router.post("/runs", **_RUNS)
async def run_once(asked: NewRun, service: Served, request: Request) -> Response:
    """The first turn of a new session."""
    return await take_turn(asked, service.open(await service.agent(asked.agent), "http", keep=False), service, request)


@router.post("/sessions", status_code=201)
async def open_session(asked: NewSession, service: Served) -> Conversation:
    return await read_session(service.open(await service.agent(asked.agent), "http"), service)


@router.get("/sessions/{session}")
async def read_session(found: Found, service: Served) -> Conversation:
    mask, approvals = service.runtime.snapshot.secrets.mask, await list_approvals(found, service)
    said = [Said(role=each.role, text=mask(each.text)) for each in found.history if each.role != "tool" and each.text]
    status: Any = "running" if found.id in service.runs else "waiting" if approvals else "idle"
    return Conversation(id=found.id, agent=found.agent, status=status, messages=said, approvals=approvals)


@router.post("/sessions/{session}/runs", **_RUNS)
async def take_turn(asked: Turn, found: Found, service: Served, request: Request) -> Response:
    run = service.send(found, asked.said(), streamed=asked.stream, gone=request.scope["gone"])
    return await _respond(run, asked.stream)


@router.post("/sessions/{session}/steer", status_code=204)
async def steer(asked: Steer, found: Found, service: Served) -> None:
    """Gives the running turn a message, which its agent reads before its next model call."""
    service.steer(found, well_formed(asked.message))


@router.post("/sessions/{session}/cancel", status_code=204)
async def cancel(found: Found, service: Served) -> None:
    await service.cancel(found)


@router.get("/sessions/{session}/approvals")
async def list_approvals(found: Found, service: Served) -> list[Approval]:
    return [Approval.model_validate(each) for each in service.runtime.approvals(found.id)]


@router.post("/sessions/{session}/approvals/{approval}", **_RUNS)
async def answer(approval: int, asked: Decision, found: Found, service: Served, request: Request) -> Response:
    """Answers a question, and goes on with the turn that waits for it."""
    run = service.answer(found, approval, well_formed(asked.answer), streamed=asked.stream, gone=request.scope["gone"])
    return await _respond(run, asked.stream)


async def _respond(run: Run, stream: bool) -> Response:
    if stream:
        return EventSourceResponse(_events(run), sep="\n")
    result = await _result_of(run)
    return Response(result.model_dump_json(), 502 if result.status == "failed" else 200, media_type="application/json")


async def _events(run: Run) -> AsyncIterator[bytes]:
    with run:
        async for batch in run.batches():
            yield "".join(map(_frame, batch)).encode()
        yield f"event: result\ndata: {json.dumps((await _result_of(run)).model_dump(mode='json'))}\n\n".encode()


def _frame(event: Event) -> str:
    return f"event: {event.type}\ndata: {event.to_json()}\n\n"


async def _result_of(run: Run) -> Result:
    outcome = await run.outcome()
    reply = outcome.reply
    return Result(
        status=outcome.status,
        session=run.session.id,
        text=outcome.text if reply else None,
        value=outcome.value,
        attachments=outcome.attachments,
        error=None if reply or outcome.approval else outcome.text,
        approval=Approval.model_validate(outcome.approval) if outcome.approval else None,
        unread=outcome.unread,
        usage=outcome.usage,
        snapshot=reply.snapshot if reply else None,
    )
