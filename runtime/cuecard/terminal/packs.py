"""What `cuecard cards` and `/cards` both do and say."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from cuecard.diagnostics import counted, listed, short_path
from cuecard.errors import CardError, CuecardError
from cuecard.packs.manager import Packs
from cuecard.packs.proposal import PackChange, Proposal
from cuecard.packs.records import Record, read_lock
from cuecard.packs.refusals import TransferError, refuse
from cuecard.terminal.output import one_line

Parts = Iterable[tuple[str, str]]
Say = Callable[[Parts], None]


class DeclinedError(CuecardError):
    """The person said no."""


@dataclass(frozen=True)
class PackCommands:
    packs: Packs
    # For what was asked for, and for everything else.
    answer: Say
    say: Say
    # Given a question, says whether the answer was yes.
    confirm: Callable[[str], bool]
    columns: int = 120

    def show_installed(self) -> None:
        installed, home = self.packs.installed(), self.packs.home
        pins = read_lock(home).packs
        rows = []
        for number, (name, record) in enumerate(installed.items(), 1):
            state: list[str] = sorted(set(record.differences(home).values()))
            if record.consent and (name not in pins or pins[name].hash != record.content_hash):
                state.append("differs from the lock")
            source = record.source(self.packs.workspace)
            rows.append((str(number), name, _version(record), ", ".join(state) or "intact", str(source)))
        rows += [("", name, "", "not installed", pin.source) for name, pin in pins.items() if name not in installed]
        empty = [("no packs are installed; `cards search` shows what there is", "quiet")]
        self.answer(_table(("#", "NAME", "VERSION", "STATE", "SOURCE"), rows) if rows else empty)

    def search(self, words: Sequence[str]) -> None:
        installed, number = self.packs.installed(), 0
        for registry in self.packs.registries:
            try:
                offers = self.packs.offers(registry)
            except TransferError as error:
                if len(self.packs.registries) == 1:
                    raise
                self.say([("warning", "warning"), (f": {registry}: {error.diagnostics[0].message}", "text")])
                continue
            rows = [
                (str(place), one_line(offer.name, 40) + " (installed)" * (offer.name in installed), offer.description)
                for place, offer in enumerate(offers, number + 1)
                if all(word.casefold() in f"{offer.name} {offer.description}".casefold() for word in words)
            ]
            number += len(offers)
            found = _table(("#", "NAME", "DESCRIPTION"), rows, self.columns) if rows else [("no pack matches", "quiet")]
            self.answer([(f"{registry}\n", "note"), *found])

    def readme(self, written: str | None) -> None:
        if written is None and len(installed := self.packs.installed()) != 1:
            refuse("unknown-pack", "which pack's README?", f"name one: {listed(installed) or 'see `cards search`'}")
        written = written or next(iter(installed))
        text = self.packs.readme(written)
        self.answer([(text.rstrip(), "text") if text else (f"`{written}` has no README", "quiet")])

    def add(self, written: str, ref: str | None = None, path: str | None = None, *, force: bool = False) -> None:
        self._make(self.packs.add(*self.packs.find(written, ref, path), force=force))

    def ensure(self, written: str) -> Record:
        """The pack, installed if it is absent, and never updated."""
        if not (name := self.packs.installed_as(written)):
            name, pack = self.packs.find(written)
            if (there := self.packs.installed().get(name)) is None or there.content_hash != pack.hash:
                self._make(self.packs.add(name, pack))
        return self.packs.installed()[name]

    def remove(self, written: str, *, force: bool = False) -> None:
        self._make(self.packs.remove(written, force=force))

    def sync(self, *, force: bool = False) -> None:
        if proposal := self.packs.sync(force=force):
            self._make(proposal)
        else:
            self.say([("the installed packs are those of cards.lock", "help")])

    def update(self, written: str | None, *, force: bool = False) -> None:
        """With no name it only looks. Of several packs, one that fails holds up no other."""
        installed, failures = self.packs.installed(), list[CardError]()
        if not installed and written in (None, "all"):
            self.show_installed()
        for name in installed if written in (None, "all") else [self.packs.installed_name(written)]:
            try:
                if written:
                    self._make(self.packs.update(name, force=force))
                elif self.packs.latest(name).hash == installed[name].content_hash:
                    self.answer([(name, "place"), (" is up to date", "text")])
                else:
                    self.answer([(name, "place"), (f" has changed; `cards update {name}` installs that", "warning")])
            except CardError as error:
                failures.append(error)
            except DeclinedError as declined:
                if written != "all":
                    raise
                self.say([(f"{name}: {declined}", "quiet")])
        if failures:
            raise type(failures[0])(*(each for failure in failures for each in failure.diagnostics))

    def _make(self, proposal: Proposal) -> None:
        for warning in proposal.warnings:
            self.say(warning.parts())
        for change in proposal.changes:
            if change.after and (change.is_new_content or change.needs_consent):
                self.say(self._description(change, change.after))
        asking = [change.name for change in proposal.changes if change.needs_consent]
        if asking and not self.confirm(f"Install {listed(asking)}?"):
            raise DeclinedError("nothing was installed")
        copies = proposal.apply()
        for change in proposal.changes:
            self.say([(_outcome(change, bool(proposal.edits.files)), "help")])
            for note in change.notes if change.is_new_content else ():
                self.say([("note", "note"), (f": {note}", "text")])
        for path in proposal.edits.left_edited:
            self.say([(f"kept your edit of {short_path(proposal.home / path)}", "quiet")])
        if copies:
            self.say([(f"copies of what was in the way are in {short_path(copies)}", "warning")])

    def _description(self, change: PackChange, record: Record) -> Iterator[tuple[str, str]]:
        yield f"{change.name} {_version(record)}", "place"
        yield f" from {record.source(self.packs.workspace)}", "text"
        for role, label in (("agent", "agents"), ("tool", "tools of your start agent")):
            if names := [one_line(entry.name, 60) for entry in change.cards if entry.origin.role == role]:
                yield f"\n  {label}: {listed(names)}", "text"
        if any(entry.card.default for entry in change.cards if entry.origin.role == "agent"):
            yield f"\n  `go` will start with {listed([one_line(record.start_agent or '', 60)])}", "text"
        before = change.before.powers if change.before and change.before.consent else None
        if change.needs_consent:
            yield from powers_list(record.powers, before)
            if before is not None and change.before:
                for path in _changed(change.before, record):
                    yield f"\n  changed: {path}", "warning"
        else:
            yield "\n  it can do nothing new" if record.powers else "\n  it is only text: no tools or code", "quiet"


def powers_list(powers: Sequence[str], before: Sequence[str] | None = None) -> Iterator[tuple[str, str]]:
    """Each power is `whose: what`. With `before`, those that come and go are marked."""
    yield "\nWhat it can do:", "warning"
    now, known, last = set(powers), set(powers if before is None else before), ""
    for power in sorted(dict.fromkeys((*powers, *(before or ()))), key=lambda each: each.partition(": ")[0]):
        whose, _, what = power.partition(": ")
        if whose != last:
            yield f"\n  {(last := whose)}", "place"
        mark, role = ("- ", "quiet") if power not in now else ("  ", "text") if power in known else ("+ ", "warning")
        yield f"\n  {mark}{what}", role


def _changed(before: Record, after: Record) -> list[str]:
    changed = [path for path, hash in after.file_hashes.items() if before.file_hashes.get(path) != hash]
    inside = [path.split("/", 2)[2] for path in changed if path not in after.installed_files]
    return [*inside[:20], *([f"and {counted(len(inside) - 20, 'other file')}"] if len(inside) > 20 else [])]


def _outcome(change: PackChange, has_edits: bool) -> str:
    if not change.after:
        return f"removed {change.name}"
    if not change.is_new_content:
        return f"restored {change.name}" if has_edits else f"{change.name} is up to date"
    return f"{'updated' if change.before else 'installed'} {change.name} {_version(change.after)}"


def _version(record: Record) -> str:
    revision = (record.installed_commit or (record.content_hash or "").removeprefix("sha256:"))[:7]
    return f"{one_line(record.version, 30)} ({revision})" if record.version else f"({revision})"


def _table(header: Sequence[str], rows: Sequence[Sequence[str]], columns: int = 1000) -> Iterator[tuple[str, str]]:
    widths = [max(len(row[column]) for row in (header, *rows)) + 2 for column in range(len(header) - 1)]
    for number, (*cells, last) in enumerate((header, *rows)):
        line = "".join(map(str.ljust, cells, widths)) + one_line(last, max(columns - sum(widths), 24))
        yield ("\n" + line.rstrip(), "text") if number else (line, "place")
