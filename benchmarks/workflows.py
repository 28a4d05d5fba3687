"""A long chain and a wide parallel, in cuecard and in fast-agent."""

import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from contenders import PEERS, QUIET, card_arguments
from model_server import LAST_WORD, ModelServer
from timing import duration, table, write_between_markers

ROOT = Path(__file__).parents[1]
WORKS = (("chain", "sequence", 50), ("parallel", "fan_out", 64))


def timed(command, kind, field, size, server):
    with tempfile.TemporaryDirectory() as root:
        (cards := Path(root, ".fast-agent/agent-cards")).mkdir(parents=True)
        names = [f"card{number}" for number in range(size)]
        (cards / "main.yaml").write_text(json.dumps({"name": "main", "type": kind, field: names}))
        for name in names:
            (cards / f"{name}.md").write_text(f"---\nname: {name}\n---\nHelp.\n")
        server.arrivals.clear()
        env = os.environ | QUIET | {"GENERIC_BASE_URL": server.url, "CUECARD_WARM": "1"}
        began = time.perf_counter()
        answer = subprocess.check_output(
            command, cwd=root, env=env, stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
        seconds = time.perf_counter() - began
    assert (LAST_WORD.encode() in answer, len(server.arrivals)) == (True, size)
    return seconds


def main():
    server, peer = ModelServer(), PEERS[0]
    home = peer.install(ROOT / ".peers", shutil.which("python3.12"))
    ours, theirs = [sys.executable, "-m", "cuecard", *card_arguments("Hello")], peer.command(home, server.url, "Hello")
    timed(ours, *WORKS[0], server)  # Starts the worker.
    rows = []
    for kind, field, size in WORKS:
        runs = [[timed(command, kind, field, size, server) for command in (ours, theirs)] for _ in range(3)]
        own, other = map(statistics.median, zip(*runs, strict=True))
        larger = timed(ours, kind, field, 10 * size, server)
        rows.append((f"{kind} of {size}", duration(own), duration(other), f"{own / other:.2f}x", duration(larger)))
    print(text := table(["Cards", "cuecard", "fast-agent", "Ratio", "cuecard, ten times the cards"], rows))
    if "--write" in sys.argv:
        write_between_markers(ROOT / "docs/workflows.md", "workflows", text)


main()
