"""A card that stands for an agent elsewhere, reached over A2A."""

import asyncio
import base64
import json
import uuid
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from cuecard.cards.content import from_blocks
from cuecard.cards.workflows import RemoteCard
from cuecard.concurrency import preload
from cuecard.engine.context import Context, ToolStep
from cuecard.engine.workflows.run import Run
from cuecard.errors import RunError, ToolError
from cuecard.messages import Attachment, Message, Question, ToolCall
from cuecard.tools.tool import Arguments, Output, Tool

if TYPE_CHECKING:
    from a2a.client import Client
    from a2a.types import Part

MAX_QUESTIONS = 20
_POLL_SECONDS = 0.25
_UNDER_WAY = ("unspecified", "submitted", "working")


async def call_remote(card: RemoteCard, run: Run) -> Message:
    """Each exchange is a step, and so is each question that the remote agent has for the person."""
    if not find_spec("a2a"):
        raise RunError(f"`{card.name}` needs the A2A SDK: pip install 'cuecard[serve]'")
    await preload("a2a.client")
    known = run.earlier[-1].provider_state.get("a2a", {}).get(card.url) if run.earlier else None
    request = run.request
    told = [*(() if known else run.earlier), *run.messages]
    if any(each.role == "assistant" for each in told):
        request = replace(request, text=_transcript(told))
    ids = {"context": known or "", "task": ""}
    for number in range(1, MAX_QUESTIONS + 1):
        tool = Tool("a2a", "", {}, partial(_exchange, card, request.attachments))
        call = ToolCall(f"a2a_{number}", tool.name, json.dumps({"message": request.text, **ids}))
        result = await run.context.step(f"{number}/a2a:0", ToolStep(call, tool))
        if result.failed:
            raise RunError(f"the remote agent `{card.name}` failed: {result.text}")
        # The ids are a part of the result so that the journal has them, for a turn that goes on later.
        head, _, text = result.text.partition("\n")
        try:
            state, ids["context"], ids["task"] = json.loads(head)
        except ValueError:
            raise RunError(f"the reply of `{card.name}` cannot be read once a guardrail has changed it") from None
        if state == "completed":
            return Message("assistant", text, result.attachments, provider_state={"a2a": {card.url: ids["context"]}})
        request = Message("user", await run.context.ask(Question(card.name, text)))
    raise RunError(f"the remote agent `{card.name}` asked more than the limit of {MAX_QUESTIONS} questions")


def _transcript(messages: Sequence[Message]) -> str:
    """For a conversation that the remote agent has not been a part of."""
    return "\n\n".join(f"{each.role}: {each.text}" for each in messages if each.text)


async def _exchange(card: RemoteCard, files: tuple[Attachment, ...], arguments: Arguments, context: Context) -> Output:
    import httpx2
    from a2a import types as a2a

    message = a2a.Message(
        message_id=uuid.uuid4().hex,
        context_id=arguments["context"],
        task_id=arguments["task"],
        role=a2a.Role.ROLE_USER,
        parts=parts_of(Message("user", arguments["message"], files)),
    )
    task = _Task()
    async with httpx2.AsyncClient(headers=card.headers, timeout=None) as http:
        try:
            async with asyncio.timeout(card.request_timeout_seconds):
                task.client = await _connect(card, http)
                async for update in task.client.send_message(a2a.SendMessageRequest(message=message)):
                    task.update(getattr(update, update.WhichOneof("payload") or "task"), context)
                while task.id and task.state in _UNDER_WAY:
                    await asyncio.sleep(_POLL_SECONDS)
                    task.update(await task.client.get_task(a2a.GetTaskRequest(id=task.id)), context)
        except TimeoutError:
            raise ToolError(f"no answer in {card.request_timeout_seconds:g}s (`request_timeout_seconds`)") from None
        finally:
            await task.abandon()
    return task.output()


async def _connect(card: RemoteCard, http: Any) -> "Client":
    from a2a.client import A2ACardResolver, ClientConfig, ClientFactory
    from httpx2 import URL

    found = await A2ACardResolver(http, card.url).get_agent_card(card.relative_card_path)
    if card.headers:  # They may hold credentials, which go only where the card sends them.
        here = [each for each in found.supported_interfaces if _origin(URL(each.url)) == _origin(URL(card.url))]
        if not here:
            raise ToolError("its agent card names another server than `url`, and `headers` are sent only to `url`")
        del found.supported_interfaces[:]
        found.supported_interfaces.extend(here)
    config = ClientConfig(
        streaming=card.streaming and not card.polling,
        polling=card.polling,
        httpx_client=http,
        supported_protocol_bindings=[card.transport] if card.transport else ["JSONRPC", "HTTP+JSON"],
        accepted_output_modes=list(card.accepted_output_modes),
    )
    return ClientFactory(config).create(found)


def _origin(url: Any) -> tuple[object, ...]:
    return url.scheme, url.host, url.port


class _Task:
    """What is known of the remote task, from the updates so far."""

    def __init__(self) -> None:
        self.client: Client | None = None
        self.id = self._context = ""
        self.state = "unspecified"
        self._note: Sequence[Part] = ()
        self._artifacts: dict[str, list[Part]] = {}

    def update(self, news: Any, context: Context) -> None:
        from a2a import types as a2a

        self._context = news.context_id or self._context
        if isinstance(news, a2a.Message):
            self.state, self._note = "completed", news.parts
        elif isinstance(news, a2a.TaskArtifactUpdateEvent):
            parts = self._artifacts.setdefault(news.artifact.artifact_id, [])
            parts[len(parts) if news.append else 0 :] = news.artifact.parts
            context.progress("".join(part.text for part in news.artifact.parts))
        else:
            self.id = news.id if isinstance(news, a2a.Task) else news.task_id
            self.state = a2a.TaskState.Name(news.status.state).removeprefix("TASK_STATE_").lower()
            self._note = news.status.message.parts
            self._artifacts |= {each.artifact_id: list(each.parts) for each in getattr(news, "artifacts", ())}

    async def abandon(self) -> None:
        from a2a.types import CancelTaskRequest

        if self.client and self.id and self.state in _UNDER_WAY:
            with suppress(Exception):  # What ended the wait is the failure to report.
                await asyncio.wait_for(self.client.cancel_task(CancelTaskRequest(id=self.id)), 2)

    def output(self) -> Output:
        answer = self._artifacts.values() if self.state == "completed" and self._artifacts else [self._note]
        read = list(map(_read, answer))
        text = "\n\n".join(each.text for each in read)
        if self.state not in ("completed", "input_required"):
            raise ToolError(f"its task ended as {self.state}: {text}".removesuffix(": "))
        head = json.dumps([self.state, self._context, self.id])
        return Output(f"{head}\n{text}", tuple(file for each in read for file in each.attachments))


def _read(parts: Iterable["Part"]) -> Output:
    """Text parts are the pieces of a stream, so nothing is put between them."""
    from google.protobuf.json_format import MessageToDict

    texts, files = list[str](), list[Attachment]()
    for part in parts:
        if part.HasField("raw"):
            text, more = from_blocks({"type": "file", "mimeType": part.media_type, "data": _base64(part.raw)})
            files += more
        else:
            text = json.dumps(MessageToDict(part.data), ensure_ascii=False) if part.HasField("data") else part.url
        texts.append(f"\n{text}" if text and texts else text or part.text)
    return Output("".join(texts), tuple(files))


def _base64(content: bytes) -> str:
    return base64.b64encode(content).decode()


def parts_of(message: Message) -> list["Part"]:
    from a2a.types import Part

    files = (
        Part(raw=base64.b64decode(each.data), media_type=each.media_type, filename=each.name)
        for each in message.attachments
    )
    return [Part(text=message.text), *files]
