"""Chooses, file by file, between the version on disk and the live one, until the whole is valid."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from types import MappingProxyType
from typing import cast

from cuecard.diagnostics import Diagnostic, errors_in
from cuecard.project.settings import Settings
from cuecard.registry.entry import Draft, Entry
from cuecard.registry.link import SETTINGS, Linker, needs_broken
from cuecard.registry.snapshot import Snapshot


@dataclass(frozen=True)
class Settlement:
    snapshot: Snapshot
    # By path. Has the cards that a ToolCard of the same name hides, which the snapshot lacks.
    versions: Mapping[Path, Draft]
    # Why each file's version on disk is not live.
    held_back: Mapping[Path, list[Diagnostic]]
    warnings: list[Diagnostic]


def settle(drafts: Mapping[Path, Draft], settings: Settings, live: Settlement) -> Settlement:
    chosen = {path: draft for path, draft in drafts.items() if not draft.is_prose or path in live.versions}
    written_names = {draft.name: draft for draft in chosen.values()}
    held_back: dict[Path, list[Diagnostic]] = defaultdict(list)
    if errors := errors_in(settings.diagnostics):
        held_back[SETTINGS], settings = errors, live.snapshot.settings
    for path, draft in chosen.items():
        if not isinstance(draft, Entry) and path in live.versions:  # Not even its name can be trusted.
            held_back[path], chosen[path] = draft.errors, live.versions[path]
    warnings: list[Diagnostic] | None = None

    def has_changed(path: Path) -> bool:
        if path == SETTINGS:
            return settings is not live.snapshot.settings
        return chosen.get(path) is not live.versions.get(path)

    while True:
        linker = Linker(settings, live.snapshot, written_names)
        linker.link(chosen.values())
        warnings = linker.warnings if warnings is None else warnings
        if not linker.conflicts:
            break
        culprits: dict[Path, None] = {}
        for diagnostic, suspects in linker.conflicts:
            culprit = next(filter(has_changed, suspects), None)
            # With no suspect, going back on every change is sure to work, since what is live is valid.
            for path in [culprit] if culprit else filter(has_changed, {*chosen, *live.versions, SETTINGS}):
                held_back[path].append(diagnostic)
                culprits[path] = None
        if SETTINGS in culprits:
            settings = live.snapshot.settings
        _go_back([path for path in culprits if path != SETTINGS], chosen, live, held_back)

    entries = cast(dict[str, Entry], linker.named)  # A draft without a card has errors, so none is left.
    snapshot = live.snapshot
    if settings is not snapshot.settings or entries != snapshot.entries:
        snapshot = Snapshot(snapshot.layout, settings, MappingProxyType(entries))
    return Settlement(snapshot, chosen, dict(held_back), warnings)


def _go_back(
    paths: list[Path], chosen: dict[Path, Draft], live: Settlement, held_back: dict[Path, list[Diagnostic]]
) -> None:
    """Also takes back the callers of a card that is lost, which would otherwise cost one pass for each level."""
    callers = defaultdict(list)
    holders: dict[str, int] = defaultdict(int)
    for draft in chosen.values():
        holders[draft.name] += 1
        for name, at in draft.members if isinstance(draft, Entry) else ():
            callers[name].append((draft, at))
    for path in paths:  # It grows as we go.
        dropped = chosen.get(path)
        if dropped is live.versions.get(path):
            continue
        if path in live.versions:
            chosen[path] = live.versions[path]
        else:
            del chosen[path]
        if dropped is None:
            continue
        holders[dropped.name] -= 1
        if dropped.name in live.snapshot.entries:
            # A file that was moved and broken at once leaves its agent running from the old path.
            if not holders[dropped.name] and (old := live.snapshot.entries[dropped.name]).path not in chosen:
                chosen[old.path] = old
        elif not holders[dropped.name]:
            for caller, at in callers.pop(dropped.name, ()):
                if caller.path not in held_back:
                    assert isinstance(caller, Entry)
                    held_back[caller.path].append(needs_broken(caller, dropped.name, caller.locate(*at)))
                    paths.append(caller.path)
