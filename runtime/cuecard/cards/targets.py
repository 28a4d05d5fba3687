"""The one-line way to name an MCP server: a URL, a package or a command."""

import ipaddress
import os
import re
import shlex
from typing import Any
from urllib.parse import urlsplit, urlunsplit

from cuecard.cards.fields import invalid

_RUNNERS = ("npx", "uvx")
_FLAGS_WITH_VALUE = frozenset(("--from", "--with", "--python", "-p", "--package", "--index", "--registry"))


def settings_for(target: str) -> dict[str, Any]:
    try:
        words = shlex.split(target)
    except ValueError as error:
        raise invalid(f"the target cannot be split into words: {error}", "close the quote", "target") from None
    if not words:
        raise invalid("the target is empty", "give a URL or a command", "target")
    if words[0].lower().startswith(("http://", "https://")):
        if len(words) > 1:
            raise invalid("a URL target takes no arguments", "use `headers` or `access_token`", "target")
        return {"url": words[0]}
    if words[0].startswith("@"):
        words.insert(0, "npx")
    return {"command": words[0], "args": words[1:]}


def endpoint_of(url: str) -> str:
    """Where a streamable HTTP server listens, given the address that people write for it."""
    parts = urlsplit(url)
    path = parts.path.rstrip("/")
    return url if parts.query or path.endswith("/mcp") else urlunsplit(parts._replace(path=f"{path}/mcp"))


def name_for_url(url: str) -> str:
    parts = urlsplit(url)
    host = parts.hostname or ""
    name = re.sub(r"[^A-Za-z0-9]", "_", host)
    if len(name) > 15:
        name = name[:9] + name[-5:]
    if _is_local_or_numeric(host):
        port = parts.netloc.rpartition(":")[2]
        path = re.sub(r"[^A-Za-z0-9]", "_", parts.path.strip("/"))[:20]
        name = "_".join(part for part in (name, port if port.isdigit() else "", path) if part)
    return name or "mcp-server"


def name_for_command(command: str, args: tuple[str, ...]) -> str:
    name = os.path.basename(command)
    if name in _RUNNERS:
        values = (word for flag, word in zip(("", *args), args, strict=False) if flag not in _FLAGS_WITH_VALUE)
        package = next((word for word in values if not word.startswith("-")), name)
        name = re.split(r"[@=]", package.rpartition("/")[2])[0]
    return re.sub(r"[^A-Za-z0-9_-]+", "-", name).strip("-_").lower() or "mcp-server"


def _is_local_or_numeric(host: str) -> bool:
    try:
        return host == "localhost" or bool(ipaddress.IPv4Address(host))
    except ValueError:
        return False
