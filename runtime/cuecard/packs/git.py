"""Reads a repository's objects. There is no checkout, so no hook, filter or change of line ends takes part."""

import io
import os
import re
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from cuecard.packs.contents import Allowance, Tree, blob_or_link
from cuecard.packs.refusals import TransferError, failed, refuse
from cuecard.packs.sources import Source

Progress = Callable[[str], None]

_SETTINGS = ("-c", "http.lowSpeedLimit=1", "-c", "http.lowSpeedTime=60", "-c", "maintenance.auto=false")
# Set when we run inside a git hook; they would turn every command on that repository.
_ANOTHER_REPOSITORY = re.compile(r"GIT_(?:DIR|WORK_TREE|INDEX_FILE|OBJECT_DIRECTORY|COMMON_DIR|PREFIX|NAMESPACE)")


def git(folder: Path, *arguments: str, input: bytes = b"", online: Progress | None = None) -> bytes:
    """Only a command that is given `online`, which hears of its progress, can reach another repository."""
    environ = {name: value for name, value in os.environ.items() if not _ANOTHER_REPOSITORY.fullmatch(name)}
    environ |= {"GIT_TERMINAL_PROMPT": "0", "GIT_ALLOW_PROTOCOL": "https:http:ssh:git:file" if online else ""}
    command, pipe = ["git", "-C", str(folder), *_SETTINGS, *arguments], subprocess.PIPE
    try:
        process = subprocess.Popen(command, env=environ, stdin=pipe, stdout=pipe, stderr=pipe)
    except FileNotFoundError:
        raise failed("git is not installed", "install it, or use a folder or an archive") from None
    with process:
        said = []
        if online and process.stderr:
            with open(process.stderr.fileno(), errors="replace", closefd=False) as messages:
                for line in messages:
                    online(line.strip())
                    said.append(line)
        output, rest = process.communicate(input)
    if process.returncode:
        lines = [line.strip() for line in (*said, *rest.decode(errors="replace").splitlines()) if line.strip()]
        causes = [line.partition(": ")[2] for line in lines if line.startswith(("fatal: ", "error: "))]
        raise failed(f"git {arguments[0]} failed: {'; '.join(causes or lines[-3:])}")
    return output


@dataclass(frozen=True)
class Commit:
    repository: Path
    id: str
    # Where the folder that was named lies in its repository.
    prefix: str = ""

    def tree_id(self, path: str) -> str | None:
        try:
            return git(self.repository, "rev-parse", "--verify", f"{self.id}:{self.prefix}{path}").decode().strip()
        except TransferError:
            return None

    def read(self, path: str) -> Tree:
        """The files under a path, by their place in it. A path to a file gives that file, named `""`."""
        path, allowance, files = f"{self.prefix}{path}".rstrip("/"), Allowance(), []
        options = ("--literal-pathspecs", "ls-tree", "-r", "-l", "-z", "--full-tree")
        for line in git(self.repository, *options, self.id, "--", path or ".").split(b"\0")[:-1]:
            facts, _, name = line.partition(b"\t")
            mode, kind, object_id, size = facts.split()
            if kind == b"blob":
                allowance.spend(int(size))
                files.append((os.fsdecode(name).removeprefix(path).lstrip("/"), int(mode, 8), object_id, int(size)))
        wanted = b"".join(object_id + b"\n" for _, _, object_id, _ in files)
        stream, tree = io.BytesIO(git(self.repository, "cat-file", "--batch", input=wanted)), Tree()
        for name_in_pack, file_mode, _, length in files:
            stream.readline()
            tree[name_in_pack] = blob_or_link(stream.read(length), file_mode)
            stream.readline()
        return tree


def local_commit(folder: Path, ref: str) -> Commit:
    prefix = os.fsdecode(git(folder, "rev-parse", "--show-prefix")).rstrip("\n")
    try:
        found = git(folder, "rev-parse", "--verify", "--end-of-options", f"{ref or 'HEAD'}^{{commit}}")
    except TransferError:
        refuse("unknown-ref", f"the repository has no branch, tag or commit `{ref or 'HEAD'}`", "correct the ref")
    return Commit(folder, found.decode().strip(), prefix)


def fetch_commit(source: Source, into: Path, progress: Progress) -> Commit:
    git(into, "init", "--quiet", "--bare", "--template=")
    fetch, remote = ("fetch", "--progress", "--no-tags", "--no-recurse-submodules"), ("--", source.location)
    try:
        git(into, *fetch, "--depth=1", *remote, source.ref or "HEAD", online=progress)
        return local_commit(into, "FETCH_HEAD")
    except TransferError as error:
        if not re.fullmatch(r"[0-9a-f]{4,64}", source.ref) and "shallow" not in str(error):
            raise
    # A short commit id, or a server that hands out only whole branches.
    head = () if source.ref else ("HEAD:refs/heads/fetched-head",)
    git(into, *fetch, *remote, "+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*", *head, online=progress)
    return local_commit(into, source.ref or "fetched-head")
