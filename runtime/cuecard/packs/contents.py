"""A pack's files in memory, from a folder or an archive. Nothing is unpacked on disk."""

import bz2
import gzip
import io
import lzma
import os
import posixpath
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from cuecard.packs.refusals import refuse
from cuecard.packs.sources import MANIFEST, inner_path
from cuecard.project.pack_changes import Blob

MAX_PACK_BYTES, MAX_PACK_FILES = 100 * 2**20, 10_000
# A string is the target of a link.
Tree = dict[str, Blob | str]

_NEVER_PACKED = frozenset((".git", ".fast-agent", ".venv", "__pycache__", "node_modules", "__MACOSX"))
_MOST_LINKS = 8
_MAX_TAR_BYTES = MAX_PACK_BYTES + 2048 * MAX_PACK_FILES
_UNPACKERS: dict[bytes, Any] = {b"\x1f\x8b": gzip.open, b"BZh": bz2.open, b"\xfd7zXZ": lzma.open}


class Allowance:
    """Is told each file's size before the file is read."""

    def __init__(self) -> None:
        self.bytes = self.files = 0

    def spend(self, size: int) -> None:
        self.bytes, self.files = self.bytes + size, self.files + 1
        if self.bytes > MAX_PACK_BYTES or self.files > MAX_PACK_FILES:
            limit = "100 MiB" if self.bytes > MAX_PACK_BYTES else f"{MAX_PACK_FILES:,} files"
            refuse("pack-too-large", f"the pack is larger than the limit of {limit}", "leave out what it can spare")


def read_folder(root: Path) -> Tree:
    allowance, found = Allowance(), list[os.DirEntry[str]]()
    folders = [str(root)]
    while folders:
        for entry in os.scandir(folders.pop()):
            if entry.name in _NEVER_PACKED:
                continue
            if entry.is_dir(follow_symlinks=False):
                folders.append(entry.path)
            elif entry.is_symlink() or entry.is_file():
                allowance.spend(entry.stat(follow_symlinks=False).st_size)
                found.append(entry)
    return {entry.path.removeprefix(os.path.join(root, "")): _file_or_link(entry) for entry in found}


def _file_or_link(entry: os.DirEntry[str]) -> Blob | str:
    if entry.is_symlink():
        return os.readlink(entry)
    return Blob(Path(entry).read_bytes(), bool(entry.stat().st_mode & stat.S_IXUSR))


def read_archive(content: bytes, name: str, path: str) -> Tree:
    """The files under `path`. One folder around everything, as forges add, is looked through."""
    members = _zip_members if name.partition("?")[0].lower().endswith(".zip") else _tar_members
    try:
        tree = {inner_path(member): item for member, item in members(io.BytesIO(content), Allowance())}
    except (tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, OSError, RuntimeError) as error:
        refuse("bad-archive", f"`{name}` cannot be unpacked: {str(error).splitlines()[0]}", "get it again")
    tops = {member.partition("/")[0] for member in tree if is_packed(member) and not member.startswith(".")}
    if posixpath.join(path, MANIFEST) not in tree and len(tops) == 1:
        path = posixpath.join(tops.pop(), path)
    prefix = posixpath.join(path, "")
    return {member.removeprefix(prefix): item for member, item in tree.items() if member.startswith(prefix)}


def _zip_members(stream: io.BytesIO, allowance: Allowance) -> Iterator[tuple[str, Blob | str]]:
    with zipfile.ZipFile(stream) as archive:
        members = [member for member in archive.infolist() if not member.is_dir()]
        for member in members:
            allowance.spend(member.file_size)
        for member in members:
            with archive.open(member) as file:
                content = file.read(member.file_size + 1)
            yield member.filename, blob_or_link(content, member.external_attr >> 16)


def _tar_members(stream: io.BytesIO, allowance: Allowance) -> Iterator[tuple[str, Blob | str]]:
    # Within a limit first, since tarfile reads a header of any size whole.
    unpack = next((each for magic, each in _UNPACKERS.items() if stream.getvalue().startswith(magic)), nullcontext)
    with unpack(stream) as unpacked:
        if len(content := unpacked.read(_MAX_TAR_BYTES + 1)) > _MAX_TAR_BYTES:
            allowance.spend(len(content))
    with tarfile.open(fileobj=io.BytesIO(content), mode="r:") as archive:
        for member in archive:
            allowance.spend(member.size)
            if member.issym():
                yield member.name, member.linkname
            elif member.islnk():
                yield member.name, posixpath.relpath(f"/{member.linkname}", posixpath.dirname(f"/{member.name}"))
            elif member.isfile() and (file := archive.extractfile(member)):
                yield member.name, blob_or_link(file.read(), stat.S_IMODE(member.mode))


def blob_or_link(content: bytes, mode: int) -> Blob | str:
    return os.fsdecode(content) if stat.S_ISLNK(mode) else Blob(content, bool(mode & stat.S_IXUSR))


def is_packed(path: str) -> bool:
    return _NEVER_PACKED.isdisjoint(path.split("/"))


def file_at(tree: Tree, path: str) -> Blob | None:
    """Links are followed within the tree alone, so one that leaves it leads nowhere."""
    for _ in range(_MOST_LINKS):
        if not isinstance(item := tree.get(path), str):
            return item
        path = posixpath.normpath(posixpath.join(posixpath.dirname(path), item))
    return None
