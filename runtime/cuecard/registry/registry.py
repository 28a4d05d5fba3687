"""Keeps the latest reading of every file, and the snapshot that those readings allow."""

import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from types import MappingProxyType

from cuecard.cards.cases import CASE_SUFFIXES
from cuecard.cards.fields import card_name
from cuecard.cards.files import Files, absolute
from cuecard.cards.models import AgentCard, Card
from cuecard.diagnostics import Diagnostic, Span, did_you_mean, errors_in, listed, short_path
from cuecard.errors import CardError
from cuecard.project.layout import AGENT_CARDS, TOOL_CARDS, Layout
from cuecard.project.pack_changes import settled_revision
from cuecard.project.scripts import Script
from cuecard.project.settings import load_settings
from cuecard.registry.entry import Draft, Entry, adopt_card, read_card
from cuecard.registry.link import SETTINGS
from cuecard.registry.settle import Settlement, settle
from cuecard.registry.snapshot import Snapshot
from cuecard.registry.sources import Discovery, Origin, Role, Source, discover

CardSource = str | os.PathLike[str] | Card | Script


class Registry:
    def __init__(
        self,
        layout: Layout,
        agent_cards: Sequence[CardSource] | None,
        card_tools: Sequence[CardSource] | None,
        mcp_configs: Sequence[str | Path] = (),
    ) -> None:
        """None for a kind of card means its usual place in the environment folder."""
        self.layout, self.files = layout, Files()
        self.discovery = Discovery()
        self._sources: list[Source] = []
        self._objects: dict[Path, tuple[Card | Script, Origin]] = {}
        self._add_sources(agent_cards, "agent", AGENT_CARDS)
        self._add_sources(card_tools, "tool", TOOL_CARDS)
        self._drafts: dict[Path, Draft] = {}
        # For each file, the cards (or SETTINGS) whose latest reading used it.
        self._readers: dict[Path, set[Path]] = defaultdict(set)
        self._mcp_configs = [absolute(each, layout.workspace) for each in mcp_configs]
        self._pack_revision = settled_revision(layout.home)
        self.settings = load_settings(layout, self.files, self._mcp_configs)
        self._track(SETTINGS, (), self.settings.inputs)

        self._read(self._rediscover())
        self._follow_packs()
        if not agent_cards and not any(d.origin.role == "agent" and not d.is_prose for d in self._drafts.values()):
            path = layout.workspace / "<default agent>"
            self._objects[path] = AgentCard(), Origin("builtin", layout.workspace)
            self._read([path])
        self._live: Settlement
        self._never_loaded: set[Path] = set()
        self.settle(afresh=True)

    @property
    def snapshot(self) -> Snapshot:
        return self._live.snapshot

    @property
    def config_errors(self) -> list[Diagnostic]:
        return errors_in(self.settings.diagnostics)

    @property
    def held_back(self) -> list[str]:
        return ["config" if path == SETTINGS else short_path(path) for path in self._live.held_back]

    def diagnostics(self, *, passed_over: bool = False) -> list[Diagnostic]:
        """All that is wrong with the files as they are on disk, in the order of files and lines."""
        found = [*self.discovery.problems, *self.settings.diagnostics, *self._live.warnings]
        # One error for one cause: a server that a broken config may well define is not called unknown.
        echo = "unknown-server" if self.config_errors else ""
        found += (each for reasons in self._live.held_back.values() for each in reasons if each.code != echo)
        found += (each for draft in self._drafts.values() if not draft.is_prose for each in draft.diagnostics)
        if passed_over:
            found += self._notes()
        return sorted(dict.fromkeys(found), key=lambda d: (str(d.at.file), d.at.line, d.at.column) if d.at else ("",))

    def scan(self, suspects: Collection[Path] | None = None, *, retry: bool = False) -> list[Entry] | None:
        """Read what has changed, looking at every file or only at known `suspects`. Nothing goes live yet.

        Returns the cards that were read again, or None if there is nothing new. `retry` rereads broken ones too.
        """
        read = self._scan(suspects, {path for path, draft in self._drafts.items() if draft.errors} if retry else set())
        if (later := self._follow_packs()) is None:
            return read
        return list({entry.path: entry for entry in (*(read or ()), *later) if entry.path in self._drafts}.values())

    def _follow_packs(self) -> list[Entry] | None:
        """Reads everything again if packs have changed, since what was read may hold half of the change."""
        read = None
        while (revision := settled_revision(self.layout.home)) != self._pack_revision:
            self._pack_revision = revision
            read = [*(read or ()), *(self._scan(None, {SETTINGS}) or ())]
        return read

    def _scan(self, suspects: Collection[Path] | None, stale: set[Path]) -> list[Entry] | None:
        known = self.files.paths
        changed = self.files.refresh(list(known) if suspects is None else [p for p in suspects if p in known])
        stale |= {reader for path in changed for reader in self._readers.get(path, ())}
        if suspects is None or any(self.files.read(path).missing for path in changed):
            stale |= self._rediscover()
        if SETTINGS in stale:
            before, self.settings = (
                self.settings,
                load_settings(self.layout, self.files, self._mcp_configs, self.settings),
            )
            self._track(SETTINGS, before.inputs, self.settings.inputs)
        return self._read(stale - {SETTINGS}) if stale else None

    def reject(self, entry: Entry, diagnostics: Iterable[Diagnostic]) -> None:
        """Add errors that only running a card's code could find."""
        self._drafts[entry.path] = replace(entry, diagnostics=(*entry.diagnostics, *diagnostics))

    def settle(self, *, afresh: bool = False) -> None:
        """Make live as much of what was scanned as leaves the whole valid. `afresh` forgets what was live."""
        settings = self.settings
        if afresh:
            # What is left of a broken config is linked all the same, so that one pass reports everything.
            settings = replace(settings, diagnostics=())
            self._live = Settlement(Snapshot(self.layout, settings, MappingProxyType({})), {}, {}, [])
        self._live = settle(self._drafts, settings, self._live)
        self._never_loaded = self._live.held_back.keys() & (self._live.held_back if afresh else self._never_loaded)

    def choose(self, name: str | None) -> str:
        """The agent that a conversation is with. Raises rather than let another stand in for it."""
        snapshot = self.snapshot
        absent = [self._drafts[path] for path in self._live.held_back if path in self._drafts]
        absent = [draft for draft in absent if draft.path not in self._live.versions]
        if name is None:
            # With a default that loaded, only a rival default could have been meant.
            rivals = [d for d in absent if d.origin.role == "agent" and _could_start(d, bool(snapshot.default))]
            if rivals:
                raise self._not_loaded(rivals, "the agent to start with cannot be told while these cards have errors")
            name = snapshot.start
        if name is None:
            raise CardError(*self._notes(only_prose=True), _no_start(snapshot))
        name = card_name(name)
        if name not in snapshot.entries:
            if meant := [draft for draft in absent if draft.name == name or not isinstance(draft, Entry)]:
                raise self._not_loaded(meant, f"`{name}` did not load")
            help = did_you_mean(name, snapshot.entries, f"there are {listed(snapshot.entries) or 'no cards'}")
            raise CardError(Diagnostic("unknown-agent", f"no card is named `{name}`", None, help))
        tools = [draft for draft in absent if draft.origin.role == "tool" and draft.path in self._never_loaded]
        if tools and name not in snapshot.tool_cards:
            raise self._not_loaded(tools, f"`{name}` needs its ToolCards, and some did not load")
        return name

    def _not_loaded(self, drafts: list[Draft], message: str) -> CardError:
        reasons = [each for draft in drafts for each in self._live.held_back[draft.path]]
        if len(errors_in(reasons)) < len(reasons):  # The cause lies in a card that these need.
            reasons = [*errors_in(self.diagnostics()), *reasons]
        return CardError(*dict.fromkeys(reasons), Diagnostic("cannot-start", message, None, "mend the errors above"))

    def _notes(self, *, only_prose: bool = False) -> list[Diagnostic]:
        prose = (path for path, draft in self._drafts.items() if draft.is_prose and path not in self._live.versions)
        reasons = dict.fromkeys(prose, "it has no front matter; a card starts with a `---` line")
        reasons |= {} if only_prose else self.discovery.passed_over
        used = {path for path, readers in self._readers.items() if readers - {path}}
        return [
            Diagnostic("passed-over", f"not loaded as a card: {reason}", Span(path), None, "note")
            for path, reason in reasons.items()
            if path not in used and not path.name.lower().endswith((*CASE_SUFFIXES, ".recording.json"))
        ]

    def _add_sources(self, sources: Sequence[CardSource] | None, role: Role, usual: str) -> None:
        if sources is None and self.layout.home:
            self._sources.append(Source(self.layout.home / usual, role, explicit=False))
        workspace = self.layout.workspace
        for source in [sources] if isinstance(sources, str | os.PathLike | Card) else sources or ():
            if isinstance(source, Script):
                self._objects[source.path] = source, Origin(role, source.path.parent)
            elif isinstance(source, Card):
                self._objects[workspace / f"<card {len(self._objects) + 1}>"] = source, Origin(role, workspace)
            else:
                self._sources.append(Source(absolute(os.fspath(source), workspace), role))

    def _rediscover(self) -> set[Path]:
        """The cards that have come, gone or changed their role."""
        self.discovery = discover(self._sources)
        origins = self.discovery.found | {path: origin for path, (_, origin) in self._objects.items()}
        known = {path: draft.origin for path, draft in self._drafts.items()}
        return {path for path, _ in origins.items() ^ known.items()}

    def _read(self, paths: Iterable[Path]) -> list[Entry]:
        read: list[Draft] = []
        for path in sorted(paths, key=str):
            before = self._drafts.get(path)
            draft: Draft | None = None
            if path in self._objects:
                card, origin = self._objects[path]
                draft = adopt_card(card, path, origin, self.layout, self.files)
            elif path in self.discovery.found:
                draft = read_card(path, self.discovery.found[path], self.layout, self.files, self.settings.environ)
            self._track(path, before.inputs if before else (), draft.inputs if draft else ())
            if draft:
                self._drafts[path] = draft
                read.append(draft)
            else:
                self._drafts.pop(path, None)
        return [draft for draft in read if isinstance(draft, Entry) and not draft.errors]

    def _track(self, reader: Path, before: Iterable[Path], now: Collection[Path]) -> None:
        for path in now:
            self._readers[path].add(reader)
        for path in before:
            if path not in now:
                self._readers[path].discard(reader)
                if not self._readers[path]:
                    del self._readers[path]
                    self.files.forget(path)


def _could_start(draft: Draft, has_default: bool) -> bool:
    if not isinstance(draft, Entry):
        return not has_default
    return draft.card.default or not (has_default or draft.card.tool_only)


def _no_start(snapshot: Snapshot) -> Diagnostic:
    if snapshot.candidates:
        help = f"pass `--agent` with one of {listed(snapshot.candidates)}, or set `default: true` in one card"
        return Diagnostic("no-default", "several cards could start, and none is the default", None, help)
    if snapshot.entries:
        help = f"pass `--agent` with one of {listed(snapshot.entries)}"
        return Diagnostic("no-default", "every card is a tool", None, help)
    return Diagnostic("no-cards", "no cards were found", None, "`cuecard check` says which files were passed over")
