"""Where each tool keeps its agent files."""

import os
import re
from enum import StrEnum
from pathlib import Path

from cuecard.diagnostics import Diagnostic


class Dialect(StrEnum):
    CLAUDE = "Claude Code"
    COPILOT = "Copilot"
    OPENCODE = "opencode"
    GEMINI = "Gemini CLI"


FOLDERS = {
    ".claude/agents": Dialect.CLAUDE,
    ".github/agents": Dialect.COPILOT,
    ".github/chatmodes": Dialect.COPILOT,
    ".copilot/agents": Dialect.COPILOT,
    ".opencode/agents": Dialect.OPENCODE,
    ".opencode/agent": Dialect.OPENCODE,
    ".config/opencode/agents": Dialect.OPENCODE,
    ".config/opencode/agent": Dialect.OPENCODE,
    ".gemini/agents": Dialect.GEMINI,
}
COPILOT_SUFFIX = re.compile(r"(?<=.)\.(?:agent|chatmode)$", re.IGNORECASE)

_FOLDER = re.compile(f"/({'|'.join(map(re.escape, FOLDERS))})(?=/)")
# Dotfile managers and archives spell a leading dot out.
_SPELT_DOT = re.compile("/dot[-_]")
_MANIFESTS = {".claude-plugin": Dialect.CLAUDE, "gemini-extension.json": Dialect.GEMINI}


def dialect_at(path: Path) -> Dialect | None:
    if COPILOT_SUFFIX.search(path.stem):
        return Dialect.COPILOT
    return _dialect_of_folder(path.parent)


def is_agents_folder(folder: Path) -> bool:
    """Whether the folder is, or lies in, one where another tool looks for agents."""
    return bool(_dialect_of_folder(folder))


def _dialect_of_folder(folder: Path) -> Dialect | None:
    found = _FOLDER.findall(_SPELT_DOT.sub("/.", f"/{os.path.normpath(folder)}/".replace(os.sep, "/").lower()))
    return FOLDERS[found[-1]] if found else None


def dialect_of_plugin(path: Path) -> Dialect | None:
    """For a file in the `agents` folder of a Claude Code plugin or a Gemini CLI extension."""
    if not (root := next((folder.parent for folder in path.parents if folder.name == "agents"), None)):
        return None
    if root.parent.name == "plugins":  # A marketplace has one manifest for all its plugins.
        return Dialect.CLAUDE
    return next((dialect for name, dialect in _MANIFESTS.items() if os.path.exists(root / name)), None)


def folder_hint(workspace: Path) -> Diagnostic | None:
    """For a run that has no cards: the agents that the workspace holds for other tools."""
    if not (folders := [name for name in FOLDERS if any((workspace / name).glob("**/*.md"))]):
        return None
    tools = " and ".join(dict.fromkeys(FOLDERS[name] for name in folders))
    help = f"to use them, run `cuecard go {' '.join(f'--agent-cards {name}' for name in folders)}`"
    return Diagnostic("other-agents", f"there are no cards here, but there are agents for {tools}", None, help, "note")
