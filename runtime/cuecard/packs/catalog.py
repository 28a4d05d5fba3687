"""Registries: a `marketplace.json` that says where packs are."""

import json
import posixpath
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import quote, urljoin

from cuecard.cards.files import MAX_FILE_BYTES
from cuecard.packs.fetching import Fetcher, download
from cuecard.packs.manifest import Pack
from cuecard.packs.refusals import NotServedError, refuse
from cuecard.packs.sources import BUNDLED, MANIFEST, Source, inner_path, is_archive, parse_source

DEFAULT_REGISTRIES = (BUNDLED, "https://github.com/fast-agent-ai/card-packs")
INDEX_NAMES = (".claude-plugin/marketplace.json", "marketplace.json")
_LISTS = ("card_packs", "cards", "entries", "items", "marketplace", "plugins")
_GITHUB_REPOSITORY = r"https://github\.com/[^/]+/[^/]+"
_MAX_INDEX_BYTES = 8 * MAX_FILE_BYTES


@dataclass(frozen=True)
class Offer:
    """One entry of a registry. It is followed only when asked for, so a bad one spoils no other."""

    fields: dict[str, Any]
    registry: Source
    # What the entry's paths start from.
    root: Source
    is_served: bool = False

    @property
    def name(self) -> str:
        return self._first("name", "id", "slug", "title") or posixpath.basename(self.place.rstrip("/"))

    @property
    def description(self) -> str:
        return self._first("description", "summary")

    @property
    def path(self) -> str:
        return self._first("path", "repo_path", "directory", "dir", "location")

    @property
    def place(self) -> str:
        return self.path or self._repository

    @property
    def _repository(self) -> str:
        return self._first("repo", "repository", "git", "repo_url", "url")

    def fetch(self, fetcher: Fetcher) -> Pack:
        return replace(fetcher.pack(self.source(fetcher)), registry=str(self.registry))

    def source(self, fetcher: Fetcher) -> Source:
        root, repository, path = self.root, self._repository, self.path.removesuffix(MANIFEST)
        ref = self._first("ref", "branch", "tag", "revision", "commit", "repo_ref")
        if not repository and self.is_served:
            repository, path = quote(inner_path(path if is_archive(path) else f"{path or '.'}/{MANIFEST}")), ""
        elif not repository and is_archive(path) and root.kind == "folder":
            repository, path = inner_path(path), ""
        if not repository:
            return replace(root, ref=ref or root.ref).below(path)
        if self.is_served and ":" not in repository.partition("#")[0]:
            repository = urljoin(root.location, repository)
        base = None if root.is_remote else root.on_disk(fetcher.workspace) / root.path
        source = parse_source(repository, fetcher.workspace, base)
        if root.is_remote and not source.is_remote:
            message = f"the registry at {self.registry} points `{self.name}` to a folder of this machine"
            refuse("bad-source", message, "its entries need URLs, or paths in the registry itself")
        inherited = root.ref if source.location == root.location else ""
        return Source(source.location, ref or source.ref or inherited, path or source.path)

    def _first(self, *keys: str) -> str:
        values = (self.fields.get(key) for key in keys)
        return next((str(value).strip() for value in values if value and isinstance(value, str | int)), "")


def read_registry(registry: Source, fetcher: Fetcher) -> list[Offer]:
    served = _from_server(registry, fetcher) if registry.is_http and not _is_repository(registry) else None
    if not (found := served or _from_files(registry, fetcher)):
        refuse("not-a-registry", f"there is no marketplace.json at `{registry}`", "correct the registry's address")
    content, root = found
    offers = (Offer(entry, registry, root, bool(served)) for entry in entries_in(parse_index(content, registry)))
    return [offer for offer in offers if offer.place]


def _from_server(registry: Source, fetcher: Fetcher) -> tuple[bytes, Source] | None:
    address = registry.location
    if address.partition("?")[0].lower().endswith(".json"):
        return download(address, _MAX_INDEX_BYTES, fetcher.progress), Source(_root_of(address))
    for url in (*(f"{address.rstrip('/')}/{name}" for name in INDEX_NAMES), address):
        with suppress(NotServedError):  # A forge answers with an error or a page, and is then tried with git.
            content = download(url, _MAX_INDEX_BYTES, fetcher.progress)
            if content.lstrip(b"\xef\xbb\xbf \t\r\n").startswith((b"{", b"[")):
                return content, Source(_root_of(url))
    return None


def _from_files(registry: Source, fetcher: Fetcher) -> tuple[bytes, Source] | None:
    root, names = registry, list(INDEX_NAMES)
    if registry.path.lower().endswith(".json"):
        root = replace(registry, path=(folder := _root_of(registry.path)))
        names = [registry.path.removeprefix(folder)]
    elif registry.location.lower().endswith(".json"):
        root = parse_source((folder := _root_of(registry.location)).removeprefix("file://"), fetcher.workspace)
        names = [registry.location.removeprefix(folder)]
    return next(((index, root) for name in names if (index := fetcher.file(root.below(name))) is not None), None)


def entries_in(index: Any) -> Iterator[dict[str, Any]]:
    if (entries := _list_in(index)) is None:
        entries = [{"name": key} | each for key, each in index.items() if isinstance(each, dict)]
    return (entry for entry in entries if isinstance(entry, dict))


def add_entry(index: Any, entry: dict[str, str]) -> None:
    if (entries := _list_in(index)) is None:
        index.update({entry["name"]: entry} if index else {"entries": [entry]})
    else:
        entries.append(entry)


def _list_in(index: Any) -> list[Any] | None:
    """None for a registry that is a map of entries."""
    if isinstance(index, dict):
        return next((index[key] for key in _LISTS if isinstance(index.get(key), list)), None)
    return index if isinstance(index, list) else []


def parse_index(content: bytes, registry: object) -> Any:
    try:
        return json.loads(content)
    except (ValueError, RecursionError) as error:
        refuse("bad-registry", f"the registry `{registry}` is not valid JSON: {error}", "mend its marketplace.json")


def _is_repository(source: Source) -> bool:
    url = source.location.rstrip("/")
    return bool(source.ref or source.path) or url.endswith(".git") or bool(re.fullmatch(_GITHUB_REPOSITORY, url))


def _root_of(index: str) -> str:
    return index[: index.partition("?")[0].rfind("/") + 1].removesuffix(".claude-plugin/")
