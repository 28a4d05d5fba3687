"""One card over many rows. Each row is a session whose id follows from the row, so the journal knows it again."""

import asyncio
import uuid
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any, NamedTuple

from cuecard.app import Reply, Runtime, Session
from cuecard.cards.files import read_once
from cuecard.cards.models import ModelCard
from cuecard.concurrency import cancelled
from cuecard.diagnostics import Diagnostic, Span
from cuecard.engine.context import Context, Perform, Step
from cuecard.engine.output import OutputType
from cuecard.errors import CardError, LimitError, PersonNeededError, RunError
from cuecard.evals.batch_output import Line, OutputFile
from cuecard.evals.rows import BadRow, Row, stream_rows
from cuecard.evals.suite import cards_behind, version_of
from cuecard.events import Event, ToolStarted
from cuecard.messages import Message, Usage, digest_of, to_json

# For each row that may run at once, how many may be waiting to be written behind a slow one.
_AHEAD = 16


class _Job(NamedTuple):
    number: int
    row: Row
    # A digest of all that is asked. The id adds where the output is, which may move without voiding what it holds.
    task: str
    id: str


@dataclass
class Tally:
    total: int
    done: int = 0
    failed: int = 0
    # Of `done`, those that the output already held.
    kept: int = 0
    usage: Usage = field(default_factory=Usage)


class Batch:
    def __init__(
        self,
        runtime: Runtime,
        rows: Path,
        *,
        agent: str | None = None,
        template: str | None = None,
        schema: Any = None,
        concurrency: int = 8,
        timeout: float | None = None,
        limit: int | None = None,
    ) -> None:
        """Reads the rows through once, so that a broken file or template is refused before anything is paid for."""
        self._runtime, self._rows, self._template, self._schema = runtime, rows, template, schema
        self._concurrency, self._timeout, self._limit = concurrency, timeout, limit
        self._agent = runtime.session(agent).agent
        self._slots = asyncio.Semaphore(concurrency)
        self.on_line: Callable[[Line], None] = lambda _: None
        self.tally = Tally(self._count())

    async def stream(self, write: Callable[[Line], object]) -> None:
        """With no file to go by, every row is run anew."""
        await self._in_order(map(self._result, islice(self._jobs(uuid.uuid4().hex), self._limit)), write)

    async def write_to(self, path: Path) -> None:
        """Goes on where an earlier run to this file stopped, and tries its failed rows again."""
        with OutputFile(path) as output:
            name = str(output.path)
            written, failed = self._survey(output, self._jobs(name))
            self.tally.total = max(self.tally.total, written)
            self.tally.done = self.tally.kept = written - failed
            if failed:
                await self._mend(output, self._jobs(name))
            rest = islice(self._jobs(name), written, self._limit and max(self._limit, written))
            await self._in_order(map(self._result, rest), output.write)

    def _count(self) -> int:
        if (file := read_once(self._rows, 0)).problem and file.problem[0] != "file-too-large":
            file.readable()
        total, usable, first = 0, False, Diagnostic("bad-data", "the file has no rows", Span(self._rows))
        for total, row in enumerate(stream_rows(self._rows), 1):
            try:
                usable = usable or bool(row.message(self._template))
            except BadRow as problem:
                if total == 1:
                    first = Diagnostic("bad-data", f"no row can be used: {problem}", Span(self._rows, row.line))
        if not usable:
            raise CardError(first)
        return min(total, self._limit or total)

    def _jobs(self, name: str) -> Iterator[_Job]:
        work = to_json([version_of(self._runtime.snapshot, self._agent), self._agent, self._template, self._schema])
        work, place = digest_of(work, *self._models()), digest_of(name)[:12]
        for number, row in enumerate(stream_rows(self._rows), 1):
            task = digest_of(work, str(number), to_json(row.values))[:20]
            yield _Job(number, row, task, task + place)

    def _models(self) -> Iterator[str]:
        models = self._runtime.live.compiler.models
        for entry in cards_behind(self._runtime.snapshot, self._agent):
            if isinstance(entry.card, ModelCard):
                with suppress(CardError):  # It is reported if the card is run.
                    yield to_json(models.name_for(entry.models(models)[0]))

    def _survey(self, output: OutputFile, jobs: Iterator[_Job]) -> tuple[int, int]:
        """How many lines there are, and how many of them are failures."""
        written = failed = 0
        for line, job in zip_longest(output.lines(), jobs):
            if line is None:
                break
            if not job or ("error" not in line and not str(line["id"]).startswith(job.task)):
                message = "this result is of another row, card, model or template, so the batch cannot go on from it"
                output.refuse(written + 1, message, "name another --output, or delete this file to start over")
            written, failed = written + 1, failed + ("error" in line)
        return written, failed

    async def _mend(self, output: OutputFile, jobs: Iterator[_Job]) -> None:
        """A stop in the middle loses nothing: the old file stands, and the journal has the new answers."""

        async def mended(line: Line, job: _Job) -> Line:
            return await self._result(job) if "error" in line else line

        with output.rewritten() as write:
            await self._in_order(map(mended, output.lines(), jobs), write)

    async def _in_order(self, work: Iterable[Coroutine[Any, Any, Line]], write: Callable[[Line], object]) -> None:
        waiting: deque[asyncio.Task[Line]] = deque()
        try:
            for each in work:
                waiting.append(asyncio.create_task(each))
                if len(waiting) >= self._concurrency * _AHEAD:
                    write(await waiting[0])
                    waiting.popleft()
            while waiting:
                write(await waiting[0])
                waiting.popleft()
        finally:
            for task in waiting:
                task.cancel()
            for task in waiting:
                await cancelled(task)

    async def _result(self, job: _Job) -> Line:
        line: Line = {"row": job.number, "id": job.id, "input": job.row.values}
        try:
            async with self._slots:
                line |= await self._answer(job)
        except (BadRow, RunError, PersonNeededError) as error:
            line["error"] = f"line {job.row.line}: {error}" if isinstance(error, BadRow) else str(error)
            self.tally.failed += 1
        self.tally.done += 1
        masked: Line = self._runtime.snapshot.secrets.mask(line)
        self.on_line(masked)
        return masked

    async def _answer(self, job: _Job) -> Line:
        message = job.row.message(self._template)
        session = self._runtime.session(self._agent, id=job.id, label="batch")
        try:
            async with asyncio.timeout(self._timeout):
                reply = None if session.status == "new" else await _finished(session)
                reply = reply or await session.send(message, output=self._schema)
        except TimeoutError:
            raise LimitError(f"the row timed out after {self._timeout:g}s (`--timeout`)") from None
        finally:
            self.tally.usage += session.usage
        usage = reply.usage
        counts = {"input_tokens": usage.input_tokens, "output_tokens": usage.output_tokens, "cost": usage.cost}
        typed = self._schema or self._runtime.snapshot.cards[session.agent].output_schema
        return {"output": OutputType.of({}).read(reply.text)[1] if typed else reply.text, "usage": counts}


async def _finished(session: Session) -> Reply | None:
    """None if the row must start over: its fault lies in replies that the journal would give again and again."""
    new_steps: list[Step] = []
    events: list[Event] = []

    def note(step: Step, context: Context, proceed: Perform) -> Awaitable[Message]:
        new_steps.append(step)
        return proceed(step, context)

    session.wrappers = (note,)
    try:
        return await session.finish(listener=events.append)
    except RunError:
        # Starting over would repeat what tools have done.
        if new_steps or any(isinstance(each, ToolStarted) for each in events):
            raise
    session.take_back()
    return None
