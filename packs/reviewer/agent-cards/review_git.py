"""Read-only views of what has changed in the workspace's git repository."""

import re
import subprocess
from typing import Annotated

Base = Annotated[str, "A branch, tag or commit. By default uncommitted work; if there is none, the branch's commits."]

_DIFF = ("diff", "--no-ext-diff", "--no-textconv", "--no-color", "--find-renames", "--relative")
_NO_SECRETS = (":(exclude,glob)**/.env", ":(exclude,glob)**/.env.*", ":(exclude,glob)**/*.secrets.*")
_NOT_OURS = ":(exclude).fast-agent"
_HUNK = re.compile(r"@@ -\S+ \+(\d+)")


def list_changes(base: Base = "") -> str:
    """List the commits and the files of the change, with the size of each diff."""
    start = _start(base)
    parts = {
        "Commits": _git("log", "--max-count=50", "--format=%h %s", "HEAD", f"^{start}", "--"),
        "Changed files (lines added, lines removed)": _git(*_DIFF, "--numstat", start, "--", "."),
        "New files that git does not track yet": _untracked(),
    }
    found = "\n\n".join(f"{title}:\n{text}" for title, text in parts.items() if text)
    return f"The working tree against {start[:12]}.\n\n{found or 'Nothing has changed.'}"


def show_diff(path: Annotated[str, "A file or a folder."] = ".", base: Base = "") -> str:
    """Show the diff, each line with its number in the file as it is now."""
    lines, number = [], 0
    for line in _git(*_DIFF, "--unified=8", _start(base), "--", f":(literal){path}", *_NO_SECRETS).split("\n"):
        if hunk := _HUNK.match(line):
            number = int(hunk[1])
        elif line.startswith("diff "):
            number = 0
        is_in_file = number > 0 and line.startswith((" ", "+"))
        lines.append(f"{number if is_in_file else '':>5} {line}")
        number += is_in_file
    return "\n".join(lines).rstrip() or f"There is no diff for {path}. Read a new file whole."


def _start(base: str) -> str:
    """The commit that the change began from."""
    if base:
        return _git("merge-base", "--end-of-options", base, "HEAD")
    if _git(*_DIFF, "--name-only", "HEAD", "--", ".", _NOT_OURS) or _untracked():
        return _git("rev-parse", "HEAD")
    for trunk in ("origin/HEAD", "main", "master"):
        fork = _git("merge-base", trunk, "HEAD", may_fail=True)
        if fork and fork != _git("rev-parse", "HEAD"):
            return fork
    # On the trunk itself, the last commit. The first one has only the empty tree before it.
    parent = _git("rev-parse", "--verify", "--quiet", "HEAD~", may_fail=True)
    return parent or _git("hash-object", "-t", "tree", "--stdin")


def _untracked() -> str:
    return _git("ls-files", "--others", "--exclude-standard", "--", ".", _NOT_OURS)


def _git(*arguments: str, may_fail: bool = False) -> str:
    command = ["git", "--no-optional-locks", "-c", "core.quotePath=false", *arguments]
    done = subprocess.run(command, input=b"", capture_output=True, timeout=60, check=False)
    if done.returncode and not may_fail:
        raise RuntimeError(done.stderr.decode(errors="replace").strip() or "the two have no commit in common")
    return done.stdout.decode(errors="replace").rstrip()
