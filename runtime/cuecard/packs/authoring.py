"""Starting a pack, and sending one to a repository."""

import json
import re
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from cuecard.diagnostics import counted, short_path
from cuecard.errors import CardError
from cuecard.packs.catalog import INDEX_NAMES, Offer, add_entry, entries_in, parse_index
from cuecard.packs.git import git
from cuecard.packs.manager import Packs
from cuecard.packs.manifest import BACKUPS, Pack
from cuecard.packs.proposal import Proposal
from cuecard.packs.records import kept_copy
from cuecard.packs.refusals import TransferError, failed, refuse
from cuecard.packs.sources import BUNDLED, MANIFEST, Source, inner_path, pack_name
from cuecard.project.layout import AGENT_CARDS, CARD_PACKS
from cuecard.project.pack_changes import Blob, require_inside

_MANIFEST = """\
name: {name}
version: 0.1.0
description: One line for a registry's list.
install:
  agent_cards:
    - {card}
  tool_cards: []
  # Python tools, includes and a fast-agent.yaml, each by its path.
  files: []
"""
_CARD = "---\ndescription: What this agent is for.\n---\nYou are a helpful assistant. Answer briefly.\n"
_README = "# {name}\n\nWhat the pack is for, and what it needs.\n\n    cuecard go --pack {name}\n"


def new_pack(folder: Path) -> list[Path]:
    name = pack_name(folder.name)
    card = f"{AGENT_CARDS}/{name}.md"
    texts = {MANIFEST: _MANIFEST.format(name=name, card=card), card: _CARD, "README.md": _README.format(name=name)}
    for path in texts:
        if (folder / path).exists():
            refuse("pack-conflict", f"`{short_path(folder / path)}` is there already", "choose another folder")
    _write(folder, {path: Blob(text.encode()) for path, text in texts.items()})
    return [folder / path for path in texts]


class Publisher:
    def __init__(
        self, packs: Packs, *, message: str | None, push: bool, temp_dir: Path | None, keep_temp: bool
    ) -> None:
        self._packs, self._message, self._push = packs, message, push
        # A commit that is not pushed would go with its clone.
        self._temp_dir, self._keep_temp = temp_dir, keep_temp or not push

    def publish(self, written: str) -> Iterator[str]:
        """Yields a line for each thing that it has done."""
        packs = self._packs
        if not (packs.workspace / written / MANIFEST).is_file():
            return self._publish_edits(packs.installed_name(written))
        if packs.registry:
            return self._publish_folder(written, packs.registries[0])
        if not (name := packs.installed_as(written)):
            refuse("no-registry", f"`{written}` is a pack's folder", "say where to publish it with `--registry`")
        return self._publish_edits(name)

    def _publish_edits(self, name: str) -> Iterator[str]:
        """Sends the edits made to an installed pack's files back to where it came from."""
        home, record = self._packs.home, self._packs.installed()[name]
        source, pack = record.source(self._packs.workspace), kept_copy(home, name)
        origins = {f"{CARD_PACKS}/{name}/{path}": path for path in pack.files}
        origins |= dict(pack.manifest.install.places(name))
        edited = [place for place, how in record.differences(home).items() if how == "edited" and place in origins]
        files = {origins[p]: pack.files[origins[p]]._replace(content=(home / p).read_bytes()) for p in edited}
        for place in edited:
            if record.consent and record.file_hashes[place] != pack.files[origins[place]].hash:
                files[origins[place]] = _with_default(files[origins[place]])
        if not files:
            yield f"`{name}` has no edits to publish"
            return
        with self._checkout(source) as root:
            upstream = self._packs.pack(Source(str(root), "", source.path)).files
            for path, blob in files.items():
                known = {blob.hash, *(record.file_hashes.get(place) for place in origins if origins[place] == path)}
                if path not in upstream or upstream[path].hash not in known:
                    message = f"`{path}` has changed in {source} since it was installed"
                    refuse(
                        "pack-conflict", message, f"`cards update {name} --force` keeps a copy to redo the edit from"
                    )
            yield from self._send(source, root, {source.below(p).path: blob for p, blob in files.items()}, name)

    def _publish_folder(self, written: str, registry: Source) -> Iterator[str]:
        """Puts a pack in a registry's repository, and lists it there."""
        name, pack = self._packs.find(written if "/" in written else f"./{written}")
        with tempfile.TemporaryDirectory() as empty:  # It must load in a project that has nothing else.
            place = Path(empty)
            Proposal(
                replace(self._packs.layout, workspace=place, home=place, config_path=None), {name: pack}, force=False
            )
        with self._checkout(registry) as root:
            yield from self._send(registry, root, self._listing(root, registry, name, pack), name)

    def _listing(self, root: Path, registry: Source, name: str, pack: Pack) -> dict[str, Blob | None]:
        indexes = [registry.below(each).path for each in INDEX_NAMES]
        index_path = next((path for path in indexes if (root / path).exists()), indexes[-1])
        index = parse_index((root / index_path).read_bytes(), registry) if (root / index_path).exists() else {}
        offers = (Offer(entry, registry, registry) for entry in entries_in(index))
        if offer := next((offer for offer in offers if offer.name == name), None):
            folder = registry.below(inner_path(offer.path or f"packs/{name}"))
        else:
            folder = registry.below(f"packs/{name}")
            entry = {"name": name, "description": pack.manifest.description or "", "repo_path": f"packs/{name}"}
            add_entry(index, entry)
        files: dict[str, Blob | None] = {}
        if (root / folder.path / MANIFEST).exists():
            files = {
                folder.below(path).path: None for path in self._packs.pack(Source(str(root), "", folder.path)).files
            }
        files |= {folder.below(path).path: blob for path, blob in pack.files.items()}
        return files if offer else files | {index_path: Blob(f"{json.dumps(index, indent=2)}\n".encode())}

    @contextmanager
    def _checkout(self, source: Source) -> Iterator[Path]:
        if source.location == BUNDLED or source.kind in ("archive", "web") or source.location.endswith(".json"):
            refuse("bad-source", f"`{source}` cannot be written to", "publish to a git repository or a folder")
        if source.kind == "folder":
            yield source.on_disk(self._packs.workspace)
            return
        clone = Path(tempfile.mkdtemp(prefix="cuecard-publish-", dir=self._temp_dir)).resolve()
        try:
            branch = [f"--branch={source.ref}"] if source.ref else []
            options = ("clone", "--progress", "--config=core.autocrlf=false", *branch, "--")
            git(self._packs.workspace, *options, source.location, str(clone), online=self._packs.progress)
            yield clone
        finally:
            if not self._keep_temp:
                shutil.rmtree(clone, ignore_errors=True)

    def _send(self, source: Source, root: Path, files: Mapping[str, Blob | None], name: str) -> Iterator[str]:
        require_inside(root, list(files))
        is_repository = _succeeds(root, "rev-parse", "--git-dir")
        paths = ("--", *files)
        if is_repository and (dirty := git(root, "--literal-pathspecs", "diff", "--name-only", *paths).split()):
            message = f"`{dirty[0].decode(errors='replace')}` has changes in {source} that are not committed"
            refuse("pack-conflict", message, "commit or drop them first")
        _write(root, files)
        if not is_repository:
            yield f"copied {counted(len(files), 'file')} to {source}"
            return
        git(root, "--literal-pathspecs", "add", "--all", *paths)
        if _succeeds(root, "--literal-pathspecs", "diff", "--cached", "--quiet", *paths):
            yield f"{source} has `{name}` as it is here"
            return
        git(root, "--literal-pathspecs", "commit", f"--message={self._message or f'Publish the pack {name}'}", *paths)
        is_clone = source.kind != "folder"
        yield f"committed `{name}`" + (f" in {short_path(root)}" if self._keep_temp or not is_clone else "")
        if self._push and git(root, "remote"):
            try:
                git(root, "push", "--quiet", "origin", "HEAD", online=self._packs.progress)
            except TransferError as error:
                patches = f"--output-directory={self._packs.home / BACKUPS}"
                patch = Path(git(root, "format-patch", "-1", "--binary", patches).decode().strip())
                raise failed(error.diagnostics[0].message, f"the commit is saved as {short_path(patch)}") from None
            yield f"pushed to {source.location}"


def _with_default(card: Blob) -> Blob:
    """Undoes the one change that installing makes, which suits this project alone."""
    return card._replace(content=re.sub(rb"(?im)^(default\s*[:=]\s*)false", rb"\1true", card.content, count=1))


def _succeeds(root: Path, *arguments: str) -> bool:
    try:
        git(root, *arguments)
    except CardError:
        return False
    return True


def _write(root: Path, files: Mapping[str, Blob | None]) -> None:
    for path, blob in files.items():
        (root / path).unlink(missing_ok=True)  # It may be a link.
        if blob:
            (root / path).parent.mkdir(parents=True, exist_ok=True)
            (root / path).touch(0o777 if blob.executable else 0o666)
            (root / path).write_bytes(blob.content)
