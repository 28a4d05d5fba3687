"""The paths where a write changes what cuecard runs. With hot reload, that is as good as running it."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from cuecard.cards.parse import CARD_SUFFIXES
from cuecard.project.layout import CONFIG_NAMES, SECRETS_NAMES
from cuecard.registry.registry import Registry

_NAMES = frozenset((*CONFIG_NAMES, *SECRETS_NAMES, ".env", ".mcp.json", "skill.md"))
# The environment folder under its usual name, and git's, whose config and hooks an allowed `git diff` would run.
_FOLDERS = frozenset((".fast-agent", ".git"))


def would_go_live(registry: Registry, real: Path) -> bool:
    """Letter case is ignored, as some file systems ignore it."""
    layout, path, name = registry.layout, str(real).lower(), real.name.lower()
    inside = Path(os.path.relpath(path, _real(layout.workspace))).parts
    if name in _NAMES or _FOLDERS.intersection(inside) or (layout.home and _is_within(path, layout.home)):
        return True
    if name.endswith((*CARD_SUFFIXES, ".py")) and any(
        _could_join(path, each, registry) for each in registry.discovery.folders
    ):
        return True
    used = (*registry.files.paths, *_scripts(registry))
    return any(
        _real(each) == path for each in used if (each.name.lower() == name or each.is_symlink()) and not each.is_dir()
    )


def _could_join(path: str, folder: Path, registry: Registry) -> bool:
    # Cards that lie in the workspace itself do not make every document below it one.
    if _is_within(_real(registry.layout.workspace), folder):
        return os.path.dirname(path) == _real(folder) and not path.endswith(".py")
    return _is_within(path, folder)


def _scripts(registry: Registry) -> Iterator[Path]:
    """Files that the commands of hooks and servers name."""
    snapshot, workspace = registry.snapshot, registry.layout.workspace
    hooks = [snapshot.settings.config.hooks, *(getattr(card, "hooks", None) for card in snapshot.cards.values())]
    lines = [hook.command for each in hooks if each for _, matchers in each for m in matchers for hook in m.hooks]
    servers = [
        server
        for entry in snapshot.entries.values()
        if entry.has_links
        for server in snapshot.servers_of(entry).values()
    ]
    lines += [word for server in servers for word in (server.command or "", *server.args)]
    for line in lines:
        line = re.sub(r"""\$\{?CLAUDE_PROJECT_DIR\}?["']?/|["'\0]""", "", line)
        yield from (workspace / word for word in re.split(r"[\s;|&<>()]+", line) if os.path.isfile(workspace / word))


def _real(path: Path) -> str:
    return os.path.realpath(path).lower()


def _is_within(path: str, folder: Path) -> bool:
    return Path(path).is_relative_to(_real(folder))
