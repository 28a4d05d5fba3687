"""The programs that are compared: how each is installed, and the command that gives it a piece of work."""

import json
import shutil
import subprocess
import sys
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

SCRIPTS = Path(__file__).resolve().parent / "peers"
QUIET = {
    "AGNO_TELEMETRY": "false",
    "DO_NOT_TRACK": "1",
    "OTEL_SDK_DISABLED": "true",
    "LITELLM_OFFLINE_MODE": "true",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_MODE": "PRODUCTION",
}


@dataclass(frozen=True)
class Peer:
    name: str
    requirements: tuple[str, ...]
    # Without one, it reads the same cards as cuecard.
    script: str = ""

    def install(self, folder, python):
        """The peer's own environment, which is made the first time."""
        home = folder / self.name.lower()
        if not home.exists():
            if not python:
                raise SystemExit("the peers need Python 3.12 or later: name one with --python")
            print(f"Installing {self.name} in {home}", file=sys.stderr)
            try:
                subprocess.run([python, "-m", "venv", home], check=True)
                subprocess.run([home / "bin/pip", "install", "--quiet", *self.requirements], check=True)
            except BaseException:
                shutil.rmtree(home, ignore_errors=True)
                raise
        return home

    def command(self, home, url, message):
        if self.script:
            return [home / "bin/python", SCRIPTS / self.script, url, message]
        return [home / "bin/fast-agent", "--no-update-check", *card_arguments(message)]

    def versions(self, home):
        package = self.requirements[0].partition("==")[0].partition("[")[0]
        code = f"import importlib.metadata as m, platform as p; print(m.version({package!r}), p.python_version())"
        own, python = subprocess.check_output([home / "bin/python", "-I", "-c", code], text=True).split()
        return f"{self.name} {own} (Python {python})"


PEERS = (
    Peer("fast-agent", ("fast-agent-mcp==0.10.48",)),
    Peer("Agno", ("agno==3.1.10", "openai"), "with_agno.py"),
    Peer("pydantic-ai", ("pydantic-ai-slim[openai]==2.85.0",), "with_pydantic_ai.py"),
    Peer("litellm", (f"litellm=={version('litellm')}",), "with_litellm.py"),
)


def card_arguments(message):
    return ["go", "--agent", "main", "--model", "generic.scripted", "--quiet", "-m", message]


def write_project(root, message):
    """The cards for a piece of work, in the environment folder, so that each program keeps its record of the run."""
    work, size = message.split()
    cards = root / ".fast-agent/agent-cards"
    cards.mkdir(parents=True)
    config = {}
    fields = {
        "steps": {"function_tools": ["tools.py:add"], "request_params": {"max_iterations": int(size) + 1}},
        "children": {"agents": ["child"], "max_parallel": int(size)},
        "mcp": {"servers": ["adding"]},
    }.get(work, {})
    _write_card(cards, "main", fields)
    if work == "steps":
        (cards / "tools.py").write_text('async def add(a: int, b: int) -> int:\n    """Adds."""\n    return a + b\n')
    if work == "children":
        _write_card(cards, "child", {"description": "Asks a child."})
    if work == "mcp":
        server = {"command": sys.executable, "args": ["-IS", str(SCRIPTS / "adding_server.py")]}
        config = {"mcp": {"servers": {"adding": server}}}
    for number in range(int(size) - 1 if work == "cards" else 0):
        _write_card(cards, f"card{number}", {"description": f"Knows subject {number}.", "use_history": False})
    (root / ".fast-agent/fast-agent.yaml").write_text(json.dumps(config))


def _write_card(folder, name, fields):
    lines = "".join(f"{key}: {json.dumps(value)}\n" for key, value in {"name": name, **fields}.items())
    (folder / f"{name}.md").write_text(f"---\n{lines}---\nHelp.\n")
