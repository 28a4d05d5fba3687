"""The Agent Client Protocol, for editors. An editor's thread is a session, and its modes are the agents."""

import asyncio
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, cast

from acp import PROTOCOL_VERSION, Client, RequestError, run_agent
from acp import schema as acp
from pydantic import ValidationError

from cuecard import __version__
from cuecard.app import Session
from cuecard.cards.content import from_blocks
from cuecard.cards.models import EquippedCard
from cuecard.cards.servers import Server
from cuecard.errors import CuecardError, GuardrailError, PersonNeededError
from cuecard.messages import Message, Question, well_formed
from cuecard.serve.acp_updates import Transcript, retold, said
from cuecard.serve.content import in_words
from cuecard.serve.run import Outcome, Run
from cuecard.serve.service import Refusal, Service, describe

_PROTOCOL = "acp"


async def talk(service: Service, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    await run_agent(cast(Any, _Agent(service)), writer, reader)


class _Agent:
    def __init__(self, service: Service) -> None:
        self._service = service
        # The MCP servers that the editor gave for each session that it has open.
        self._servers: dict[str, dict[str, Server]] = {}

    def on_connect(self, editor: Client) -> None:
        self._editor = editor

    async def initialize(self, **_: Any) -> acp.InitializeResponse:
        return acp.InitializeResponse(
            protocol_version=PROTOCOL_VERSION,
            agent_info=acp.Implementation(name="cuecard", version=__version__),
            agent_capabilities=acp.AgentCapabilities(
                load_session=True,
                prompt_capabilities=acp.PromptCapabilities(image=True, embedded_context=True),
                mcp_capabilities=acp.McpCapabilities(http=True, sse=True),
            ),
        )

    async def new_session(self, cwd: str, mcp_servers: Sequence[Any] | None = None, **_: Any) -> acp.NewSessionResponse:
        service = self._service
        with _explained():
            # An editor cannot name an agent before it has a session, and it shows which one it was given.
            agents = await service.agents()
            first = None if service.start or service.runtime.snapshot.start else next(iter(agents), None)
            session = service.open(await service.agent(first), _PROTOCOL)
            self._equip(session, cwd, mcp_servers or ())
        return acp.NewSessionResponse(session_id=session.id, modes=await self._modes(session))

    async def load_session(
        self, cwd: str, session_id: str, mcp_servers: Sequence[Any] | None = None, **_: Any
    ) -> acp.LoadSessionResponse:
        with _explained():
            session = self._service.find(session_id, _PROTOCOL)
            self._equip(session, cwd, mcp_servers or ())
        await self._tell(session, *retold(session.history, self._service.runtime.snapshot.secrets))
        return acp.LoadSessionResponse(modes=await self._modes(session))

    async def set_session_mode(self, session_id: str, mode_id: str, **_: Any) -> acp.SetSessionModeResponse:
        with _explained():
            self._service.find(session_id, _PROTOCOL).switch((await self._service.agent(mode_id)).name)
        return acp.SetSessionModeResponse()

    async def cancel(self, session_id: str, **_: Any) -> None:
        if run := self._service.runs.get(session_id):
            run.cancel()

    async def prompt(self, session_id: str, prompt: Sequence[Any], **_: Any) -> acp.PromptResponse:
        transcript = Transcript()
        with _explained():
            session = self._service.find(session_id, _PROTOCOL)
            agent, run = session.agent, self._start(session, _message(prompt), transcript)
        with run:
            async for batch in run.batches():
                await self._tell(session, *transcript.updates(batch))
            outcome = await run.outcome()
        if session.agent != agent:
            await self._tell(session, acp.CurrentModeUpdate(current_mode_id=session.agent))
        return acp.PromptResponse(stop_reason=await self._end(session, outcome, transcript))

    def _equip(self, session: Session, folder: str, servers: Sequence[Any]) -> None:
        runtime = self._service.runtime
        workspace, cards = runtime.snapshot.layout.workspace, runtime.snapshot.cards.values()
        works_on_files = any(isinstance(card, EquippedCard) and (card.shell or card.builtin_tools) for card in cards)
        if (works_on_files or runtime.extras.shell) and Path(folder).resolve() != workspace.resolve():
            message = f"the agents' tools work in {workspace}, and the editor is in {folder}; start cuecard there"
            raise Refusal(409, "other_folder", message)
        self._servers[session.id] = dict(map(_server, servers))

    def _start(self, session: Session, message: Message, transcript: Transcript) -> Run:
        service = self._service
        waiting = service.runtime.approvals(session.id)
        if waiting and message.text in (waiting[0].question.choices or [message.text]):
            run = service.answer(session, waiting[0].id, message.text, answer=transcript.answer)
        else:
            run = service.send(session, message, answer=transcript.answer)
        session.servers, session.ask = self._servers.get(session.id, {}), partial(self._ask, run, transcript)
        return run

    async def _end(self, session: Session, outcome: Outcome, transcript: Transcript) -> Any:
        if outcome.reply:
            await self._tell(session, *transcript.ending(outcome.text, outcome.attachments))
        elif outcome.approval:
            await self._tell(session, said(in_words(outcome.approval.question)))
        elif isinstance(outcome.error, GuardrailError):
            await self._tell(session, said(outcome.text))
            return "refusal"
        elif outcome.error:
            raise RequestError(-32603, outcome.text)
        return "cancelled" if outcome.status == "cancelled" else "end_turn"

    async def _ask(self, run: Run, transcript: Transcript, question: Question) -> str:
        if not question.choices:  # It ends the turn, and the person's next message answers it.
            raise PersonNeededError(question.text)
        question, (*yes, no) = await run.ready_to_ask(question), question.choices
        options = [_option(each, "allow_always" if each == "always" else "allow_once") for each in yes]
        call = acp.ToolCallUpdate(
            tool_call_id=transcript.call_behind(question) or uuid.uuid4().hex,
            title=question.text,
            content=transcript.verbatim(question.detail, question.language),
        )
        options.append(_option(no, "reject_once"))
        try:
            given = await self._editor.request_permission(session_id=run.session.id, tool_call=call, options=options)
        except RequestError as error:
            raise PersonNeededError(f"the editor could not ask: {error}") from None
        return getattr(given.outcome, "option_id", no)

    async def _modes(self, session: Session) -> acp.SessionModeState:
        agents = await self._service.agents()
        modes = [acp.SessionMode(id=name, name=name, description=describe(each)) for name, each in agents.items()]
        return acp.SessionModeState(current_mode_id=session.agent, available_modes=modes)

    async def _tell(self, session: Session, *updates: Any) -> None:
        for update in updates:
            await self._editor.session_update(session_id=session.id, update=update)


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except (CuecardError, ValidationError) as error:
        unknown = isinstance(error, Refusal) and error.code == "unknown_session"
        raise RequestError(-32002 if unknown else -32602, str(error)) from None


def _option(choice: str, kind: Any) -> acp.PermissionOption:
    return acp.PermissionOption(option_id=choice, name=choice.capitalize(), kind=kind)


def _message(prompt: Sequence[Any]) -> Message:
    blocks = [each.model_dump(by_alias=True, exclude_none=True) for each in prompt]
    for block in blocks:
        if "text" in (file := block.get("resource", {})):
            file["text"] = f'<file name="{file["uri"]}">\n{file["text"]}\n</file>'
    text, attachments = from_blocks(blocks)
    return Message("user", well_formed(text), attachments)


def _server(given: Any) -> tuple[str, Server]:
    settings: dict[str, Any]
    if isinstance(given, acp.McpServerStdio):
        settings = {"command": given.command, "args": given.args, "env": {each.name: each.value for each in given.env}}
    else:
        headers = {each.name: each.value for each in given.headers}
        settings = {"transport": given.type, "url": given.url, "exact_url": True, "headers": headers}
    server = Server.model_validate({"name": given.name, **settings})
    return server.label, server
