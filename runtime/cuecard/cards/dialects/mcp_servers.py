"""The MCP servers that a foreign file names or sets up."""

import re
from collections.abc import Iterator
from typing import Any

from cuecard.cards.dialects.grants import Grants
from cuecard.cards.dialects.source import Source, is_valid
from cuecard.cards.dialects.tool_names import names_in
from cuecard.cards.nodes import Map, Scalar, Seq
from cuecard.cards.parse import written
from cuecard.cards.servers import Server

_TRANSPORTS = {"local": "stdio", "stdio": "stdio", "sse": "sse", "http": "http", "streamable-http": "http"}
# `${{ secrets.X }}`, `${env:X}`, `{env:X}` and `$X`.
_VARIABLE = re.compile(r"\$\{\{\s*(?:secrets|vars?|env)\.(\w+)\s*\}\}|\$?\{env:(\w+)\}|\$([A-Z_][A-Z\d_]*)\b")


def read_servers(source: Source, grants: Grants) -> Map:
    """The servers that the file sets up, by name. `grants` gains those that it only names."""
    own = Map.at((), source.fields.place)
    unusable, unlisted = [], []
    for name, settings in _entries(source.take("mcp_servers")):
        granted = ["*"] if grants.inherits_server(name) else grants.servers.get(name)
        server = _server(settings) if isinstance(settings, Map) else None
        if not granted:
            unlisted.append(name)
        elif settings is not None and not (server and is_valid(Server, server)):
            unusable.append(name)
            grants.set_mcp(name, "*", "deny")
        elif server:
            own[name] = server
        else:
            grants.servers[name] = granted
    source.lose("MCP servers", unusable, "give each a `command` or an HTTP `url`")
    source.lose("MCP servers", unlisted, "`tools` lists none of their tools")
    return own


def _entries(value: Any) -> Iterator[tuple[str, Any]]:
    for item in value if isinstance(value, list) else [value]:
        if isinstance(item, Map) and isinstance(item.get("name"), str):
            yield item["name"], item
        elif isinstance(item, Map):
            yield from item.items()
        else:
            yield from ((name, None) for name in names_in(item))


def _server(settings: Map) -> Map:
    command, args = written(settings, "command"), written(settings, "args")
    if isinstance(command, Seq) and command:
        command, args = command[0], Seq.at(command[1:], command.place)
    found = {
        "transport": _TRANSPORTS.get(str(written(settings, "type")).lower()),
        "command": command,
        "args": args,
        "env": written(settings, "env") or written(settings, "environment"),
        "cwd": written(settings, "cwd"),
        "url": written(settings, "url") or written(settings, "httpurl"),
        "exact_url": not command or None,
        "headers": written(settings, "headers"),
        "allowed_tools": written(settings, "includetools" if "includeTools" in settings else "tools"),
        "excluded_tools": written(settings, "excludetools"),
    }
    given = ((key, _with_our_variables(value)) for key, value in found.items() if value is not None)
    return Map.at(given, settings.place)


def _with_our_variables(node: Any) -> Any:
    if isinstance(node, Map):
        return Map.at(((key, _with_our_variables(value)) for key, value in node.items()), node.place)
    if isinstance(node, Seq):
        return Seq.at(map(_with_our_variables, node), node.place)
    if isinstance(node, Scalar):
        return Scalar.at(_VARIABLE.sub(lambda found: f"${{{found[found.lastindex or 0]}}}", node), node.place)
    return node
