"""Each card as an A2A agent at `/a2a/NAME`. A context is a session, and a task is a turn of it."""

import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from copy import deepcopy
from typing import Any
from urllib.parse import quote

from a2a import types as a2a
from a2a.server.agent_execution import AgentExecutor, RequestContext
from a2a.server.context import ServerCallContext
from a2a.server.events import EventQueue
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.request_handlers.response_helpers import agent_card_to_dict
from a2a.server.routes import DefaultServerCallContextBuilder, create_jsonrpc_routes
from a2a.server.tasks import TaskStore, TaskUpdater
from a2a.utils.errors import UnsupportedOperationError
from cachetools import LRUCache
from google.protobuf.json_format import MessageToDict, ParseDict
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Route

from cuecard import __version__
from cuecard.app import Session
from cuecard.engine.workflows.remote import parts_of
from cuecard.errors import CuecardError
from cuecard.messages import Message, digest_of
from cuecard.serve.answer import Answer
from cuecard.serve.content import Block, in_words, inline_file, message_of
from cuecard.serve.run import Run
from cuecard.serve.service import Refusal, Service, describe

_PROTOCOL = "a2a"
_CARD_PATH = "/.well-known/agent-card.json"
_KEPT_TASK_BYTES = 64 * 2**20
# A client may name its own context, and whoever knows the name can join the conversation.
_SHORTEST_CONTEXT = 16


@asynccontextmanager
async def published(service: Service) -> AsyncIterator[list[Route]]:
    async def agent_card(request: Request) -> JSONResponse:
        agent = await service.agent(request.path_params.get("agent"))
        url = f"{request.base_url}a2a/{quote(agent.name)}"
        return JSONResponse(agent_card_to_dict(_card(agent.name, describe(agent), url)))

    any_agent = _card("cuecard", "Any of the cards.", "/a2a")
    handler = DefaultRequestHandler(_Executor(service), _Tasks(), any_agent, interrupted_task_timeout=60)
    try:
        yield [
            Route(_CARD_PATH, agent_card),
            Route(f"/a2a/{{agent:path}}{_CARD_PATH}", agent_card),
            *create_jsonrpc_routes(handler, "/a2a/{agent:path}", _Calls(), enable_v0_3_compat=True),
        ]
    finally:
        await handler.aclose()


def _card(name: str, description: str, url: str) -> a2a.AgentCard:
    about = {"name": name, "description": description}
    interfaces = [{"url": url, "protocolBinding": "JSONRPC", "protocolVersion": each} for each in ("1.0", "0.3")]
    facts = {
        "version": __version__,
        "supportedInterfaces": interfaces,
        "capabilities": {"streaming": True},
        "securitySchemes": {"token": {"httpAuthSecurityScheme": {"scheme": "Bearer"}}},
        "securityRequirements": [{"schemes": {"token": {}}}],
        "defaultInputModes": ["text/plain", "application/json", "image/*", "application/pdf"],
        "defaultOutputModes": ["text/plain"],
        "skills": [{"id": name, "tags": ["agent"], **about}],
    }
    return ParseDict(about | facts, a2a.AgentCard())


class _Calls(DefaultServerCallContextBuilder):
    def build(self, request: Request) -> ServerCallContext:
        context = super().build(request)
        context.state.update(agent=request.path_params["agent"], gone=request.scope["gone"])
        return context


class _Tasks(TaskStore):
    """The latest tasks. They are never listed, since a task's id is its key."""

    def __init__(self) -> None:
        self._tasks: LRUCache[str, a2a.Task] = LRUCache(
            _KEPT_TASK_BYTES, lambda task: min(task.ByteSize() + 2**12, _KEPT_TASK_BYTES // 8)
        )

    async def save(self, task: a2a.Task, context: ServerCallContext) -> None:
        self._tasks[task.id] = deepcopy(task)

    async def get(self, task_id: str, context: ServerCallContext) -> a2a.Task | None:
        return deepcopy(self._tasks.get(task_id))

    async def delete(self, task_id: str, context: ServerCallContext) -> None:
        self._tasks.pop(task_id, None)

    async def list(self, params: a2a.ListTasksRequest, context: ServerCallContext) -> a2a.ListTasksResponse:
        raise UnsupportedOperationError(message="tasks are not listed, since they may be other clients'")


class _Executor(AgentExecutor):
    def __init__(self, service: Service) -> None:
        self._service = service

    async def execute(self, context: RequestContext, event_queue: EventQueue) -> None:
        task, answer = _updater(context, event_queue), Answer()
        if not context.current_task:
            status = a2a.TaskStatus(state=a2a.TaskState.TASK_STATE_SUBMITTED)
            await event_queue.enqueue_event(a2a.Task(id=task.task_id, context_id=task.context_id, status=status))
        try:
            run = await self._start(context, answer)
        except CuecardError as error:
            # An answer that is none of the choices leaves the question open.
            end = task.requires_input if isinstance(error, Refusal) and error.code == "bad_answer" else task.reject
            await end(_note(task, str(error)))
        else:
            with run:
                await task.start_work()
                await _relay(run, answer, task)

    async def cancel(self, context: RequestContext, event_queue: EventQueue) -> None:
        await _updater(context, event_queue).cancel()  # The SDK cancels `execute`, and that the run.

    async def _start(self, context: RequestContext, answer: Answer) -> Run:
        service, state = self._service, context.call_context.state
        message = message_of([_block(part) for part in context.message.parts] if context.message else [])
        session = await self._session(state["agent"], context.context_id or "")
        detached = context.configuration and context.configuration.return_immediately
        how: dict[str, Any] = {"answer": answer, "gone": None if detached else state["gone"]}
        if context.current_task and (waiting := service.runtime.approvals(session.id)):
            return service.answer(session, waiting[0].id, message.text, **how)
        return service.send(session, message, **how)

    async def _session(self, name: str, context_id: str) -> Session:
        if len(context_id) < _SHORTEST_CONTEXT:
            raise Refusal(400, "weak_context", "the `contextId` could be guessed; use a UUID, or leave it out")
        agent, key = await self._service.agent(name), digest_of(name, context_id)[:32]
        with suppress(Refusal):
            return self._service.find(key, _PROTOCOL)
        return self._service.open(agent, _PROTOCOL, id=key)


async def _relay(run: Run, answer: Answer, task: TaskUpdater) -> None:
    begun = False
    async for batch in run.batches():
        if text := "".join(map(answer.piece, batch)):
            await task.add_artifact([a2a.Part(text=text)], "answer", append=begun)
            begun = True
    outcome = await run.outcome()
    if outcome.reply:
        # Without `append` it replaces what was streamed, which a retry has made void.
        rest = answer.rest(outcome.text)
        last = Message("assistant", outcome.text if rest is None else rest, outcome.attachments)
        await task.add_artifact(parts_of(last), "answer", append=begun and rest is not None, last_chunk=True)
        await task.complete()
    elif outcome.approval:
        await task.requires_input(_note(task, in_words(outcome.approval.question)))
    else:
        await (task.failed if outcome.error else task.cancel)(_note(task, outcome.text))


def _updater(context: RequestContext, queue: EventQueue) -> TaskUpdater:
    return TaskUpdater(queue, context.task_id or "", context.context_id or "")


def _note(task: TaskUpdater, text: str) -> a2a.Message:
    return task.new_agent_message([a2a.Part(text=text)])


def _block(part: a2a.Part) -> Block:
    match part.WhichOneof("content"):
        case "raw":
            return inline_file(part.media_type, part.raw, part.filename)
        case "data":
            return json.dumps(MessageToDict(part.data), ensure_ascii=False)
    return part.text or part.url
