"""Finds the cases of every card, and knows what each of them depends on."""

import io
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from pydantic import ValidationError

from cuecard.cards.cases import CASE_SUFFIXES, Case, CaseFile
from cuecard.cards.content import attached
from cuecard.cards.files import Inputs, absolute
from cuecard.cards.nodes import locate
from cuecard.cards.validation import validate
from cuecard.cards.yaml_tree import parse_yaml
from cuecard.diagnostics import Diagnostic, Span, did_you_mean, errors_in
from cuecard.errors import CardError
from cuecard.evals.rows import BadRow, Row, read_rows
from cuecard.messages import Message, digest_of
from cuecard.registry.entry import Entry
from cuecard.registry.registry import Registry
from cuecard.registry.snapshot import Snapshot
from cuecard.secrets import Secrets

Locate = Callable[..., Span | None]

_NAME_LENGTH = 60
_behaviours: WeakKeyDictionary[Entry, str] = WeakKeyDictionary()


@dataclass(frozen=True)
class CardTest:
    """A case, ready to run."""

    card: str
    # Unique among the card's tests.
    name: str
    case: Case
    messages: tuple[Message, ...]
    at: Span
    recording: Path

    @property
    def id(self) -> str:
        return f"{self.card}: {self.name}"

    def fingerprint(self, snapshot: Snapshot) -> str:
        """Changes with every edit that could change the verdict."""
        cards = (self.card, *(judge.card for judge in (self.case.expect.judge if self.case.expect else ())))
        versions = (version_of(snapshot, name) for name in cards if name in snapshot.entries)
        return digest_of(repr(self.case), *(each.digest for each in self.messages), snapshot.settings.digest, *versions)


@dataclass
class Suite:
    """The files are read through the registry, so its watcher covers them too."""

    inputs: Inputs
    tests: list[CardTest] = field(default_factory=list)
    problems: list[Diagnostic] = field(default_factory=list)


def load_suite(registry: Registry) -> Suite:
    suite, snapshot = Suite(Inputs(registry.files)), registry.snapshot
    for entry in snapshot.entries.values():
        names: Counter[str] = Counter()
        for case, folder, where in _cases_of(entry, suite):
            try:
                tests = list(_tests_from(case, entry, folder, where, suite))
                _check_judges(case, snapshot, where)
            except CardError as error:
                suite.problems += (replace(each, at=each.at or where()) for each in error.diagnostics)
                continue
            for test in tests:
                name = snapshot.secrets.mask(test.name)
                names[name] += 1
                suite.tests.append(replace(test, name=name if names[name] == 1 else f"{name} ({names[name]})"))
    suite.problems += _orphans(registry)
    return suite


def case_files(card: Path) -> list[Path]:
    return [card.with_name(card.stem + suffix) for suffix in CASE_SUFFIXES]


def cards_behind(snapshot: Snapshot, name: str) -> list[Entry]:
    """The cards that a turn with this one can run. ToolCards go to the start agent, or an agent in it."""
    own = snapshot.reachable([name])
    host = snapshot.entries[snapshot.start or name]
    hosts = [host] if host.card.type in ("agent", "smart") else snapshot.reachable([host.name])
    equipped = name not in snapshot.tool_cards and not set(hosts).isdisjoint(own)
    return snapshot.reachable([name, *snapshot.tool_cards]) if equipped else own


def version_of(snapshot: Snapshot, name: str) -> str:
    """A digest of all the cards behind this one, without their tests."""
    return digest_of(*sorted(map(_behaviour, cards_behind(snapshot, name))))


def _behaviour(entry: Entry) -> str:
    if entry not in _behaviours:
        pulled_in = (file.digest for file in entry.files if file.path != entry.path and not file.holds_secrets)
        fields = entry.card.model_dump_json(
            exclude={"tests"}, exclude_unset=True, fallback=lambda function: getattr(function, "__qualname__", "")
        )
        # A key that was replaced changes no answer.
        _behaviours[entry] = digest_of(Secrets(entry.variables.secrets).mask(fields), *pulled_in)
    return _behaviours[entry]


def _cases_of(entry: Entry, suite: Suite) -> Iterator[tuple[Case, Path, Locate]]:
    folder = entry.path.parent
    for index, case in enumerate(entry.card.tests):
        yield case, folder, partial(entry.locate, "tests", index)
    for file in map(suite.inputs.read, case_files(entry.path)):
        if file.missing:
            continue
        problems: list[Diagnostic] = []
        try:
            fields = parse_yaml(file, problems)
            found = validate(CaseFile, fields, problems, "a test file")
        except CardError as error:
            problems += (
                replace(each, help="list the cases under `tests:`") if each.code == "not-a-mapping" else each
                for each in error.diagnostics
            )
        suite.problems += problems
        if not errors_in(problems) and found:
            for index, case in enumerate(found.tests):
                yield case, folder, partial(locate, fields, "tests", index)


def _tests_from(case: Case, entry: Entry, folder: Path, where: Locate, suite: Suite) -> Iterator[CardTest]:
    recording = entry.path.with_name(f"{entry.name if entry.fields is None else entry.path.stem}.recording.json")

    def ready(case: Case, at: Span) -> CardTest:
        said = Message("user", case.input or "")
        name = case.name or " ".join(said.text[: 4 * _NAME_LENGTH].split())[:_NAME_LENGTH].strip()
        for index, path in enumerate(case.attach):
            if (file := suite.inputs.read(absolute(path, folder))).problem:
                file.readable(where("attach", index))
            said = attached(said, file.content, path)
        earlier = (
            m for each in case.history for m in (Message("user", each.user), Message("assistant", each.assistant))
        )
        return CardTest(entry.name, name, case, (*earlier, said), at, recording)

    if not case.data:
        yield ready(case, where() or Span(entry.path))
        return
    data = suite.inputs.read(absolute(case.data, folder)).readable(where("data"))
    if not (rows := list(read_rows(io.StringIO(data.text), data.path))):
        raise CardError(
            Diagnostic("bad-data", f"`{case.data}` has no rows", where("data"), "add some under its header")
        )
    for row in rows:
        try:
            yield ready(_for_row(case, row), Span(data.path, row.line))
        except BadRow as problem:
            suite.problems.append(Diagnostic("bad-data", str(problem), data.line_span(row.line)))


def _for_row(case: Case, row: Row) -> Case:
    def filled(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: filled(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [filled(item) for item in value]
        return row.fill(value) if isinstance(value, str) else value

    message = row.message(case.input)
    try:
        return Case.model_validate(filled(case.model_dump(exclude_unset=True, exclude={"data"})) | {"input": message})
    except ValidationError as error:
        first = error.errors()[0]
        raise BadRow(f"with this row, `{'.'.join(map(str, first['loc']))}` is not valid: {first['msg']}") from None


def _check_judges(case: Case, snapshot: Snapshot, where: Locate) -> None:
    for index, judge in enumerate(case.expect.judge if case.expect else ()):
        if judge.card not in snapshot.entries:
            help = did_you_mean(judge.card, snapshot.entries, "write `judge: {card: NAME, criteria: TEXT}`")
            at = where("expect", "judge", index, "card")
            raise CardError(Diagnostic("unknown-agent", f"no card is named `{judge.card}`", at, help))


def _orphans(registry: Registry) -> Iterator[Diagnostic]:
    """Tests that would otherwise never run, with no one the wiser."""
    discovery = registry.discovery
    expected = {path for card in discovery.found for path in case_files(card)}
    for path in discovery.passed_over:
        if path.name.lower().endswith(CASE_SUFFIXES) and path not in expected and not path.name.startswith("."):
            help = did_you_mean(path.name, [each.name for each in expected], "name it as its card's file is named")
            yield Diagnostic("no-card", "no card beside these tests has their name", Span(path), help)
