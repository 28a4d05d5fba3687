"""Where a pack or a registry is, in one form however it was written."""

import os
import posixpath
import re
import unicodedata
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from cuecard.packs.refusals import refuse

MANIFEST = "card-pack.yaml"
BUNDLED = "bundled:"
_ARCHIVES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
_REMOTE = re.compile(r"(?i)(?:https?|ssh|git)://\w|(?:https?|ssh|git)://\[|\w[\w.-]*@\w[\w.-]*:[^:]")
_GITHUB_PAGE = re.compile(
    r"https://(?:github\.com/([^/]+/[^/]+)/(?:tree|blob)|raw\.githubusercontent\.com/([^/]+/[^/]+)(?:/refs/heads)?)"
    r"/([^/]+)/?(.*)"
)
_REF = re.compile(r"\w[\w./+@-]*")


@dataclass(frozen=True)
class Source:
    # A URL, `BUNDLED`, or a path, which is relative if it lies in the workspace.
    location: str
    ref: str = ""
    path: str = ""

    def __post_init__(self) -> None:
        # Checked here because sources also come from registries and lock files.
        if re.match(r"(?i)https?://[^/]*@|\w+://[^/@]*:[^/]*@", self.location):
            help = "it would be stored in cards.lock; leave it out, and use a git credential helper or SSH"
            refuse("bad-source", "a source's URL cannot hold a user's name or password", help)
        is_plain = self.location.startswith(("/", ".", "file://")) or self.location == BUNDLED
        if not (is_plain or self.is_remote) or not self.location.isprintable():
            help = "use an https, http, ssh, git or file URL, or a path"
            refuse("bad-source", f"`{self.location}` is not a place that packs come from", help)
        if self.ref and (not _REF.fullmatch(self.ref) or ".." in self.ref):
            refuse("bad-source", f"`{self.ref}` is not a branch, a tag or a commit", "correct the ref")
        object.__setattr__(self, "path", inner_path(self.path) if self.path.strip("./") or ".." in self.path else "")

    def __str__(self) -> str:
        if self.location == BUNDLED:
            return BUNDLED + self.path
        return self.location + f"#{self.ref}:{self.path}".removesuffix(":").removesuffix("#")

    @property
    def is_remote(self) -> bool:
        return bool(_REMOTE.match(self.location))

    @property
    def is_http(self) -> bool:
        return self.location.lower().startswith(("http://", "https://"))

    @property
    def kind(self) -> Literal["archive", "web", "git", "folder"]:
        name = self.location.partition("?")[0].lower()
        if name.endswith(_ARCHIVES):
            return "archive"
        if self.is_http and name.endswith(f"/{MANIFEST}"):
            return "web"
        return "git" if self.is_remote or self.ref or name.startswith("file://") or name.endswith(".git") else "folder"

    def on_disk(self, workspace: Path) -> Path:
        if self.location != BUNDLED:
            return workspace / self.location.removeprefix("file://")
        in_wheel = Path(__file__).with_name("bundled")
        return in_wheel if in_wheel.is_dir() else Path(__file__).parents[3] / "packs"

    def below(self, path: str) -> "Source":
        return replace(self, path=posixpath.join(self.path, path))


def is_archive(name: str) -> bool:
    return name.lower().endswith(_ARCHIVES)


def is_name(text: str) -> bool:
    return bool(re.fullmatch(r"\w[\w. -]{0,99}", text)) and not is_archive(text)


def parse_source(text: str, workspace: Path, base: Path | None = None) -> Source:
    """`LOCATION`, `LOCATION#REF`, `LOCATION#REF:PATH`, or a folder's page on GitHub. `base` is for relative paths."""
    location, _, fragment = (text, "", "") if os.path.lexists(text) else text.partition("#")
    ref, _, path = fragment.partition(":")
    if page := _GITHUB_PAGE.fullmatch(location):
        return Source(f"https://github.com/{page[1] or page[2]}", page[3], page[4].removesuffix(MANIFEST))
    if location.startswith(BUNDLED):
        return Source(BUNDLED, "", location.removeprefix(BUNDLED))
    if not re.match(r"-|[\w+.-]+:[:/]", location) and not _REMOTE.match(location):
        place = Path(os.path.abspath((base or workspace) / os.path.expanduser(location)))
        place = place.parent if place.name == MANIFEST else place
        location = f"./{place.relative_to(workspace)}" if place.is_relative_to(workspace) else str(place)
    return Source(location.removeprefix("git+").removesuffix("/."), ref, path)


def inner_path(written: str) -> str:
    """A path in its plain form, if it stays inside the folder that it starts from."""
    path = posixpath.normpath(written.replace("\\", "/"))
    if re.match(r"/|~|[A-Za-z]:|\.\.?(?:/|$)", path) or not path.isprintable():
        refuse("pack-path", f"the path {written!r} does not stay inside the pack", "write it relative, with no `..`")
    if len(path.encode()) > 700 or any(len(part.encode()) > 255 for part in path.split("/")):
        refuse("pack-path", f"the path `{path[:60]}…` is too long for some systems", "keep it under 255 bytes")
    return path


def pack_name(name: str) -> str:
    if not is_name(name := unicodedata.normalize("NFC", name)):
        refuse("bad-value", f"{name!r} cannot be a pack's name", "use letters, digits, `-`, `_` and `.`")
    return name
