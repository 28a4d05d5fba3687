"""`card-pack.yaml`, and where a pack's files go."""

import hashlib
import posixpath
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from cuecard.cards.fields import Data, Fields, Many, Text, about, required
from cuecard.cards.files import File
from cuecard.cards.validation import validate
from cuecard.cards.yaml_tree import parse_yaml
from cuecard.diagnostics import Diagnostic, did_you_mean, errors_in
from cuecard.errors import CardError
from cuecard.packs.contents import Allowance, Tree, file_at, is_packed
from cuecard.packs.refusals import refuse
from cuecard.packs.sources import MANIFEST, Source, inner_path
from cuecard.project.layout import (
    AGENT_CARDS,
    CARD_PACKS,
    CONFIG_NAMES,
    JOURNAL_NAME,
    PACK_CONFIGS,
    SECRETS_NAMES,
    TOOL_CARDS,
)
from cuecard.project.pack_changes import Blob

LOCK, RECORD, BACKUPS = "cards.lock", ".card-pack-source.json", "pack-backups"
# No yes makes these safe: they hold secrets, earlier answers to questions, or what we know of packs.
_RESERVED = (*SECRETS_NAMES, *CONFIG_NAMES, ".env", "auths.md", "sessions", LOCK, CARD_PACKS, PACK_CONFIGS, BACKUPS)


class Install(Fields):
    agent_cards: Many[Text] = about("Copied by their names into `agent-cards`.", ())
    tool_cards: Many[Text] = about("Copied by their names into `tool-cards`.", ())
    files: Many[Text] = about("Copied to the same paths in the environment folder.", ())

    @property
    def sources(self) -> list[str]:
        return [inner_path(path) for path in (*self.agent_cards, *self.tool_cards, *self.files)]

    def places(self, name: str) -> Iterator[tuple[str, str]]:
        """Each file's path in the environment folder, and in the pack."""
        for folder, paths in ((AGENT_CARDS, self.agent_cards), (TOOL_CARDS, self.tool_cards)):
            yield from ((f"{folder}/{posixpath.basename(path)}", path) for path in map(inner_path, paths))
        for path in map(inner_path, self.files):
            yield config_of(name) if path in CONFIG_NAMES else path, path


class Manifest(Fields):
    schema_version: int = about("Version of the format.", 1, ge=1, le=2)
    name: Text = required("The pack's name, unless a registry gives it another.")
    kind: Text = about("`card` or `bundle`.", "card")
    version: Text | None = about("For people. Updates compare content.")
    description: Text | None = about("One line for a registry.")
    install: Install = required("The files to install.")
    model_references_required: Many[Text] = about("`$namespace.key` that the project must define.", ())
    model_references_recommended: Many[Text] = about("`$namespace.key` that it had better define.", ())
    plugins: Data = about("fast-agent's plugins, under `required` and `recommended`.", {})


@dataclass(frozen=True)
class Pack:
    source: Source
    manifest: Manifest
    files: Mapping[str, Blob] = field(repr=False)
    commit: str | None = None
    tree_id: str | None = None
    # The registry that named it, which an update asks again.
    registry: str | None = None

    @cached_property
    def hash(self) -> str:
        return fingerprint({path: blob.hash for path, blob in self.files.items()})

    @property
    def readme(self) -> str | None:
        found = (blob for path, blob in sorted(self.files.items()) if re.fullmatch(r"(?i)readme(\.\w+)?", path))
        return next((blob.content.decode("utf-8-sig", "replace") for blob in found), None)

    def placed(self, name: str) -> dict[str, Blob]:
        """Every file that installing writes, by its path in the environment folder."""
        installed = {place: self.files[path] for place, path in self.manifest.install.places(name)}
        return installed | {f"{CARD_PACKS}/{name}/{path}": blob for path, blob in self.files.items()}


def config_of(name: str) -> str:
    return f"{PACK_CONFIGS}/{name}.yaml"


def fingerprint(hashes: Mapping[str, str | None]) -> str:
    lines = "".join(f"{path}\0{hashes[path] or '<missing>'}\0" for path in sorted(hashes))
    return f"sha256:{hashlib.sha256(lines.encode()).hexdigest()}"


def parse_manifest(content: bytes, source: Source) -> Manifest:
    problems: list[Diagnostic] = []
    file = File(
        Path(posixpath.basename(source.path or source.location.removesuffix(f"/{MANIFEST}")), MANIFEST), content
    )
    manifest = validate(Manifest, parse_yaml(file, problems), problems, "a pack's manifest")
    if errors_in(problems) or not manifest:
        raise CardError(*errors_in(problems))
    return manifest


def to_pack(tree: Tree, source: Source) -> Pack:
    if not (found := file_at(tree, MANIFEST)):
        inner = sorted(posixpath.dirname(path) for path in tree if path.endswith(f"/{MANIFEST}"))
        help = f"name the pack's folder, as in `--path {inner[0]}`" if inner else "name a pack's own folder"
        refuse("not-a-pack", f"there is no {MANIFEST} in `{source}`", f"{help}, or pass a registry as `--registry`")
    manifest = parse_manifest(found.content, source)
    listed = set(manifest.install.sources)
    _check_places(manifest.install)
    allowance, files = Allowance(), dict[str, Blob]()
    for path in tree:
        if (path in listed or _travels(path)) and (blob := file_at(tree, path)):
            allowance.spend(len(blob.content))  # Again, for the copies that links become.
            files[inner_path(path)] = blob
    for path in sorted(listed - files.keys()):
        if any(isinstance(tree.get(str(part)), str) for part in (path, *Path(path).parents)):
            refuse("pack-path", f"`{path}` is behind a link that leads to no file of the pack", "ship the file itself")
        help = did_you_mean(path, tree, "each entry under `install` is one file of the pack, not a folder or a glob")
        refuse("missing-file", f"the manifest of `{manifest.name}` lists `{path}`, which the pack lacks", help)
    return Pack(source, manifest, files)


def _travels(path: str) -> bool:
    """Whether a file that the manifest does not list is kept. An author's own secrets are not."""
    return is_packed(path) and not re.search(r"(?:^|/)\.|\.secrets\.", path)


def _check_places(install: Install) -> None:
    taken: dict[str, str] = {}
    for place, path in install.places("NAME"):
        if (other := taken.setdefault(place.casefold(), path)) != path:
            refuse("pack-path", f"`{other}` and `{path}` would be installed as one file", "rename or drop one")
        top, parts = place.casefold().partition("/")[0], path.casefold().split("/")
        is_disguised = top in (AGENT_CARDS, TOOL_CARDS) and not place.startswith(f"{top}/")
        is_reserved = top in _RESERVED or top.startswith(JOURNAL_NAME) or ".git" in parts or RECORD in parts
        if (is_reserved or is_disguised) and path not in CONFIG_NAMES:
            refuse("pack-path", f"a pack cannot install `{place}`", "that place is the project's own; move the file")
    if not taken:
        refuse("empty-pack", "the manifest lists no files", "list them under `install`")
