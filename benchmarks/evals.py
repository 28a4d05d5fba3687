"""From a save to a test's verdict, and a batch's time and memory. `--write` puts the tables in the docs."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from model_server import LAST_WORD, ModelServer
from timing import duration, table, write_between_markers

COMMAND = [sys.executable, "-m", "cuecard"]
DOCS = Path(__file__).parents[1] / "docs"
SAVES = 20


def card(word):
    case = {"input": "steps 1", "expect": {"contains": word, "calls": "add"}}
    return f"---\nfunction_tools: add.py:add\ntests: [{json.dumps(case)}]\n---\nAdd."


def save_to_verdict(root, count):
    (cards := root / ".fast-agent/agent-cards").mkdir(parents=True)
    (cards / "add.py").write_text("def add(a: int, b: int) -> int:\n    return a + b\n")
    for number in range(count):
        (cards / f"card{number}.md").write_text(card(LAST_WORD))
    server = ModelServer()
    command = [*COMMAND, "test", "--model", "generic.scripted", "--base-url", server.url, "--format", "json"]
    subprocess.run(command, cwd=root, check=True, stdout=subprocess.DEVNULL)
    recorded, began = len(server.arrivals), time.perf_counter()
    subprocess.run([*command, "--offline"], cwd=root, check=True, stdout=subprocess.DEVNULL)
    offline, times = time.perf_counter() - began, []
    with subprocess.Popen([*command, "--watch"], cwd=root, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as watch:
        try:
            watch.stdout.readline()
            for save in range(SAVES):
                time.sleep(0.2)
                began, passes = time.perf_counter(), save % 2
                (cards / "card0.md").write_text(card(LAST_WORD if passes else "missing"))
                assert json.loads(watch.stdout.readline())["counts"]["passed"] == count - 1 + passes
                times.append(time.perf_counter() - began)
        finally:
            watch.terminate()
    assert len(server.arrivals) == recorded
    return f"{count:,}", duration(statistics.median(times)), duration(max(times)), duration(offline)


def batch(root, count):
    (root / "rows.csv").write_text("input\n" + "".join(f"Row {n}: {'word ' * 40}\n" for n in range(count)))

    def run():
        began = time.perf_counter()
        command = [*COMMAND, "batch", "rows.csv", "-o", "out.jsonl", "--model", "passthrough", "-q"]
        process = subprocess.Popen(command, cwd=root)
        _, process.returncode, usage = os.wait4(process.pid, 0)
        assert process.returncode == 0
        megabytes = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
        return duration(time.perf_counter() - began), f"{megabytes:.0f} MiB"

    first, again = run(), run()
    assert (root / "out.jsonl").read_text().count("\n") == count
    return f"{count:,}", *first, again[0]


def measured(measure, sizes):
    for size in sizes:
        with tempfile.TemporaryDirectory() as folder:
            yield measure(Path(folder), size)


if __name__ == "__main__":
    header = ("Cards, a test each", "Save to verdict, median", f"Slowest of {SAVES}", "All with `--offline`")
    tests = table(header, measured(save_to_verdict, (1, 100)))
    batches = table(("Rows", "Time", "Peak memory", "Run again when done"), measured(batch, (1_000, 10_000)))
    print(tests, batches, sep="\n\n")
    if "--write" in sys.argv:
        write_between_markers(DOCS / "testing.md", "tests", tests)
        write_between_markers(DOCS / "batch.md", "batch", batches)
