"""Commands in and events out, one JSON object a line, for a program that embeds cuecard."""

import asyncio
import json
from collections import deque
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from itertools import count
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, ValidationError

from cuecard.app import Session
from cuecard.errors import CuecardError, PersonNeededError
from cuecard.events import Event, Reloaded
from cuecard.messages import Question, well_formed
from cuecard.serve.run import Run
from cuecard.serve.service import MAX_WAITING, TOO_LARGE, Refusal, Service, describe
from cuecard.serve.stdio import lines

_PROTOCOL = "rpc"


class Command(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    type: Literal["prompt", "steer", "cancel", "approve", "deny", "reload", "session", "agents"]
    # Comes back in the response.
    id: str | int | None = None
    message: str = ""
    agent: str | None = None
    session: str | None = None
    question: int | None = None
    answer: str | None = None


async def talk(service: Service, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    await _Rpc(service, writer).serve(reader)


class _Rpc:
    def __init__(self, service: Service, writer: asyncio.StreamWriter) -> None:
        self._service, self._writer = service, writer
        self._session: Session | None = None
        self._prompts: deque[Command] = deque()
        self._working: asyncio.Task[None] | None = None
        self._questions: dict[int, tuple[Question, asyncio.Future[str]]] = {}
        self._numbers = count(1)
        self._input_ended = False

    async def serve(self, reader: asyncio.StreamReader) -> None:
        """At the end of the input, the prompts that were sent are still answered."""
        stop = self._service.runtime.subscribe(self._tell_of_reload)
        try:
            async for line in lines(reader):
                await self._obey(line)
                await self._writer.drain()
            self._input_ended = True
            for _, answer in self._questions.values():
                if not answer.done():
                    answer.set_exception(PersonNeededError("the input has ended"))
            if self._working:
                await self._working
        finally:
            stop()
            if self._working:
                self._working.cancel()

    async def _obey(self, line: bytes | None) -> None:
        given: Any = None
        try:
            if line is None:
                raise Refusal(413, "too_large", TOO_LARGE)
            command = Command.model_validate(given := json.loads(line))
            if (facts := await self._carry_out(command)) is not None:
                self._respond(command.id, **facts)
        except (ValueError, RecursionError, CuecardError) as error:
            self._respond(given.get("id") if isinstance(given, dict) else None, error=_explained(error))

    async def _carry_out(self, command: Command) -> dict[str, Any] | None:
        service = self._service
        match command.type:
            case "prompt":
                if len(self._prompts) >= MAX_WAITING:
                    raise Refusal(429, "busy", f"{MAX_WAITING} prompts are already waiting")
                self._prompts.append(command)
                if not self._working or self._working.done():
                    self._working = asyncio.create_task(self._work())
                await asyncio.sleep(0)  # So that the next command finds it running.
                return None
            case "steer":
                service.steer(await self._current(), well_formed(command.message))
            case "cancel":
                while self._prompts:
                    self._respond(self._prompts.popleft().id, status="cancelled", error="the run was cancelled")
                if self._session:
                    await service.cancel(self._session)
            case "approve" | "deny":
                self._answer(command)
            case "reload":
                return (await service.runtime.reload()).model_dump(mode="json", exclude={"type"})
            case "agents":
                agents = (await service.agents()).values()
                return {"agents": [{"name": each.name, "description": describe(each)} for each in agents]}
            case "session":
                if self._working and not self._working.done():
                    raise Refusal(409, "session_busy", "the session is in the middle of a turn")
                if command.session:
                    self._session = service.find(command.session, _PROTOCOL)
                else:
                    self._session = service.open(await service.agent(command.agent), _PROTOCOL)
                session = await self._current(command.agent)
                return {"session": session.id, "agent": session.agent}
        return {}

    async def _current(self, agent: str | None = None) -> Session:
        if self._session is None:
            self._session = self._service.open(await self._service.agent(agent), _PROTOCOL)
        elif agent:
            self._session.switch((await self._service.agent(agent)).name)
        return self._session

    async def _work(self) -> None:
        with suppress(ConnectionError):  # No one reads the answers any more.
            while self._prompts:
                command = self._prompts.popleft()
                try:
                    self._respond(command.id, **await self._take_turn(command))
                except CuecardError as error:
                    self._respond(command.id, error=str(error))

    async def _take_turn(self, command: Command) -> dict[str, Any]:
        session = await self._current(command.agent)
        with self._service.send(session, command.message) as run:
            session.ask = partial(self._ask, run)
            async for batch in run.batches():
                self._writer.write("".join(f"{event.to_json()}\n" for event in batch).encode())
                await self._writer.drain()
            outcome = await run.outcome()
        facts = {"status": outcome.status, "session": session.id, "text" if outcome.reply else "error": outcome.text}
        return facts | ({"unread": outcome.unread} if outcome.unread else {})

    async def _ask(self, run: Run, question: Question) -> str:
        if self._input_ended:
            raise PersonNeededError("the input has ended")
        number, answer = next(self._numbers), asyncio.Future[str]()
        self._questions[number] = question, answer
        try:
            self._write({"type": "question", "question": number, **asdict(await run.ready_to_ask(question))})
            return await answer
        finally:
            del self._questions[number]

    def _answer(self, command: Command) -> None:
        question, answer = self._questions.get(command.question or 0, (None, None))
        if not question or not answer or answer.done():
            raise Refusal(404, "unknown_approval", "`question` must be the number of a question that is open")
        choices, text = question.choices, command.answer
        if command.type == "deny":
            text = choices[-1] if choices else ""
        elif text is None and choices:
            text = choices[0]
        if text is None or (choices and text not in choices):
            raise Refusal(409, "bad_answer", f"`answer` must be {' or '.join(choices) or 'given'}")
        answer.set_result(well_formed(text))

    def _tell_of_reload(self, event: Event) -> None:
        if isinstance(event, Reloaded):
            self._write(event.model_dump(mode="json"))

    def _respond(self, id: object, **facts: Any) -> None:
        self._write({"type": "response", "id": id, "ok": "error" not in facts, **facts})

    def _write(self, value: object) -> None:
        # As ASCII, so that no reader can take a character such as U+2028 for the end of a line.
        self._writer.write(f"{json.dumps(value)}\n".encode())


def _explained(error: Exception) -> str:
    if isinstance(error, ValidationError):
        return "; ".join(f"{'.'.join(map(str, each['loc'])) or 'the line'}: {each['msg']}" for each in error.errors())
    return str(error) if isinstance(error, CuecardError) else f"the line is not JSON: {error}"
