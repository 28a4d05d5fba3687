"""OpenAI's chat API, where the model is a card. The client sends the whole conversation each time."""

import json
import re
import time
from collections.abc import AsyncIterator
from typing import Any, Literal

from fastapi import APIRouter, Request
from pydantic import BaseModel, Field
from sse_starlette import EventSourceResponse
from starlette.responses import JSONResponse, Response

from cuecard.cards.json_schema import JsonSchema
from cuecard.messages import Message, Usage
from cuecard.serve.answer import Answer
from cuecard.serve.content import Block, inline_file, message_of
from cuecard.serve.guard import error_body
from cuecard.serve.run import Outcome, Run
from cuecard.serve.service import Refusal, Service

router = APIRouter(prefix="/v1")

_DATA_URL = re.compile(r"data:([^;,]+)[^,]*;base64,")
_TAKEN_BACK = "the model failed partway and then gave another answer, so the text so far is void; ask again"


class _Part(BaseModel):
    type: Literal["text", "image_url", "file"]
    text: str = ""
    image_url: dict[str, str | None] = {}
    file: dict[str, str | None] = {}

    def block(self) -> Block:
        if self.type == "text":
            return self.text
        url = self.image_url.get("url") or self.file.get("file_data") or ""
        if not (head := _DATA_URL.match(url)):
            raise Refusal(400, "bad_attachment", "send images and files as base64 `data:` URLs; nothing is fetched")
        return inline_file(head[1], url[head.end() :], self.file.get("filename") or "")


class _Said(BaseModel):
    role: Literal["system", "developer", "user", "assistant"]
    content: str | list[_Part] | None = None

    def message(self) -> Message:
        blocks = [part.block() for part in self.content] if isinstance(self.content, list) else [self.content or ""]
        # The card has the system prompt. A client's own counts as something that the user said.
        return message_of(blocks, "assistant" if self.role == "assistant" else "user")


class _Schema(BaseModel):
    wanted: JsonSchema = Field(default={"type": "object"}, alias="schema")


class _Format(BaseModel):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: _Schema = _Schema()


class Completion(BaseModel):
    """Other fields, such as `temperature` and `tools`, are the card's to decide."""

    model: str
    messages: list[_Said] = Field(min_length=1)
    stream: bool | None = None
    stream_options: dict[str, Any] | None = None
    response_format: _Format | None = None
    n: Literal[1] | None = None
    tool_choice: Literal["none", "auto"] | None = None


@router.get("/models")
async def models(request: Request) -> Response:
    return JSONResponse({"object": "list", "data": list(map(_model, await request.app.state.service.agents()))})


@router.get("/models/{name:path}")
async def model(name: str, request: Request) -> Response:
    return JSONResponse(_model((await request.app.state.service.agent(name)).name))


@router.post("/chat/completions")
async def complete(asked: Completion, request: Request) -> Response:
    service: Service = request.app.state.service
    messages = [message for each in asked.messages if (message := each.message()).text or message.attachments]
    form, answer = asked.response_format, Answer()
    run = service.send(
        service.open(await service.agent(asked.model), "http", keep=False),
        messages,
        output=form.json_schema.wanted if form and form.type != "text" else None,
        streamed=bool(asked.stream),
        answer=answer,
        gone=request.scope["gone"],
    )
    about = {"id": f"chatcmpl-{run.session.id}", "created": int(time.time()), "model": asked.model}
    if asked.stream:
        with_usage = bool((asked.stream_options or {}).get("include_usage"))
        return EventSourceResponse(_chunks(run, answer, about, with_usage), sep="\n")
    outcome = await run.outcome()
    if outcome.status != "finished":
        # Left to itself, OpenAI's SDK would try again, and the tools would run twice.
        status = {"waiting": 409, "cancelled": 503, "failed": 502}[outcome.status]
        return JSONResponse(_error(outcome), status, {"X-Should-Retry": "false"})
    choice = {"index": 0, "message": {"role": "assistant", "content": outcome.text}, "finish_reason": "stop"}
    return JSONResponse(about | {"object": "chat.completion", "choices": [choice], "usage": _usage(outcome.usage)})


async def _chunks(run: Run, answer: Answer, about: dict[str, Any], with_usage: bool) -> AsyncIterator[bytes]:
    about = about | {"object": "chat.completion.chunk"}

    def chunk(finish: str | None = None, **delta: str) -> bytes:
        return _data(about | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]})

    with run:
        yield chunk(role="assistant", content="")
        async for batch in run.batches():
            if text := "".join(map(answer.piece, batch)):
                yield chunk(content=text)
        outcome = await run.outcome()
    if outcome.status != "finished":
        yield _data(_error(outcome))
    elif (rest := answer.rest(outcome.text)) is None:
        yield _data(error_body("answer_taken_back", _TAKEN_BACK))
    else:
        usage = _data(about | {"choices": [], "usage": _usage(outcome.usage)}) if with_usage else b""
        yield (chunk(content=rest) if rest else b"") + chunk("stop") + usage + b"data: [DONE]\n\n"


def _data(value: object) -> bytes:
    return f"data: {json.dumps(value)}\n\n".encode()


def _model(name: str) -> dict[str, object]:
    return {"id": name, "object": "model", "created": 0, "owned_by": "cuecard"}


def _error(outcome: Outcome) -> dict[str, object]:
    if approval := outcome.approval:
        return error_body("approval_needed", outcome.text, session=approval.session, approval=approval.id)
    return error_body(f"run_{outcome.status}", outcome.text)


def _usage(usage: Usage) -> dict[str, object]:
    return {
        "prompt_tokens": usage.input_tokens,
        "completion_tokens": usage.output_tokens,
        "total_tokens": usage.input_tokens + usage.output_tokens,
        "prompt_tokens_details": {"cached_tokens": usage.cache_read_tokens},
    }
