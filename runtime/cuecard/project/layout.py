"""Where a project's files are."""

import os
import stat
from dataclasses import dataclass
from pathlib import Path

from cuecard.cards.files import File, Inputs
from cuecard.diagnostics import Diagnostic, Span, listed
from cuecard.errors import CardError

CONFIG_NAMES = ("fast-agent.yaml", "fast-agent.config.yaml", "fastagent.config.yaml")
SECRETS_NAMES = ("fast-agent.secrets.yaml", "fastagent.secrets.yaml")
AGENT_CARDS, TOOL_CARDS = "agent-cards", "tool-cards"
CARD_PACKS, PACK_CONFIGS = "card-packs", "pack-configs"
JOURNAL_NAME = "cuecard.db"


@dataclass(frozen=True)
class Layout:
    workspace: Path
    # The environment folder; None under `--noenv`.
    home: Path | None
    config_path: Path | None = None

    def config_file(self, inputs: Inputs) -> File | None:
        if self.config_path:
            return inputs.read(self.config_path).readable()
        return _first(CONFIG_NAMES, self._folders(), inputs)

    def secrets_file(self, config: File | None, inputs: Inputs) -> File | None:
        return _first(SECRETS_NAMES, [*([config.path.parent] if config else []), *self._folders()], inputs)

    def pack_configs(self) -> list[Path]:
        """The configs that packs brought. The earlier of two wins."""
        folder = self.home and self.home / PACK_CONFIGS
        return sorted(folder.glob("[!.]*.yaml")) if folder and os.path.isdir(folder) else []

    def _folders(self) -> list[Path]:
        # A config starts programs, so one in a shared folder such as /tmp is not taken by chance.
        above = [folder for folder in self.workspace.parents if not os.stat(folder).st_mode & stat.S_IWOTH]
        return [*([self.home] if self.home else []), self.workspace, *above]


def _first(names: tuple[str, ...], folders: list[Path], inputs: Inputs) -> File | None:
    for folder in folders:
        found = [file for name in names if not (file := inputs.read(folder / name)).missing]
        if len(found) > 1:
            message = f"{listed(file.path.name for file in found)} are in one folder"
            raise CardError(Diagnostic("two-configs", message, Span(found[1].path), "merge them into one"))
        if found:
            return found[0]
    return None
