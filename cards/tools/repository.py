"""Read-only tools for the git repository that cuecard was started in."""

import subprocess
from collections import Counter
from pathlib import Path
from typing import Annotated


def count_lines(folder: Annotated[str, "A folder of the workspace."] = ".") -> str:
    """Count the lines of the files in a folder, by extension, and name the longest files."""
    root = Path(folder)
    if not root.resolve().is_relative_to(Path.cwd()) or not root.is_dir():
        raise ValueError(f"{folder} is not a folder of the workspace")
    lines = {
        path: path.read_bytes().count(b"\n") for path in root.rglob("*") if _is_source(path.relative_to(root), path)
    }
    by_kind: Counter[str] = Counter()
    for path, count in lines.items():
        by_kind[path.suffix or path.name] += count
    kinds = ", ".join(f"{count:,} of {kind}" for kind, count in by_kind.most_common(5))
    longest = ", ".join(f"{path.name} ({count:,})" for path, count in Counter(lines).most_common(3))
    return f"{folder} has {by_kind.total():,} lines in {len(lines):,} files: {kinds}. The longest are {longest}."


def recent_commits(path: str = ".", count: int = 20) -> str:
    """List the latest commits that touched a file or folder."""
    return _git("log", f"--max-count={count}", "--date=short", "--format=%h %ad %an: %s", "--", path)


def show_commit(commit: Annotated[str, "A hash or a tag."]) -> str:
    """Show one commit's message and diff."""
    return _git("show", "--stat", "--patch", "--end-of-options", commit)


def _is_source(relative: Path, path: Path) -> bool:
    generated = any(part.startswith(".") or part in ("__pycache__", "node_modules") for part in relative.parts)
    return not generated and path.is_file()


def _git(*arguments: str) -> str:
    done = subprocess.run(["git", *arguments], capture_output=True, text=True, errors="replace", check=False)
    if done.returncode:
        raise RuntimeError(done.stderr.strip())
    return done.stdout
