"""`grep` and `find` through a card, beside git's own."""

import asyncio
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from timing import duration, median_seconds, table, write_between_markers

from cuecard import AgentCard, Runtime

LINES = "".join(f"def function_{number}(argument):\n    return argument * {number}\n" for number in range(40))
GIT = {
    "grep": ["git", "grep", "--untracked", "-nE", "needle_[0-9]+"],
    "find": ["git", "ls-files", "--others", "--exclude-standard", "*/file_7.py"],
}


def write_repository(root, count):
    subprocess.run(["git", "init", "-q", root], check=True)
    (root / ".gitignore").write_text("build*/\n")
    for number in range(count // 100):
        (folder := root / f"{'build' if number % 5 == 0 else 'package'}{number}").mkdir()
        for index in range(100):
            (folder / f"file_{index}.py").write_text(LINES + f"needle_{number}\n" * (index == 7))


def measure(count):
    with tempfile.TemporaryDirectory() as folder, asyncio.Runner() as runner:
        write_repository(root := Path(folder), count)
        runtime = Runtime([AgentCard(shell=True)], workspace=root, noenv=True, model="passthrough")

        def ours(tool, pattern):
            message = f"***CALL_TOOL {tool} {json.dumps({'pattern': pattern, 'limit': 1000})}"
            assert len(runner.run(runtime.run(None, message)).text.splitlines()) == count // 100 * 4 // 5

        cells = [f"{count:,}"]
        for tool, pattern in (("grep", r"needle_\d+"), ("find", "file_7.py")):
            cells.append(duration(median_seconds(lambda t=tool, p=pattern: ours(t, p), 3)))
            cells.append(duration(median_seconds(lambda t=tool: subprocess.check_output(GIT[t], cwd=root), 3)))
        return cells


print(text := table(["Files", "`grep`", "`git grep`", "`find`", "`git ls-files`"], map(measure, (5_000, 50_000))))
if "--write" in sys.argv:
    write_between_markers(Path(__file__).parents[1] / "docs/tools.md", "search", text)
