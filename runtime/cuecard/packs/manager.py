"""The packs of one project. Methods that would change them return a Proposal."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import TypeVar

from cuecard.cards.files import Files
from cuecard.diagnostics import did_you_mean, errors_in, listed
from cuecard.errors import CardError
from cuecard.packs.catalog import DEFAULT_REGISTRIES, Offer, read_registry
from cuecard.packs.fetching import Fetcher
from cuecard.packs.git import Progress
from cuecard.packs.manifest import LOCK, Pack
from cuecard.packs.proposal import Proposal
from cuecard.packs.records import Pin, Record, kept_copy, read_installed, read_lock
from cuecard.packs.refusals import refuse
from cuecard.packs.sources import BUNDLED, MANIFEST, Source, is_name, pack_name, parse_source
from cuecard.project.layout import Layout
from cuecard.project.pack_changes import settled_revision
from cuecard.project.settings import load_settings

T = TypeVar("T")


class Packs(Fetcher):
    """Use it in a `with`."""

    def __init__(self, layout: Layout, registry: str | None = None, progress: Progress = lambda text: None) -> None:
        if layout.home is None:
            refuse("no-environment", "packs are installed in the environment folder", "leave out `--noenv`")
        super().__init__(layout.workspace, progress)
        self.layout, self.home, self.registry = layout, layout.home, registry
        self._offers: dict[Source, list[Offer]] = {}

    @cached_property
    def registries(self) -> list[Source]:
        """In the order in which they are asked."""
        if self.registry:
            return [parse_source(self.registry, self.workspace)]
        written = (*own, BUNDLED) if (own := list(self._configured())) else DEFAULT_REGISTRIES
        return list(dict.fromkeys(parse_source(each, self.workspace) for each in written))

    def offers(self, registry: Source) -> list[Offer]:
        if registry not in self._offers:
            self._offers[registry] = read_registry(registry, self)
        return self._offers[registry]

    def installed(self) -> dict[str, Record]:
        return self._steadily(lambda: read_installed(self.home))

    def installed_name(self, written: str) -> str:
        names = list(self.installed())
        if not (name := _chosen(written, names)):
            help = did_you_mean(written, names, f"there are {listed(names)}" if names else "`cards add` installs one")
            refuse("unknown-pack", f"no pack named `{written}` is installed", help)
        return name

    def installed_as(self, written: str) -> str | None:
        """The name of the installed pack that this name or source stands for, found without the network."""
        installed = self.installed()
        if is_name(written):
            return _named(written, installed)
        source = parse_source(written, self.workspace)
        return next((name for name, record in installed.items() if record.source(self.workspace) == source), None)

    def find(self, written: str, ref: str | None = None, path: str | None = None) -> tuple[str, Pack]:
        """Fetches the pack that a name or a source stands for."""
        is_folder = not self.registry and (self.workspace / written / MANIFEST).is_file()
        names: list[str] = []
        for registry in self.registries if is_name(written) else ():
            if is_folder and registry.location != BUNDLED:
                continue
            offers = self.offers(registry)
            if name := _chosen(written, names := [*names, *(offer.name for offer in offers)]):
                offer = next(offer for offer in offers if offer.name == name)
                if not (ref or path):
                    return pack_name(name), offer.fetch(self)
                return pack_name(name), self.pack(_adjusted(offer.source(self), ref, path))
        if is_name(written) and not is_folder:
            help = did_you_mean(written, names, f"`cards search` lists them; a folder is written `./{written}`")
            refuse("unknown-pack", f"no pack named `{written}` is in {listed(map(str, self.registries))}", help)
        pack = self.pack(_adjusted(parse_source(written, self.workspace), ref, path))
        return pack_name(pack.manifest.name), pack

    def readme(self, written: str) -> str | None:
        name = _chosen(written, list(self.installed()))
        return (kept_copy(self.home, name) if name else self.find(written)[1]).readme

    def latest(self, name: str) -> Pack:
        """What an installed pack's source holds now. Its registry may have moved it."""
        record = self.installed()[name]
        if written := self.registry or record.source_url:
            offers = self.offers(parse_source(written, self.workspace))
            if offer := next((offer for offer in offers if offer.name == name), None):
                return offer.fetch(self)
        return self.pack(record.source(self.workspace))

    def add(self, name: str, pack: Pack, *, force: bool = False) -> Proposal:
        if (there := _named(name, self.installed())) and not force:
            help = f"`cards update {there}` brings it up to date, and `--force` replaces it"
            refuse("already-installed", f"`{there}` is installed already", help)
        return self._propose({there or name: pack}, force)

    def update(self, name: str, *, force: bool = False) -> Proposal:
        return self._propose({name: self.latest(name)}, force)

    def remove(self, written: str, *, force: bool = False) -> Proposal:
        name = written if written in read_lock(self.home).packs else self.installed_name(written)
        return self._propose({name: None}, force)

    def sync(self, *, force: bool = False) -> Proposal | None:
        """Brings the installed packs to exactly those of the lock. None if they are."""
        if not (self.home / LOCK).exists():
            refuse("missing-file", f"there is no {LOCK} in the environment folder", "`cards add` writes it")
        pins, installed = self._steadily(lambda: (read_lock(self.home).packs, read_installed(self.home)))
        wanted: dict[str, Pack | None] = {}
        for name, pin in pins.items():
            record = installed.get(name)
            differences = set(record.differences(self.home).values()) if record else set()
            if not record or record.content_hash != pin.hash or differences - (set() if force else {"edited"}):
                wanted[name] = self._pinned(name, pin)
        wanted |= {name: None for name, record in installed.items() if name not in pins and record.consent}
        return self._propose(wanted, force) if wanted else None

    def _pinned(self, name: str, pin: Pin) -> Pack:
        source = parse_source(pin.source, self.workspace)
        # A folder may be a copy with no history, so its commit is only the second try.
        pack = self.pack(source) if source.kind != "git" or not pin.commit else None
        if pin.commit and (pack is None or pack.hash != pin.hash):
            pack = self.pack(replace(source, ref=pin.commit))
        assert pack
        if pack.hash != pin.hash:
            message = f"`{name}` at {source} is not what {LOCK} pins: it has {pack.hash}, not {pin.hash}"
            refuse("pack-differs", message, f"if you trust the change, pin it with `cards add --force {source}`")
        return replace(pack, source=source, registry=pin.registry, commit=pin.commit)

    def _propose(self, wanted: Mapping[str, Pack | None], force: bool) -> Proposal:
        return self._steadily(lambda: Proposal(self.layout, wanted, force=force))

    def _steadily(self, read: Callable[[], T]) -> T:
        """Reads again if another process changed the packs meanwhile. Unlike a lock, that writes nothing."""
        while True:
            revision = settled_revision(self.home)
            try:
                result = read()
            except (CardError, OSError):
                if settled_revision(self.home) == revision:
                    raise
            else:
                if settled_revision(self.home) == revision:
                    return result

    def _configured(self) -> Iterator[str]:
        settings = load_settings(self.layout, Files())
        # With its registries unread, a name would be taken from a public one.
        if errors := errors_in(settings.diagnostics):
            raise CardError(*errors)
        for key in ("marketplace_url", "marketplace_urls"):
            value = (settings.config.cards or {}).get(key) or []
            yield from map(str, value if isinstance(value, list) else [value])


def _named(written: str, names: Collection[str]) -> str | None:
    same = (name for name in names if name.casefold() == written.casefold())
    return written if written in names else next(same, None)


def _chosen(written: str, names: list[str]) -> str | None:
    """By name, or by its number in a list."""
    numbered = {str(number): name for number, name in enumerate(names, 1)}
    return _named(written, names) or numbered.get(written)


def _adjusted(source: Source, ref: str | None, path: str | None) -> Source:
    return Source(source.location, ref or source.ref, path or source.path)
