"""Links other tools' agents. They were written for another setup, so they go without what is not here."""

from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from functools import cached_property

from cuecard.cards.models import AgentCard, Reference
from cuecard.cards.servers import Server
from cuecard.diagnostics import Diagnostic, listed
from cuecard.project.settings import Settings
from cuecard.registry.entry import Entry


class Directory:
    """Finds an agent by its name, or by what its own tool calls it."""

    def __init__(self, entries: Iterable[Entry]) -> None:
        self._entries = entries

    @cached_property
    def _named(self) -> dict[str, Entry]:
        entries = [each for each in self._entries if each.origin.role != "builtin"]
        entries = [each for each in entries if not each.foreign or each.foreign.is_callable]
        aliases = {_key(alias): each for each in entries if each.foreign for alias in each.foreign.aliases}
        return aliases | {_key(each.name): each for each in entries}

    def find(self, name: str, caller: Entry) -> list[Entry]:
        if "*" in name:
            return [each for key, each in self._named.items() if fnmatchcase(key, _key(name)) and each is not caller]
        # opencode puts the agent's folder before its name.
        found = self._named.get(_key(name)) or self._named.get(_key(name.rpartition("/")[2]))
        return [found] if found else []


def _key(name: str) -> str:
    return name.lower().replace(" ", "_")


def servers_at_hand(entry: Entry, settings: Settings) -> dict[str, Server]:
    card, foreign = entry.card, entry.foreign
    assert isinstance(card, AgentCard)
    assert foreign

    def is_inherited(name: str) -> bool:
        # A name that stands for built-in tools would bring back those that the file leaves out.
        is_barred = settings.servers[name].builtin_tools or _matches(name, foreign.barred_servers)
        return _matches(name, card.servers) and not is_barred

    configured = {
        name: server for name, server in settings.servers.items() if name in card.servers or is_inherited(name)
    }
    servers = configured | {server.label: server for server in card.mcp_connect}
    return {
        name: server
        for name, server in servers.items()
        if not (entry.variables.unset_in(server) or settings.variables.unset_in(server))
    }


def _matches(name: str, globs: Iterable[str]) -> bool:
    return any(fnmatchcase(name, glob) for glob in globs)


def absences(entry: Entry, settings: Settings, directory: Directory) -> Iterator[Diagnostic]:
    card = entry.card
    assert isinstance(card, AgentCard)
    servers = [each for each in card.names_in("servers") if "*" not in each.name and each.name not in settings.servers]
    children = [each for each in card.members() if not directory.find(each.name, entry)]
    if not (servers or children):
        return
    has_tools = card.builtin_tools or len(children) < len(card.agents) or servers_at_hand(entry, settings)
    outcome = "so the agent goes without" if has_tools else "so the agent has no tools"

    def warning(code: str, noun: str, missing: list[Reference], help: str) -> Diagnostic:
        message = f"no {noun} is named {listed((each.name for each in missing), 24)}, {outcome}"
        return Diagnostic(code, message, entry.locate(*missing[0].at), help, "warning")

    if servers:
        yield warning("unknown-server", "MCP server", servers, "define it under `mcp.servers` in the config")
    if children:
        yield warning("unknown-agent", "agent", children, "load its file too")
