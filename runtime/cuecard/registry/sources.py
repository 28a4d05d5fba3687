"""Finds the card files behind the paths and globs that a run was given."""

import glob
import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from cuecard.cards.cases import CASE_SUFFIXES
from cuecard.cards.dialects import is_agents_folder
from cuecard.cards.parse import CARD_SUFFIXES
from cuecard.diagnostics import Diagnostic, Span, did_you_mean, listed, short_path
from cuecard.errors import CardError
from cuecard.project.layout import CONFIG_NAMES, SECRETS_NAMES

MAX_CARDS = 20_000
# `builtin` is the plain agent of a project that has no cards.
Role = Literal["agent", "tool", "builtin"]

_NOT_CARDS = {
    **dict.fromkeys((*CONFIG_NAMES, *SECRETS_NAMES), "it is a config file"),
    "card-pack.yaml": "it describes a pack",
    "skill.md": "it is a skill",
}


class Source(NamedTuple):
    path: Path
    role: Role
    # Asked for by the user, rather than a usual place that may not exist.
    explicit: bool = True


class Origin(NamedTuple):
    """How a card file came to be loaded."""

    role: Role
    folder: Path
    named_directly: bool = False


@dataclass
class Discovery:
    found: dict[Path, Origin] = field(default_factory=dict)
    # Where a new card could appear.
    folders: set[Path] = field(default_factory=set)
    passed_over: dict[Path, str] = field(default_factory=dict)
    problems: list[Diagnostic] = field(default_factory=list)


def discover(sources: Iterable[Source]) -> Discovery:
    discovery = Discovery()
    by_real_path: dict[tuple[str, str], Path] = {}
    for source in sources:
        for folder, names, origin in _listings(source, discovery):
            real_folder = os.path.realpath(folder)
            for name in names:
                path = folder / name
                if reason := reason_to_pass_over(name, origin):
                    _pass_over(path, reason, origin, discovery)
                    continue
                path = by_real_path.setdefault((real_folder, name), path)
                if origin.role == "tool" or path not in discovery.found:
                    discovery.found[path] = origin
                if len(discovery.found) > MAX_CARDS:
                    message = f"there are more cards than the limit of {MAX_CARDS:,}"
                    raise CardError(Diagnostic("too-many-cards", message, Span(source.path), "name fewer"))
    return discovery


def _listings(source: Source, discovery: Discovery) -> list[tuple[Path, list[str], Origin]]:
    path = source.path
    if os.path.isdir(path) and is_agents_folder(path):
        path /= "**/*.md"
    if os.path.isdir(path):
        discovery.folders.add(path)
        return [(path, _files_in(path, discovery), Origin(source.role, path))]
    if os.path.lexists(path):
        discovery.folders.add(path.parent)
        return [(path.parent, [path.name], Origin(source.role, path.parent, named_directly=True))]
    base = next(folder for folder in path.parents if os.path.isdir(folder) or not glob.has_magic(str(folder)))
    pattern = str(path.relative_to(base))
    if not glob.has_magic(pattern):
        discovery.folders.add(path)
        if source.explicit:
            help = did_you_mean(path.name, os.listdir(base) if os.path.isdir(base) else (), "correct the path")
            if {"http:", "https:"} & set(path.parts):
                help = "only a command that runs cards fetches a URL; save the card, and name the file"
            discovery.problems.append(Diagnostic("missing-file", f"`{short_path(path)}` does not exist", None, help))
        return []
    deeper = glob.glob("**/", root_dir=base, recursive=True) if os.sep in pattern or "**" in pattern else []
    discovery.folders.update((base, *(base / folder for folder in deeper)))
    matches: dict[Path, list[str]] = {}
    for match in sorted(glob.glob(pattern, root_dir=base, recursive=True)):
        if not os.path.isdir(base / match):
            matches.setdefault((base / match).parent, []).append(os.path.basename(match))
    return [(folder, names, Origin(source.role, base)) for folder, names in matches.items()]


def _files_in(folder: Path, discovery: Discovery) -> list[str]:
    try:
        entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
    except OSError as error:
        message = f"`{short_path(folder)}` cannot be read: {error.strerror}"
        discovery.problems.append(Diagnostic("unreadable-file", message, None, "check the folder's permissions"))
        return []
    for entry in entries:
        if entry.is_dir():
            discovery.passed_over[folder / entry.name] = "it is a folder; a glob such as '**/*.md' goes deeper"
    return [entry.name for entry in entries if not entry.is_dir()]


def reason_to_pass_over(name: str, origin: Origin) -> str | None:
    if not name.lower().endswith(CARD_SUFFIXES):
        return f"a card's name ends in one of {listed(CARD_SUFFIXES)}"
    if name.startswith(".") and not origin.named_directly:
        return "it is hidden"
    if name.lower().endswith(CASE_SUFFIXES):
        return "it holds the tests of a card"
    return _NOT_CARDS.get(name.lower())


def _pass_over(path: Path, reason: str, origin: Origin, discovery: Discovery) -> None:
    if origin.named_directly:
        discovery.problems.append(Diagnostic("not-a-card", f"not a card: {reason}", Span(path), "name a card file"))
    else:
        discovery.passed_over[path] = reason
