"""Which files a change writes and deletes, given who owns them and what the user has done to them."""

import os
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from cuecard.diagnostics import Diagnostic, short_path
from cuecard.errors import CardError
from cuecard.packs.records import Record
from cuecard.project.pack_changes import Blob, hash_of, require_inside

_FORCE = "`--force` goes ahead, and keeps a copy"


@dataclass
class Edits:
    # None deletes.
    files: dict[str, Blob | None] = field(default_factory=dict)
    # The hash that a file must still have to be dropped without a copy.
    disposable: dict[str, str | None] = field(default_factory=dict)
    backed_up: list[str] = field(default_factory=list)
    left_edited: list[str] = field(default_factory=list)
    # For each pack that loses files to another, those files.
    taken: dict[str, set[str]] = field(default_factory=dict)


def plan_edits(
    home: Path, installed: Mapping[str, Record], placed: Mapping[str, Mapping[str, Blob]], *, force: bool
) -> Edits:
    """`placed` has the files that each changing pack is to have: none, for one that goes."""
    edits, conflicts = Edits(), list[str]()
    before = {path: hash for name in placed if name in installed for path, hash in installed[name].file_hashes.items()}
    owners = {path: name for name, record in installed.items() if name not in placed for path in record.file_hashes}
    after: dict[str, Blob] = {}
    for name, files in placed.items():
        for path, file in files.items():
            if path in owners and file.hash != (after[path].hash if path in after else hash_of(home / path)):
                edits.taken.setdefault(owners[path], set()).add(path)
                conflicts.append(f"`{short_path(home / path)}` belongs to the pack `{owners[path]}`")
            owners[path], after[path] = name, file
    require_inside(home, [*before, *after])
    taken = set().union(*edits.taken.values())

    for path in (*(path for path in before if path not in owners), *after):
        blob, was, now = after.get(path), before.get(path), hash_of(home / path)
        if now == (blob and blob.hash) and (not blob or not blob.executable or os.access(home / path, os.X_OK)):
            continue
        if now not in (None, was, blob and blob.hash):
            if blob and blob.hash == was and not force:
                edits.left_edited.append(path)
                continue
            edits.backed_up.append(path)
            if path not in taken:
                conflicts.append(f"`{short_path(home / path)}` {'was edited' if was else 'is there already'}")
        else:
            edits.disposable[path] = now
        edits.files[path] = blob

    errors = [Diagnostic("pack-conflict", each, None, "move it away") for each in _obstacles(home, edits.files, after)]
    errors += [Diagnostic("pack-conflict", each, None, _FORCE) for each in conflicts if not force]
    if errors:
        raise CardError(*dict.fromkeys(errors))
    return edits


def _obstacles(home: Path, files: Mapping[str, Blob | None], after: Collection[str]) -> Iterator[str]:
    """What would stop a change halfway: a file where a folder must be, the reverse, or a folder that is closed."""
    gone = {home / path for path, blob in files.items() if blob is None}
    for path in filter(files.get, files):
        if os.path.isdir(target := home / path):
            inside = [each for each in target.rglob("*") if not each.is_dir() or not any(each.iterdir())]
            if not inside or not gone.issuperset(inside):
                yield f"`{short_path(target)}` is a folder"
    for folder in sorted({folder for path in files for folder in Path(path).parents}):
        place = home / folder
        if str(folder) in after and any(Path(path).is_relative_to(folder) for path in after if path != str(folder)):
            yield f"`{short_path(place)}` would be both a file and a folder"
        elif os.path.lexists(place) and not place.is_dir() and place not in gone:
            yield f"`{short_path(place)}` is not a folder"
        elif place.is_dir() and not os.access(place, os.W_OK | os.X_OK):
            yield f"`{short_path(place)}` cannot be written"
