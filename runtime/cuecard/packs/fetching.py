"""Turns a source into a pack."""

import os
import re
import tempfile
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from urllib.parse import quote, urljoin

from cuecard.cards.files import MAX_FILE_BYTES, read_once
from cuecard.diagnostics import Span
from cuecard.errors import CardError, cause_of
from cuecard.packs.contents import MAX_PACK_BYTES, Allowance, Tree, file_at, read_archive, read_folder
from cuecard.packs.git import Commit, Progress, fetch_commit, local_commit
from cuecard.packs.manifest import Pack, parse_manifest, to_pack
from cuecard.packs.refusals import NotServedError, failed, refuse
from cuecard.packs.sources import BUNDLED, MANIFEST, Source
from cuecard.project.pack_changes import Blob

_SILENCE_SECONDS = 30


def public_part(url: str) -> str:
    """Without credentials or a query, which may hold a token."""
    return re.sub(r"(?<=://)[^/]*@|\?.*", "", url)


def download(url: str, limit: int, progress: Progress) -> bytes:
    import httpx2

    shown = public_part(url)

    def stay_secure(request: httpx2.Request) -> None:
        if url.lower().startswith("https:") and request.url.scheme != "https":
            raise failed(f"{shown} redirects to an address that is not https")

    content = bytearray()
    try:
        with (
            httpx2.Client(
                follow_redirects=True, timeout=_SILENCE_SECONDS, event_hooks={"request": [stay_secure]}
            ) as http,
            http.stream("GET", url) as response,
        ):
            if not response.is_success:
                message = f"{shown} answered {response.status_code} {response.reason_phrase}"
                raise NotServedError(*failed(message).diagnostics)
            total = int(response.headers.get("content-length", 0))
            for chunk in response.iter_bytes():
                content += chunk
                if max(len(content), total) > limit:
                    refuse("file-too-large", f"{shown} is larger than the limit of {limit // 2**20} MiB", "shrink it")
                progress(f"{len(content) / 2**20:.1f}{f' of {total / 2**20:.1f}' if total else ''} MiB of {shown}")
    except (httpx2.HTTPError, httpx2.InvalidURL) as error:
        raise failed(f"{shown} cannot be fetched: {cause_of(error)}") from None
    return bytes(content)


class Fetcher(ExitStack):
    """Fetches each repository once, and drops the copies when it is closed."""

    def __init__(self, workspace: Path, progress: Progress) -> None:
        super().__init__()
        self.workspace, self.progress = workspace, progress
        self._commits: dict[tuple[str, str], Commit] = {}

    def pack(self, source: Source) -> Pack:
        if source.kind == "git":
            return self._committed(source)
        if source.kind == "web":
            return to_pack(self._served(source), source)
        if source.kind == "archive":
            content = self._bytes(source.location, source, MAX_PACK_BYTES)
            return to_pack(read_archive(content, source.location, source.path), source)
        root = source.on_disk(self.workspace)
        if not Path(os.path.realpath(root / source.path)).is_relative_to(os.path.realpath(root)):
            refuse("pack-path", f"`{source}` is a link that leaves `{source.location}`", "name the folder itself")
        if not (root / source.path).is_dir():
            refuse("missing-file", f"`{source}` is not a folder", "correct the path")
        # A folder that is no pack may be a home folder, so it is not walked.
        pack = to_pack(read_folder(root / source.path) if (root / source.path / MANIFEST).exists() else {}, source)
        if source.location != BUNDLED:
            with suppress(CardError):  # A clean checkout is pinned to its commit too.
                if (committed := self._committed(source)).hash == pack.hash:
                    return committed
        return pack

    def file(self, source: Source) -> bytes | None:
        """One file of a repository or a folder."""
        if source.kind == "git":
            blob = file_at(self._commit(source).read(source.path), "")
            return blob.content if blob else None
        file = read_once(source.on_disk(self.workspace) / source.path, MAX_PACK_BYTES)
        return None if file.missing else file.readable().content

    def _committed(self, source: Source) -> Pack:
        commit = self._commit(source)
        pack = to_pack(commit.read(source.path), source)
        return replace(pack, commit=commit.id, tree_id=commit.tree_id(source.path))

    def _commit(self, source: Source) -> Commit:
        if (key := (source.location, source.ref)) not in self._commits:
            if source.is_remote or source.location.startswith("file://"):
                scratch = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="cuecard-")))
                self._commits[key] = fetch_commit(source, scratch, self.progress)
            else:
                self._commits[key] = local_commit(source.on_disk(self.workspace), source.ref)
        return self._commits[key]

    def _bytes(self, url: str, source: Source, limit: int) -> bytes:
        if source.is_http:
            return download(url, limit, self.progress)
        path = source.on_disk(self.workspace)
        return read_once(path, limit).readable(Span(path)).content

    def _served(self, source: Source) -> Tree:
        """A web server lists no folders, so such a pack is its manifest, what that names, and its README."""
        tree: Tree = {MANIFEST: Blob(manifest := self._bytes(source.location, source, MAX_FILE_BYTES))}
        allowance = Allowance()
        for path in parse_manifest(manifest, source).install.sources:
            tree[path] = blob = Blob(self._bytes(urljoin(source.location, quote(path)), source, MAX_PACK_BYTES))
            allowance.spend(len(blob.content))
        with suppress(NotServedError):
            tree["README.md"] = Blob(self._bytes(urljoin(source.location, "README.md"), source, MAX_FILE_BYTES))
        return tree
