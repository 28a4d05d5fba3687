from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from types import MappingProxyType

from cuecard.cards.models import Card, ServerCard
from cuecard.cards.servers import Server
from cuecard.messages import digest_of
from cuecard.project.layout import Layout
from cuecard.project.settings import Settings
from cuecard.registry.entry import Entry
from cuecard.registry.foreign import Directory, servers_at_hand
from cuecard.secrets import Secrets


@dataclass(frozen=True, eq=False)
class Snapshot:
    """Cards, the files they pull in and the config, at one moment. Immutable and wholly valid."""

    layout: Layout
    settings: Settings = field(repr=False)
    entries: Mapping[str, Entry] = field(repr=False)

    @cached_property
    def digest(self) -> str:
        digests = (entry.digest for entry in self.entries.values() if entry.origin.role != "builtin")
        return digest_of(self.settings.digest, *sorted(digests))

    @cached_property
    def cards(self) -> Mapping[str, Card]:
        return MappingProxyType({name: entry.card for name, entry in self.entries.items()})

    @cached_property
    def tool_cards(self) -> tuple[str, ...]:
        return tuple(sorted(name for name, entry in self.entries.items() if entry.origin.role == "tool"))

    @cached_property
    def candidates(self) -> tuple[str, ...]:
        """The agents that a conversation could start with."""
        agents = [entry for entry in self.entries.values() if entry.origin.role == "agent"]
        # Other tools have a built-in agent to call their subagents, so a folder may hold nothing else.
        starters = tuple(entry.name for entry in agents if not entry.card.tool_only)
        return starters or tuple(entry.name for entry in agents if entry.foreign and entry.foreign.is_callable)

    @cached_property
    def default(self) -> str | None:
        return next((name for name in self.candidates if self.entries[name].card.default), None)

    @cached_property
    def start(self) -> str | None:
        if self.default or len(self.candidates) == 1:
            return self.default or self.candidates[0]
        plain = self.entries.get("agent")
        is_plain = plain and plain.origin.role == "builtin" and not self.candidates
        return "agent" if is_plain or "agent" in self.candidates else None

    @cached_property
    def secrets(self) -> Secrets:
        return Secrets(self.settings.secrets.union(*(entry.variables.secrets for entry in self.entries.values())))

    def servers_of(self, entry: Entry) -> dict[str, Server]:
        if not isinstance(entry.card, ServerCard):
            return {}
        if entry.foreign:
            return servers_at_hand(entry, self.settings)
        own = {server.label: server for server in entry.card.mcp_connect}
        return {name: own.get(name) or self.settings.servers[name] for name in (*entry.card.servers, *own)}

    def children_of(self, entry: Entry) -> list[Entry]:
        """The cards that this one runs. Other tools' agents may call one another in a circle."""
        if entry.foreign:
            found = [child for name, _ in entry.card.members() for child in self._directory.find(name, entry)]
        else:
            found = [self.entries[name] for name, _ in entry.members]
        return list(dict.fromkeys(found))

    @cached_property
    def _directory(self) -> Directory:
        return Directory(self.entries.values())

    def reachable(self, names: Iterable[str]) -> list[Entry]:
        """These cards and all that they can call."""
        found = dict.fromkeys(waiting := list(names))
        while waiting:
            entry = self.entries[waiting.pop()]
            onward = (*(child.name for child in self.children_of(entry)), *(name for name, _ in entry.handoffs))
            new = {name: None for name in onward if name not in found}
            found |= new
            waiting += new
        return [self.entries[name] for name in found]
