"""The paths where a write changes what cuecard runs. With hot reload, that is as good as running it."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from cuecard.cards.parse import CARD_SUFFIXES
from cuecard.project.layout import CONFIG_NAMES, SECRETS_NAMES
from cuecard.registry.registry import Registry

_NAMES = frozenset((*CONFIG_NAMES, *SECRETS_NAMES, ".env", ".mcp.json", "skill.md"))
# The environment folder under its usual name, and git's, whose config and hooks an allowed `git diff` would run.
_FOLDERS = frozenset((".fast-agent", ".git"))


def first_to_go_live(registry: Registry, written: Sequence[Path]) -> Path | None:
    """The paths are real ones. Letter case is ignored, as some file systems ignore it."""
    if not written:
        return None
    workspace, home = _real(registry.layout.workspace), registry.layout.home and _real(registry.layout.home)
    folders = {_real(folder) for folder in registry.discovery.folders}
    # Cards that lie in the workspace itself do not make every document below it one.
    own_folders = {folder for folder in folders if not Path(workspace).is_relative_to(folder)}
    names = {path.name.lower() for path in written}
    inputs = (path for path in registry.files.paths if not registry.files.read(path).is_folder)
    used = {_real(each) for each in (*inputs, *_scripts(registry)) if each.name.lower() in names or each.is_symlink()}

    def goes_live(real: Path) -> bool:
        path = Path(str(real).lower())
        above = set(map(str, path.parents))
        if path.name in _NAMES or str(path) in (*used, *own_folders, home) or home in above:
            return True
        if _FOLDERS.intersection(Path(os.path.relpath(path, workspace)).parts):
            return True
        if path.name.endswith(CARD_SUFFIXES) and str(path.parent) in folders:
            return True
        return path.name.endswith((*CARD_SUFFIXES, ".py")) and not above.isdisjoint(own_folders)

    return next(filter(goes_live, written), None)


def _scripts(registry: Registry) -> Iterator[Path]:
    """Files that the commands of hooks and servers name."""
    snapshot, workspace = registry.snapshot, registry.layout.workspace
    hooks = [snapshot.settings.config.hooks, *(getattr(card, "hooks", None) for card in snapshot.cards.values())]
    lines = [hook.command for each in hooks if each for _, matchers in each for m in matchers for hook in m.hooks]
    for entry in snapshot.entries.values():
        for server in snapshot.servers_of(entry).values() if entry.has_links else ():
            lines += (server.command or "", *server.args)
    for line in set(lines):
        line = re.sub(r"""\$\{?CLAUDE_PROJECT_DIR\}?["']?/|["'\0]""", "", line)
        yield from (workspace / word for word in re.split(r"[\s;|&<>()]+", line) if os.path.isfile(workspace / word))


def _real(path: Path) -> str:
    return os.path.realpath(path).lower()
