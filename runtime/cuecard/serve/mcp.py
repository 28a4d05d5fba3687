"""Cards as the tools of an MCP server, in both generations of the protocol."""

import asyncio
import json
from collections import defaultdict
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from types import SimpleNamespace
from typing import Any, cast

import mcp_types as mcp
from mcp import MCPError
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import NotificationOptions, Server
from mcp.server.stdio import stdio_server
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler, ToolsListChanged

from cuecard import __version__
from cuecard.app import Session
from cuecard.engine.children import MESSAGE_SCHEMA, rendered
from cuecard.errors import CuecardError, PersonNeededError
from cuecard.events import Event, MemberStarted, ModelStarted, ToolProgressed, ToolStarted
from cuecard.messages import Attachment, Question
from cuecard.registry.entry import Entry
from cuecard.serve.run import Outcome, Run
from cuecard.serve.service import TOO_LARGE, Gone, Refusal, Service, describe
from cuecard.serve.stdio import lines

Context = ServerRequestContext[Any, Any]
_PROTOCOL = "mcp"


@dataclass
class _Connection:
    # By agent: the id of the conversation, and the lock that puts its calls in a row.
    sessions: dict[str, str] = field(default_factory=dict)
    locks: defaultdict[str, asyncio.Lock] = field(default_factory=lambda: defaultdict(asyncio.Lock))


async def talk(service: Service, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    async def write(text: str) -> None:
        writer.write(text.encode())

    async def texts() -> AsyncIterator[str]:
        async for line in lines(reader):
            if line is None:
                error = {"code": mcp.INVALID_REQUEST, "message": TOO_LARGE}
                await write(f"{json.dumps({'jsonrpc': '2.0', 'id': None, 'error': error})}\n")
            else:
                yield line.decode(errors="replace")

    server = CardServer(service)
    output = SimpleNamespace(write=write, flush=writer.drain)
    async with stdio_server(cast(Any, texts()), cast(Any, output)) as (read, written):
        await server.run(read, written, server.create_initialization_options())


class CardServer(Server[Any]):
    def __init__(self, service: Service) -> None:
        self._service = service
        self._connections = {"stdio": _Connection()}
        super().__init__(
            "cuecard",
            version=__version__,
            on_list_tools=self._list,
            on_call_tool=self._call,
            on_subscriptions_listen=self._listen,
        )
        self.add_notification_handler("notifications/initialized", mcp.NotificationParams, self._attend)

    def create_initialization_options(self, *_: Any, **__: Any) -> Any:
        return super().create_initialization_options(NotificationOptions(tools_changed=True))

    async def _attend(self, context: Context, params: object) -> None:
        """Lasts as long as a connection of the older generation, which is told of changes without asking."""
        key, own = _connection_key(context), _Connection()
        if key != "stdio" and self._connections.setdefault(key, own) is not own:
            return
        try:
            async for _ in self._changes():
                await context.session.send_tool_list_changed()
        finally:
            del self._connections[key]

    async def _listen(self, context: Context, params: Any) -> Any:
        async def publish() -> None:
            async for _ in self._changes():
                await bus.publish(ToolsListChanged())

        bus, publishing = InMemorySubscriptionBus(), asyncio.create_task(publish())
        try:
            return await ListenHandler(bus)(context, params)
        finally:
            publishing.cancel()

    async def _changes(self) -> AsyncIterator[None]:
        """Only those that a client can see. However many come while it is slow, they count as one."""
        changed, known = asyncio.Event(), self._tools()
        stop = self._service.when_changed(changed.set)
        try:
            while await changed.wait():
                changed.clear()
                if known != (known := self._tools()):
                    yield
        finally:
            stop()

    def _tools(self) -> list[mcp.Tool]:
        return [
            mcp.Tool(
                name=name,
                description=describe(agent),
                input_schema=agent.card.tool_input_schema or MESSAGE_SCHEMA,
                output_schema=_output_schema(agent),
            )
            for name, agent in self._service.served().items()
        ]

    async def _list(self, context: Context, params: object) -> mcp.ListToolsResult:
        await self._service.agents()
        return mcp.ListToolsResult(tools=self._tools())

    async def _call(self, context: Context, params: mcp.CallToolRequestParams) -> Any:
        service = self._service
        try:
            agent = await service.agent(params.name)
        except Refusal as refusal:
            raise MCPError(mcp.INVALID_PARAMS, str(refusal)) from None
        remembers = service.remember and agent.card.keeps_history
        connection = (self._connections.get(_connection_key(context)) if remembers else None) or _Connection()
        try:
            async with connection.locks[agent.name]:
                with await self._start(context, params, agent, connection) as run:
                    numbers = count(1)
                    async for batch in run.batches():
                        for text in filter(None, map(_progress, batch)):
                            await context.session.report_progress(next(numbers), message=text)
                    return _result(await run.outcome(), agent, context)
        except CuecardError as error:
            return mcp.CallToolResult(content=[mcp.TextContent(text=str(error))], is_error=True)

    async def _start(
        self, context: Context, params: mcp.CallToolRequestParams, agent: Entry, connection: _Connection
    ) -> Run:
        service = self._service
        gone: Gone | None = context.request and context.request.scope.get("gone")
        if params.request_state and params.input_responses:
            session = service.find(params.request_state, _PROTOCOL)
            for approval in service.runtime.approvals(session.id):
                if isinstance(given := params.input_responses.get(str(approval.id)), mcp.ElicitResult):
                    return service.answer(session, approval.id, _as_answer(given, approval.question), gone=gone)
            raise Refusal(404, "unknown_approval", "the question has already been answered")
        message = rendered(params.arguments or {}, agent, prefix="")
        run = service.send(await self._session(agent, connection), message, gone=gone)
        run.session.ask = partial(_ask, context, run) if _can_elicit(context) and not _is_stateless(context) else None
        return run

    async def _session(self, agent: Entry, connection: _Connection) -> Session:
        if known := connection.sessions.get(agent.name):
            session = self._service.find(known, _PROTOCOL)
            await self._service.cancel(session)  # A call that the client gave up may still be cleaning up.
            session.switch(agent.name)  # A handoff or a rename must not send this tool's calls to another card.
            return session
        lasts = any(connection is each for each in self._connections.values())
        session = self._service.open(agent, _PROTOCOL, keep=lasts)
        connection.sessions[agent.name] = session.id
        return session


def _connection_key(context: Context) -> str:
    if context.request is None:
        return "stdio"
    return "" if _is_stateless(context) else f"http:{context.request.headers.get('mcp-session-id')}"


def _is_stateless(context: Context) -> bool:
    return context.protocol_version >= "2026-07-28"


def _output_schema(agent: Entry) -> dict[str, Any] | None:
    # The older generation allows only objects.
    return schema if (schema := agent.card.output_schema) and schema.get("type") == "object" else None


def _progress(event: Event) -> str | None:
    match event:
        case ModelStarted():
            return f"{event.agent} is thinking"
        case ToolStarted():
            return f"{event.agent} calls {event.tool}"
        case MemberStarted():
            return f"{event.agent} runs {event.member}"
        case ToolProgressed():
            return event.text
    return None


def _result(outcome: Outcome, agent: Entry, context: Context) -> mcp.CallToolResult | mcp.InputRequiredResult:
    if (approval := outcome.approval) and _can_elicit(context) and _is_stateless(context):
        request = mcp.ElicitRequest(params=mcp.ElicitRequestFormParams(**_form(approval.question)))
        return mcp.InputRequiredResult(input_requests={str(approval.id): request}, request_state=approval.session)
    content = [mcp.TextContent(text=outcome.text), *map(_block, outcome.attachments)]
    if _output_schema(agent) and outcome.value is not None:
        return mcp.CallToolResult(content=content, structured_content=outcome.value)
    return mcp.CallToolResult(content=content, is_error=outcome.status != "finished")


def _block(file: Attachment) -> Any:
    if file.media_type.startswith("image/"):
        return mcp.ImageContent(data=file.data, mime_type=file.media_type)
    resource = mcp.BlobResourceContents(uri="cuecard:attachment", blob=file.data, mime_type=file.media_type)
    return mcp.EmbeddedResource(resource=resource)


def _can_elicit(context: Context) -> bool:
    offer = able.elicitation if (able := context.session.client_capabilities) else None
    return offer is not None and (offer.form is not None or offer.url is None)


async def _ask(context: Context, run: Run, question: Question) -> str:
    form = _form(await run.ready_to_ask(question))
    try:
        given = await context.session.elicit_form(**form, related_request_id=context.request_id)
    except MCPError as error:
        raise PersonNeededError(f"the client could not ask: {error}") from None
    return _as_answer(given, question)


def _form(question: Question) -> dict[str, Any]:
    answer = {"type": "string"} | ({"enum": list(question.choices)} if question.choices else {})
    schema = question.form or {"type": "object", "properties": {"answer": answer}, "required": ["answer"]}
    return {"message": f"{question.text}\n\n{question.detail}".strip(), "requested_schema": dict(schema)}


def _as_answer(given: mcp.ElicitResult, question: Question) -> str:
    if given.action != "accept" or given.content is None:
        return question.choices[-1] if question.choices else ""
    return json.dumps(given.content) if question.form else str(given.content.get("answer", ""))
