"""The commands on a journal of many sessions, and on one long session."""

import asyncio
import subprocess
import sys
import tempfile
from pathlib import Path

from timing import duration, median_seconds, table, write_between_markers

from cuecard import Runtime

COMMANDS = {
    "`sessions list`": ["sessions", "list"],
    "`sessions search`": ["sessions", "search", "number 77"],
    "`go --resume -m`": ["go", "--resume", "--model", "passthrough", "-m", "More"],
    "`sessions show`": ["sessions", "show"],
}


async def fill(root, sessions, turns):
    async with Runtime(workspace=root, model="passthrough") as runtime:
        for number in range(sessions):
            session = runtime.session()
            for turn in range(turns):
                await session.send(f"This is message number {number + turn}. " * 8)


def measure(sessions, turns):
    with tempfile.TemporaryDirectory() as root:
        asyncio.run(fill(root, sessions, turns))
        size = Path(root, ".fast-agent/cuecard.db").stat().st_size

        def seconds(arguments):
            command = [sys.executable, "-m", "cuecard", *arguments]
            return median_seconds(lambda: subprocess.check_output(command, cwd=root, stdin=subprocess.DEVNULL), 3)

        what = f"{sessions:,} sessions" if turns == 1 else f"one session of {2 * turns:,} messages"
        return what, *(duration(seconds(each)) for each in COMMANDS.values()), f"{size / 2**20:.1f} MiB"


sizes = ((1_000, 1), (10_000, 1), (1, 500), (1, 5_000))
print(text := table(["Journal", *COMMANDS, "Size"], (measure(*each) for each in sizes)))
if "--write" in sys.argv:
    write_between_markers(Path(__file__).parents[1] / "docs/sessions.md", "journal", text)
