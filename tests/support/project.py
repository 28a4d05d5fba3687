import asyncio
import json
import subprocess
import sys
import textwrap
import time
from pathlib import Path

REPOSITORY = Path(__file__).parents[2]
COMMAND = [sys.executable, "-m", "cuecard"]
AGENTS, TOOLS, CONFIG = ".fast-agent/agent-cards", ".fast-agent/tool-cards", ".fast-agent/fast-agent.yaml"


class Project:
    """A workspace on disk. It is the working folder of the test."""

    def __init__(self, root):
        self.root = root

    def write(self, name, content):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else textwrap.dedent(content).encode())
        return path

    def card(self, stem, body="Help.", /, *, folder=AGENTS, **fields):
        lines = "".join(f"{key}: {json.dumps(value)}\n" for key, value in fields.items())
        return self.write(f"{folder}/{stem}.md", f"---\n{lines}---\n{body}\n".encode())

    def config(self, **keys):
        return self.write(CONFIG, json.dumps(keys, indent=1))

    def run(self, *arguments, input=""):
        """The real command, in a process of its own."""
        command = [*COMMAND, *map(str, arguments)]
        return subprocess.run(command, cwd=self.root, input=input, capture_output=True, text=True, timeout=120)

    def start(self, *arguments):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen([*COMMAND, *map(str, arguments)], cwd=self.root, text=True, **pipes)


async def until(condition, seconds=30):
    """Wait for something that another thread or process brings about."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        await asyncio.sleep(0.01)
    return result
