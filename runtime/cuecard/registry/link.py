"""Mistakes that show only when the cards and the config are put together."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from cuecard.cards.models import AgentCard, ServerCard
from cuecard.cards.servers import Server
from cuecard.diagnostics import Diagnostic, Span, did_you_mean
from cuecard.project.layout import TOOL_CARDS
from cuecard.project.model_names import check_model
from cuecard.project.settings import Settings
from cuecard.registry.entry import Draft, Entry
from cuecard.registry.foreign import Directory, absences
from cuecard.registry.lint import models_of
from cuecard.registry.snapshot import Snapshot

# Stands for the config and secrets files wherever a card's path could.
SETTINGS = Path("<settings>")


class Conflict(NamedTuple):
    diagnostic: Diagnostic
    # Holding back the first of these that has changed may settle it.
    suspects: tuple[Path, ...]


@dataclass
class Linker:
    """Links one candidate set of cards. `live` tells who had a name first."""

    settings: Settings
    live: Snapshot
    # The names in every file on disk, so that a broken card is not also reported as unknown.
    written_names: Mapping[str, Draft]

    named: dict[str, Draft] = field(default_factory=dict)
    conflicts: list[Conflict] = field(default_factory=list)
    warnings: list[Diagnostic] = field(default_factory=list)

    def link(self, drafts: Iterable[Draft]) -> None:
        entries = []
        for draft in drafts:
            self.conflicts += [Conflict(error, (draft.path,)) for error in draft.errors]
            if self.named.setdefault(draft.name, draft) is not draft:
                self._share_name(draft, self.named[draft.name])
            if isinstance(draft, Entry) and draft.has_links:
                entries.append(draft)
        own_servers: dict[str, tuple[Server, Entry, int]] = {}
        directory = Directory(draft for draft in self.named.values() if isinstance(draft, Entry))
        for entry in entries:
            if entry.foreign:
                self.warnings += absences(entry, self.settings, directory)
                continue
            self._check_members(entry)
            self._check_servers(entry, own_servers)
            for model, at in models_of(entry.card):
                if model.startswith("$") and check_model(model, self.settings.config, None):
                    self.warnings += check_model(model, self.settings.config, entry.locate(*at))
        self._check_defaults([entry for entry in entries if entry.card.default and entry.origin.role == "agent"])
        for cycle in _cycles({entry.name: entry for entry in entries if self.named[entry.name] is entry}):
            self._refuse_cycle(cycle)

    def _refuse(self, diagnostic: Diagnostic, entry: Draft, *first: Path | None) -> None:
        # A card that is broken anyway is no reason to hold back another file.
        others = () if entry.errors else filter(None, first)
        self.conflicts.append(Conflict(diagnostic, (*others, entry.path)))

    def _share_name(self, later: Draft, earlier: Draft) -> None:
        loser, winner = sorted((earlier, later), key=_precedence)
        at, related = _name_span(later), (("also defined here", _name_span(earlier)),)
        if loser.origin.role == "builtin":
            self.named[later.name] = winner
        elif _precedence(loser) < _precedence(winner):
            self.named[later.name] = winner
            message = f"`{later.name}` is both a ToolCard and another card; the ToolCard is used"
            self.warnings.append(Diagnostic("duplicate-name", message, at, "rename one", "warning", related))
        elif all(isinstance(each, Entry) and each.foreign for each in (earlier, later)):
            # Their own tools allow this, and collections rely on it.
            used, hidden = sorted((earlier, later), key=lambda each: (len(each.path.parts), each.path))
            self.named[later.name], related = used, (("the one that is used", _name_span(used)),)
            message, at = f"another agent is also named `{later.name}`, so this one is left out", _name_span(hidden)
            self.warnings.append(Diagnostic("duplicate-name", message, at, "rename one", "warning", related))
        else:
            message = f"two cards are named `{later.name}`"
            error = Diagnostic("duplicate-name", message, at, "give one of them another `name`", related=related)
            owner = self._live_path(later.name)
            self.conflicts += [Conflict(error, (each.path,)) for each in (later, earlier) if each.path != owner]

    def _check_members(self, entry: Entry) -> None:
        needs_messages = isinstance(entry.card, AgentCard) and entry.card.history_source == "messages"
        for name, at in entry.members:
            member = self.named.get(name)
            if member is None or member.origin.role == "builtin":
                self._refuse(self._missing_member(entry, name, entry.locate(*at)), entry, self._live_path(name))
            elif needs_messages and isinstance(member, Entry) and not member.card.messages:
                message = f"`history_source` is `messages`, but `{name}` has no `messages`"
                error = Diagnostic("missing-field", message, entry.locate(*at), f"add `messages` to `{name}`")
                had_messages = name in self.live.entries and self.live.entries[name].card.messages
                self._refuse(error, entry, member.path if had_messages else None)
        for name, at in entry.handoffs:
            if name not in self.named or self.named[name].origin.role == "builtin":
                self._refuse(self._missing_member(entry, name, entry.locate(*at)), entry, self._live_path(name))

    def _missing_member(self, entry: Entry, name: str, at: Span) -> Diagnostic:
        if name in self.written_names and self.written_names[name].origin.role != "builtin":
            return needs_broken(entry, name, at)
        help = f"add a card with that name, or remove it from `{entry.name}`"
        if name not in self.live.entries:
            help = did_you_mean(name, self.named, help)
        return Diagnostic("unknown-agent", f"no card is named `{name}`", at, help)

    def _check_servers(self, entry: Entry, seen: dict[str, tuple[Server, Entry, int]]) -> None:
        card, configured = entry.card, self.settings.servers
        if not isinstance(card, ServerCard):
            return
        for index, name in enumerate(card.servers):
            if name not in configured and all(own.label != name for own in card.mcp_connect):
                help = did_you_mean(name, configured, "define it under `mcp.servers` in the config (`-c` names one)")
                at = entry.locate("servers", index)
                error = Diagnostic("unknown-server", f"no MCP server is named `{name}`", at, help)
                self._refuse(error, entry, SETTINGS if name in self.live.settings.servers else None)
        for index, server in enumerate(card.mcp_connect):
            name = server.label
            first, first_entry, first_index = seen.setdefault(name, (server, entry, index))
            if name in configured and configured[name].identity != server.identity:
                other = self.settings.locate("mcp", "servers", name, key=True)
            elif first_entry is not entry and first.identity != server.identity:
                other = first_entry.locate("mcp_connect", first_index, "name")
            else:
                continue
            clashes = name in card.servers and name in configured
            found = Diagnostic(
                "server-collision",
                f"another MCP server, with other settings, is also named `{name}`",
                entry.locate("mcp_connect", index, "name"),
                "give this one another `name`",
                "error" if clashes else "warning",
                (("the other", other),) if other else (),
            )
            if clashes:
                self.conflicts.append(Conflict(found, (entry.path, SETTINGS)))
            else:
                self.warnings.append(found)

    def _check_defaults(self, defaults: list[Entry]) -> None:
        defaults.sort(key=lambda entry: entry.name != self.live.default)
        for entry in defaults[1:]:
            error = Diagnostic(
                "two-defaults",
                f"`{entry.name}` and `{defaults[0].name}` are both the default",
                entry.locate("default"),
                "remove `default: true` from one of them",
                related=(("the other default", defaults[0].locate("default")),),
            )
            self._refuse(error, entry)

    def _refuse_cycle(self, cycle: list[Entry]) -> None:
        def had_link(pair: tuple[Entry, Entry]) -> bool:
            before = self.live.entries.get(pair[0].name)
            return before is not None and any(name == pair[1].name for name, _ in before.members)

        # Reported from a link that is new, which is the one to take out.
        links = list(zip(cycle, cycle[1:] + cycle[:1], strict=True))
        caller, called = min(links, key=had_link)
        start = cycle.index(caller)
        path = " -> ".join(entry.name for entry in (*cycle[start:], *cycle[: start + 1]))
        at = caller.locate(*next(at for name, at in caller.members if name == called.name))
        error = Diagnostic("cycle", f"the cards form a cycle: {path}", at, "remove one of these links")
        self.conflicts.append(Conflict(error, (caller.path, *(entry.path for entry in cycle))))

    def _live_path(self, name: str) -> Path | None:
        return self.live.entries[name].path if name in self.live.entries else None


def needs_broken(entry: Entry, name: str, at: Span) -> Diagnostic:
    message = f"`{entry.name}` needs `{name}`, which did not load"
    return Diagnostic("needs-broken-card", message, at, f"mend `{name}`", "note")


def _precedence(draft: Draft) -> int:
    return -1 if draft.origin.role == "builtin" else draft.path.parent.name == TOOL_CARDS


def _name_span(draft: Draft) -> Span:
    return draft.locate("name") if isinstance(draft, Entry) else Span(draft.path)


def _cycles(entries: Mapping[str, Entry]) -> Iterator[list[Entry]]:
    """One cycle from each tangle, found without recursion because chains can be thousands long."""
    done: set[str] = set()
    for root in entries:
        trail = {} if root in done else {root: iter(entries[root].members)}
        tangled = False
        while trail:
            current = next(reversed(trail))
            member = next(trail[current], None)
            if member is None:
                done.add(trail.popitem()[0])
            elif member.name in trail:
                if not tangled:
                    names = list(trail)
                    yield [entries[name] for name in names[names.index(member.name) :]]
                tangled = True
            elif member.name in entries and member.name not in done:
                trail[member.name] = iter(entries[member.name].members)
                tangled = False
