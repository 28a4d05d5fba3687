"""A change of packs that has been checked and can be shown, but is not made yet."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

from cuecard.diagnostics import Diagnostic, listed
from cuecard.errors import CardError
from cuecard.packs.edits import plan_edits
from cuecard.packs.manifest import BACKUPS, LOCK, Pack, config_of, fingerprint
from cuecard.packs.powers import consent_digest, pack_powers
from cuecard.packs.preview import Preview
from cuecard.packs.records import Record, read_installed, read_lock, record_path, to_blob
from cuecard.packs.refusals import refuse
from cuecard.project.layout import CARD_PACKS, Layout
from cuecard.project.model_names import dereference
from cuecard.project.pack_changes import Blob, commit, exclusively, hash_of
from cuecard.registry.entry import Entry


@dataclass(frozen=True)
class PackChange:
    name: str
    before: Record | None
    after: Record | None
    cards: tuple[Entry, ...] = ()
    notes: tuple[str, ...] = ()

    @property
    def needs_consent(self) -> bool:
        return bool(self.after and self.after.powers and self.after.consent != (self.before and self.before.consent))

    @property
    def is_new_content(self) -> bool:
        return (self.before and self.before.content_hash) != (self.after and self.after.content_hash)


class Proposal:
    def __init__(self, layout: Layout, wanted: Mapping[str, Pack | None], *, force: bool) -> None:
        """None for a pack removes it. Raises CardError if the change would lose an edit or break a card."""
        assert layout.home
        self._layout, self._wanted, self._force, self.home = layout, wanted, force, layout.home
        self._installed, self._lock = read_installed(self.home), read_lock(self.home)
        self._placed = {name: pack.placed(name) if pack else {} for name, pack in wanted.items()}
        self._preview = self._look_ahead()
        self._starters = {name: _starter(self._cards_of(name)) for name in wanted}
        if yielded := self._yield_default():
            self._preview = self._look_ahead()
        self.edits = plan_edits(self.home, self._installed, self._placed, force=force)
        self.warnings = self._check()
        self.changes = [self._change(name, pack, yielded.get(name)) for name, pack in wanted.items()]

    def apply(self) -> Path | None:
        """Makes the change, and returns the folder of the copies that it kept, if any."""
        with exclusively(self.home):
            # A person may have taken a while to answer, so nothing that was seen before the lock is relied on.
            now = Proposal(self._layout, self._wanted, force=self._force)
            for shown, change in zip(self.changes, now.changes, strict=True):
                is_overtaken = change.is_new_content and shown.before != change.before
                if is_overtaken or (shown.after and change.after and shown.after.consent != change.after.consent):
                    refuse("pack-conflict", f"`{shown.name}` or what it uses changed meanwhile", "try again")
            return now._commit()

    def _commit(self) -> Path | None:
        records = {change.name: change.after for change in self.changes}
        for name, lost in self.edits.taken.items():
            if record := records.get(name, self._installed.get(name)):
                records[name] = _owning(record, {p: h for p, h in record.file_hashes.items() if p not in lost})
        notes = {record_path(name): to_blob(record) if record else None for name, record in records.items()}
        notes[LOCK] = self._new_lock()
        if not (self.home / CARD_PACKS / ".gitignore").exists():
            notes[f"{CARD_PACKS}/.gitignore"] = Blob(b"/.*\n")
        disposable = {path: hash_of(self.home / path) for path in notes}
        files = self.edits.files | {p: blob for p, blob in notes.items() if disposable[p] != (blob and blob.hash)}
        keep_in = f"{BACKUPS}/{datetime.now(UTC):%Y%m%d-%H%M%S-%f}"
        if files:
            commit(self.home, files, self.edits.disposable | disposable, keep_in)
        return self.home / keep_in if (self.home / keep_in).exists() else None

    def _new_lock(self) -> Blob | None:
        workspace, pins = self._layout.workspace, dict(self._lock.packs)
        for name, record in self._installed.items():
            # A lock that has lost a pack says that it is to go, but no lock ever heard of fast-agent's.
            if name not in pins and record.content_hash and not (record.consent and (self.home / LOCK).exists()):
                pins[name] = record.pin(workspace)
        for change in self.changes:
            if change.after:
                pins[change.name] = change.after.pin(workspace)
            else:
                pins.pop(change.name, None)
        if pins == self._lock.packs and (self.home / LOCK).exists():
            return Blob((self.home / LOCK).read_bytes())
        return to_blob(self._lock.model_copy(update={"packs": pins}))

    def _look_ahead(self) -> Preview:
        owned = [(name in self._wanted, record.file_hashes) for name, record in self._installed.items()]
        gone = {path for changes, paths in owned if changes for path in paths}
        gone -= {path for changes, paths in owned if not changes for path in paths}
        come = {path: blob for files in self._placed.values() for path, blob in files.items()}
        return Preview(self._layout, self.home, dict.fromkeys(gone) | come)

    def _cards_of(self, name: str) -> dict[str, Entry]:
        drafts = ((place, self._preview.drafts.get(self.home / place)) for place in self._placed[name])
        return {place: draft for place, draft in drafts if isinstance(draft, Entry)}

    def _yield_default(self) -> dict[str, str]:
        """A pack's card does not take the start from another, and two defaults would stop the project."""
        coming = {entry.path for name in self._wanted for entry in self._cards_of(name).values()}
        staying = (draft for path, draft in self._preview.drafts.items() if path not in coming)
        holder = next((draft.name for draft in staying if isinstance(draft, Entry) and _is_default(draft)), None)
        yielded = {}
        for name in self._wanted:
            own = {place: entry for place, entry in self._cards_of(name).items() if _is_default(entry)}
            for place, entry in own.items() if holder else ():
                self._placed[name][place] = _without_default(self._placed[name][place], entry)
                yielded[name] = f"`{holder}` stays the default agent; reach this one with `--agent {entry.name}`"
            holder = holder or next((entry.name for entry in own.values()), None)
        return yielded

    def _check(self) -> list[Diagnostic]:
        """Faults that the project has already, or that lie only in its own files under `--force`, stop nothing."""
        known = {_gist(each) for each in Preview(self._layout, self.home, {}).diagnostics()}
        coming = {self.home / place for files in self._placed.values() for place in files}
        errors, warnings = [], []
        for each in self._preview.diagnostics():
            is_ours = each.at is not None and each.at.file in coming
            if each.code == "duplicate-name":  # As a warning, it lets a ToolCard stand in for another card.
                each, is_ours = replace(each, severity="error"), _gist(each) not in known
            if not is_ours and _gist(each) in known:
                continue
            if each.severity == "error" and (is_ours or not self._force):
                errors.append(each)
            elif each.severity != "note":
                warnings.append(replace(each, severity="warning"))
        if errors:
            help = "mend the errors above" if coming else "mend them first, or pass `--force`"
            message = f"nothing was changed: after this change to {listed(self._wanted)}, cards would not load"
            raise CardError(*errors, Diagnostic("pack-invalid", message, None, help))
        return warnings

    def _change(self, name: str, pack: Pack | None, note: str | None) -> PackChange:
        before = self._installed.get(name)
        if pack is None:
            return PackChange(name, before, None)
        placed, cards, source = self._placed[name], self._cards_of(name), pack.source
        powers = pack_powers(self._preview, name, placed)
        declared = [
            pack.files[path] for p, path in pack.manifest.install.places(name) if p in cards or p == config_of(name)
        ]
        is_same = before and before.content_hash == pack.hash
        after = Record(
            source_origin="remote" if source.is_remote else "local",
            name=name,
            kind=pack.manifest.kind,
            repo_url=source.location,
            repo_ref=source.ref or None,
            repo_path=source.path or ".",
            source_url=pack.registry,
            installed_commit=pack.commit,
            installed_path_oid=pack.tree_id,
            installed_revision=pack.commit or "local",
            installed_at=before.installed_at if before and is_same else f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}",
            version=pack.manifest.version,
            content_hash=pack.hash,
            consent=consent_digest(powers, placed, [*declared, *(placed[place] for place in cards)]),
            powers=powers,
            start_agent=self._starters[name],
        )
        after = _owning(after, {place: blob.hash for place, blob in placed.items()})
        return PackChange(name, before, after, tuple(cards.values()), (*filter(None, [note]), *self._needs(pack)))

    def _needs(self, pack: Pack) -> Iterator[str]:
        manifest, config = pack.manifest, self._preview.settings.config
        for verb, wanted in (
            ("needs", manifest.model_references_required),
            ("can use", manifest.model_references_recommended),
        ):
            if unset := [each for each in wanted if each != "$system.default" and not dereference(each, config)]:
                yield f"it {verb} {listed(unset)} under `model_references` in the config"
        if isinstance(plugins := manifest.plugins.get("required"), list) and plugins:
            yield f"it asks for the fast-agent plugins {listed(plugins)}, which cuecard does not install or run"


def _owning(record: Record, hashes: dict[str, str]) -> Record:
    installed = {path: hashes[path] for path in sorted(hashes) if not path.startswith(f"{CARD_PACKS}/")}
    owned = {"file_hashes": hashes, "installed_files": list(installed), "content_fingerprint": fingerprint(installed)}
    return record.model_copy(update=owned)


def _is_default(entry: Entry) -> bool:
    return entry.card.default and entry.origin.role == "agent"


def _starter(cards: Mapping[str, Entry]) -> str | None:
    agents = [entry for entry in cards.values() if entry.origin.role == "agent" and not entry.card.tool_only]
    return next((entry.name for entry in agents if entry.card.default or len(agents) == 1), None)


def _without_default(blob: Blob, entry: Entry) -> Blob:
    lines, line = blob.content.splitlines(keepends=True), entry.locate("default").line - 1
    lines[line] = re.sub(rb"""(?i)(\bdefault["']?\s*[:=]\s*["']?)\w+""", rb"\1false", lines[line], count=1)
    return blob._replace(content=b"".join(lines))


def _gist(diagnostic: Diagnostic) -> object:
    return diagnostic.code, diagnostic.message, diagnostic.at and diagnostic.at.file
