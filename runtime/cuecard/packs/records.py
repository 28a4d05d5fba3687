"""What is installed here, and what `cards.lock` says should be."""

import json
import os
from pathlib import Path
from typing import Annotated, Literal, TypeVar

from pydantic import AfterValidator, BaseModel, ValidationError

from cuecard.diagnostics import Diagnostic, Span
from cuecard.errors import CardError
from cuecard.packs.contents import read_folder
from cuecard.packs.manifest import LOCK, RECORD, Pack, to_pack
from cuecard.packs.sources import Source, inner_path, pack_name, parse_source
from cuecard.project.layout import CARD_PACKS, CONFIG_NAMES
from cuecard.project.pack_changes import Blob, hash_of

M = TypeVar("M", bound=BaseModel)
InnerPath = Annotated[str, AfterValidator(inner_path)]


class Pin(BaseModel, frozen=True):
    source: str
    registry: str | None = None
    commit: str | None = None
    hash: str


class Lock(BaseModel):
    version: Literal[1] = 1
    # In the order of installing, which decides whose card is the default.
    packs: dict[Annotated[str, AfterValidator(pack_name)], Pin] = {}


class Record(BaseModel, frozen=True, extra="allow"):
    """`.card-pack-source.json` in a pack's folder, which fast-agent writes and reads too."""

    schema_version: int = 1
    installed_via: str = "marketplace"
    source_origin: str = "remote"
    name: str
    kind: str = "card"
    repo_url: str
    repo_ref: str | None = None
    repo_path: str = ""
    source_url: str | None = None
    installed_commit: str | None = None
    installed_path_oid: str | None = None
    installed_revision: str = "local"
    installed_at: str = ""
    installed_files: list[InnerPath] = []
    content_fingerprint: str = ""

    # The rest is ours.
    version: str | None = None
    content_hash: str | None = None
    # Of each file as it was written, which is how an edit shows.
    file_hashes: dict[InnerPath, str] = {}
    # Of the powers and the code that were agreed to.
    consent: str | None = None
    powers: list[str] = []
    start_agent: str | None = None

    def source(self, workspace: Path) -> Source:
        return Source(parse_source(self.repo_url, workspace).location, self.repo_ref or "", self.repo_path)

    def pin(self, workspace: Path) -> Pin:
        source, commit = str(self.source(workspace)), self.installed_commit
        return Pin(source=source, registry=self.source_url, commit=commit, hash=self.content_hash or "")

    def differences(self, home: Path) -> dict[str, Literal["edited", "missing"]]:
        now = {path: hash_of(home / path) for path in self.file_hashes}
        return {path: "edited" if now[path] else "missing" for path in now if now[path] != self.file_hashes[path]}


def record_path(name: str) -> str:
    return f"{CARD_PACKS}/{name}/{RECORD}"


def to_blob(model: BaseModel) -> Blob:
    return Blob(f"{json.dumps(model.model_dump(exclude_none=isinstance(model, Lock)), indent=2)}\n".encode())


def read_lock(home: Path) -> Lock:
    help = "mend it, or delete it; the next change writes the installed packs to a new one"
    return _read(Lock, home / LOCK, help) if (home / LOCK).exists() else Lock()


def read_installed(home: Path) -> dict[str, Record]:
    names = sorted(os.listdir(home / CARD_PACKS)) if (home / CARD_PACKS).is_dir() else []
    help = "restore it, or delete it and add the pack again with `--force`"
    records = {name: _read(Record, path, help) for name in names if (path := home / record_path(name)).is_file()}
    return {name: each if each.content_hash else _completed(each, name, home) for name, each in records.items()}


def kept_copy(home: Path, name: str) -> Pack:
    folder = home / CARD_PACKS / name
    return to_pack(read_folder(folder), Source(str(folder)))


def _completed(record: Record, name: str, home: Path) -> Record:
    """fast-agent notes no hash for each file, but its copy of the pack shows what they were."""
    try:
        pack = kept_copy(home, name)
    except CardError:  # With nothing to compare them to, its files count as edited.
        return record.model_copy(update={"file_hashes": dict.fromkeys(record.installed_files, "unknown")})
    originals = {place: blob.hash for place, blob in pack.placed(name).items()}
    hashes = {place: hash for place, hash in originals.items() if place.startswith(f"{CARD_PACKS}/")}
    configs = {blob.hash for path, blob in pack.files.items() if path in CONFIG_NAMES}
    for path in record.installed_files:
        if path not in CONFIG_NAMES:
            hashes[path] = originals.get(path, "unknown")
        elif (now := hash_of(home / path)) in configs:  # Once edited, it is the project's config.
            hashes[path] = now
    ours = {"file_hashes": hashes, "content_hash": pack.hash, "version": pack.manifest.version}
    return record.model_copy(update=ours)


def _read(model: type[M], path: Path, help: str) -> M:
    try:
        return model.model_validate_json(path.read_bytes().removeprefix(b"\xef\xbb\xbf"))
    except ValidationError as failure:
        error = failure.errors()[0]
        message = ": ".join(filter(None, ("the file is damaged", ".".join(map(str, error["loc"])), error["msg"])))
        raise CardError(Diagnostic("bad-pack-record", message, Span(path), help)) from None
