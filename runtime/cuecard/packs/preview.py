"""Loads the project as it would be after a change, without writing or running anything."""

import os
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from cuecard.cards.files import MAX_FILE_BYTES, File, Files
from cuecard.diagnostics import Diagnostic
from cuecard.project.layout import AGENT_CARDS, PACK_CONFIGS, TOOL_CARDS, Layout
from cuecard.project.pack_changes import Blob
from cuecard.project.settings import load_settings
from cuecard.registry.entry import Draft, read_card
from cuecard.registry.link import Linker
from cuecard.registry.snapshot import Snapshot
from cuecard.registry.sources import Origin, Role, Source, discover, reason_to_pass_over

_ROLES: dict[str, Role] = {AGENT_CARDS: "agent", TOOL_CARDS: "tool"}


class NotingEnviron(dict[str, str]):
    """Notes the variables that are asked for."""

    def __init__(self, environ: Mapping[str, str]) -> None:
        super().__init__(environ)
        self.asked: dict[str, str] = {}

    def get(self, name: str, default: Any = None) -> Any:
        self.asked[name] = super().get(name, "")
        return super().get(name, default)


class _ChangedFiles(Files):
    def __init__(self, changes: Mapping[str, Blob | None]) -> None:
        super().__init__()
        self._changes = changes
        self._new_names: dict[str, set[str]] = defaultdict(set)
        for path in filter(changes.get, changes):
            folder, name = os.path.split(path)
            while name and name not in self._new_names[folder]:
                self._new_names[folder].add(name)
                folder, name = os.path.split(folder)

    def read(self, path: Path) -> File:
        real = os.path.realpath(path) if "\0" not in str(path) else ""
        if real in self._new_names:
            names = {*super().read(path).names, *self._new_names[real]}
            return File(path, os.fsencode("/".join(sorted(names))), ("unreadable-file", "is a folder"))
        if real not in self._changes:
            return super().read(path)
        if (blob := self._changes[real]) is None:
            return File(path, problem=("missing-file", "does not exist"))
        if len(blob.content) > MAX_FILE_BYTES:
            return File(path, problem=("file-too-large", "is larger than the limit of 2 MiB"))
        return File(path, blob.content)


@dataclass(frozen=True)
class _ChangedLayout(Layout):
    configs: list[Path] = field(default_factory=list)

    def pack_configs(self) -> list[Path]:
        return self.configs


class Preview:
    def __init__(self, layout: Layout, home: Path, changes: Mapping[str, Blob | None]) -> None:
        """`changes` is keyed by path in the environment folder; None deletes."""
        self.layout, self.home = layout, home
        self.files = _ChangedFiles({os.path.realpath(home / path): blob for path, blob in changes.items()})
        gone = {home / path for path, blob in changes.items() if blob is None}
        come = defaultdict(list)
        for place in filter(changes.get, changes):
            come[os.path.dirname(place)].append(home / place)

        configs = sorted({*layout.pack_configs(), *come[PACK_CONFIGS]} - gone)
        same = {each.name: getattr(layout, each.name) for each in fields(layout)}
        self.settings = load_settings(_ChangedLayout(**same, configs=configs), self.files)

        origins = discover(Source(home / folder, role, explicit=False) for folder, role in _ROLES.items()).found
        for folder, role in _ROLES.items():
            origin = Origin(role, home / folder)
            origins |= {path: origin for path in come[folder] if not reason_to_pass_over(path.name, origin)}
        self.drafts: dict[Path, Draft] = {}
        self.variables: dict[Path, dict[str, str]] = {}
        environ = NotingEnviron(self.settings.environ)
        for path in sorted(origins.keys() - gone):
            environ.asked = self.variables[path] = {}
            if not (draft := read_card(path, origins[path], layout, self.files, environ)).is_prose:
                self.drafts[path] = draft

    def diagnostics(self) -> list[Diagnostic]:
        drafts = self.drafts.values()
        linker = Linker(self.settings, Snapshot(self.layout, self.settings, {}), {each.name: each for each in drafts})
        linker.link(drafts)
        found = [*self.settings.diagnostics, *(each for draft in drafts for each in draft.diagnostics)]
        return list(dict.fromkeys((*found, *(conflict.diagnostic for conflict in linker.conflicts), *linker.warnings)))
