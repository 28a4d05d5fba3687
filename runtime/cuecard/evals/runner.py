"""Runs tests, several at a time, each in a conversation of its own."""

import asyncio
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from cuecard.app import Runtime, Session
from cuecard.cards.cases import Expect, Judge
from cuecard.concurrency import together
from cuecard.diagnostics import did_you_mean, listed
from cuecard.engine.children import PREFIX
from cuecard.errors import CardError, CuecardError, JournalError, RunError
from cuecard.evals.expectations import VERDICT, about_answer, about_steps, question_for
from cuecard.evals.recordings import Recording
from cuecard.evals.suite import CardTest, cards_behind
from cuecard.evals.wrappers import Halt, Mode, Observer, Player, Stale, StandIns
from cuecard.journal.records import Record
from cuecard.messages import Usage

# `failed` is an expectation that was not met, `error` a test that came to no verdict.
Status = Literal["passed", "failed", "error", "stale"]


@dataclass(frozen=True)
class Result:
    test: CardTest
    # As given to `--model`.
    model: str | None
    status: Status
    reasons: Sequence[str]
    answer: str | None
    # What the turn takes, whether or not it was played. `spent` is what this run paid for, judges included.
    usage: Usage
    spent: Usage
    steps: int
    played: bool
    seconds: float
    session: str
    fingerprint: str


@dataclass
class Runner:
    runtime: Runtime
    mode: Mode = "auto"
    # Each replaces the model of the card under test, and is the model of cards that name none.
    models: Sequence[str] = ()
    # For judges that name none. By default the first of `models`, so that all are judged alike.
    judge_model: str | None = None
    concurrency: int = 8
    timeout: float | None = None
    _offered: dict[str, set[str]] = field(default_factory=dict)

    async def run(
        self,
        tests: Sequence[CardTest],
        on_result: Callable[[Result], None] = lambda _: None,
        existing: Collection[CardTest] | None = None,
    ) -> list[Result]:
        """The results by model, then in the order given. Recordings forget tests that are not among `existing`."""
        runtime, slots = self.runtime, asyncio.Semaphore(self.concurrency)
        recordings = {path: Recording(path) for path in dict.fromkeys(test.recording for test in tests)}
        own = runtime.live.compiler.models.model
        default = self._default_model()
        self._offered.clear()

        async def run_one(test: CardTest, model: str | None) -> Result:
            async with slots:
                on_result(result := await self._run(test, model, recordings[test.recording]))
            return result

        results: list[Result] = []
        try:
            for model, group in self._rounds(tests, recordings, has_default=bool(default)):
                runtime.use_model(model or own)
                results += await together(run_one(test, model if self.models else None) for test in group)
        finally:
            runtime.use_model(own)
            for path, recording in recordings.items() if self.mode != "offline" else ():
                names = None if existing is None else {test.name for test in existing if test.recording == path}
                recording.save(None if self.models else default, names)
        return results

    def _rounds(
        self, tests: Sequence[CardTest], recordings: dict[Path, Recording], *, has_default: bool
    ) -> list[tuple[str | None, Sequence[CardTest]]]:
        """A runtime has one default model at a time."""
        if self.models or has_default or self.mode != "offline":
            return [(model, tests) for model in self.models] or [(None, tests)]
        groups: dict[str | None, list[CardTest]] = {}
        for test in tests:
            groups.setdefault(recordings[test.recording].default_model, []).append(test)
        return list(groups.items())

    def _default_model(self) -> str | None:
        models = self.runtime.live.compiler.models
        with suppress(CardError):
            endpoint = models.endpoint(models.name_for(None), need_key=False)
            return models.settings.environ.get("FAST_AGENT_MODEL") or endpoint.name
        return None

    async def _run(self, test: CardTest, model: str | None, recording: Recording) -> Result:
        began, seen, player = time.monotonic(), Observer(), Player(recording, self.mode, test.messages)
        fingerprint, session_id, answer = test.fingerprint(self.runtime.snapshot), "", None
        status: Status = "error"
        try:
            async with asyncio.timeout(self.timeout):
                await self._check_tool_names(test)
                session = self._session(test.card, model)
                session.wrappers, session_id = (seen, StandIns(test.case.tools), player), session.id
                answer, reasons = await self._answer(test, session, seen)
                # A judge costs money, and could not change the verdict of a test that has failed.
                if answer is not None and not reasons:
                    judges = test.case.expect.judge if test.case.expect else ()
                    reasons = [each for judge in judges if (each := await self._judge(judge, test, answer, player))]
            status = "failed" if reasons else "passed"
        except JournalError:
            raise
        except CuecardError as error:
            status, reasons = "stale" if isinstance(error, Stale) else "error", [str(error)]
        except TimeoutError:
            reasons = [f"no verdict within {self.timeout:g}s"]
        finally:
            recording.note(test.name, model, player.keys, whole=status != "error")
        snapshot, journal = self.runtime.snapshot, self.runtime.journal
        mask = snapshot.secrets.mask
        if head := journal.head(session_id):
            verdict = mask({"test": test.name, "verdict": status, "reasons": reasons, "model": seen.model})
            journal.append(Record(head, session_id, "", "tested", test.card, "", snapshot.digest, data=verdict), {})
        return Result(
            test,
            model,
            status,
            mask(reasons),
            mask(answer),
            sum(seen.usages, Usage()),
            player.spent,
            len(seen.usages) + len(seen.calls),
            bool(player.played and not player.taken),
            time.monotonic() - began,
            session_id,
            fingerprint,
        )

    def _session(self, card: str, model: str | None) -> Session:
        session = self.runtime.session(card, label="test")
        session.model = model
        return session

    async def _answer(self, test: CardTest, session: Session, seen: Observer) -> tuple[str | None, list[str]]:
        """The answer, and the expectations that were not met."""
        expect, answer = test.case.expect or Expect(), None
        try:
            answer = (await session.send(test.messages)).text
            reasons = [f"the turn did not fail with `{expect.fails}`"] if expect.fails else about_answer(expect, answer)
        except RunError as error:
            if not expect.fails or expect.fails.casefold() not in str(error).casefold():
                raise seen.halt or error from None
            reasons = []
        if seen.halt:
            raise seen.halt
        return answer, [*reasons, *about_steps(expect, seen)]

    async def _judge(self, judge: Judge, test: CardTest, answer: str, player: Player) -> str | None:
        names_one = getattr(self.runtime.snapshot.cards.get(judge.card), "model", None)
        session = self._session(judge.card, None if names_one else self.judge_model or next(iter(self.models), None))
        session.wrappers = (seen := Observer(), player)
        try:
            verdict = (await session.send(question_for(judge, test.case, answer), output=VERDICT)).value
        except RunError as error:
            raise seen.halt or RunError(f"the judge `{judge.card}` failed: {error}") from None
        return None if verdict["passed"] else f"`{judge.card}` failed the answer: {verdict['reason']}"

    async def _check_tool_names(self, test: CardTest) -> None:
        """With a misspelt name, the real tool would run in place of its stand-in, and `never_calls` would hold."""
        expect = test.case.expect or Expect()
        if not (named := [*test.case.tools, *(each.tool for each in (*expect.calls, *expect.never_calls))]):
            return
        if test.card not in self._offered:
            names: set[str] = set()
            for entry in cards_behind(self.runtime.snapshot, self.runtime.live.registry.choose(test.card)):
                tools, failures = await self._session(entry.name, None).tools()
                if failures:
                    raise Halt(f"the tools of `{entry.name}` are not known: {'; '.join(failures.values())}")
                names.update(name for tool in tools for name in (tool.name, tool.name.removeprefix(PREFIX)))
            self._offered[test.card] = names
        offered = self._offered[test.card]
        if unknown := next((name for name in named if name not in offered), None):
            help = did_you_mean(unknown, offered, f"there are {listed(sorted(offered)) or 'none'}")
            raise Halt(f"`{test.card}` has no tool named `{unknown}`; {help}")
