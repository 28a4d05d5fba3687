"""cuecard beside its peers, on one scripted model. See docs/performance.md for the method."""

import argparse
import os
import platform
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import pexpect
import psutil
from contenders import PEERS, QUIET, card_arguments, write_project
from model_server import LAST_WORD, ModelServer
from timing import duration, table, write_between_markers

from cuecard import __version__
from cuecard.models.worker.residents import running, stop_all

REPOSITORY = Path(__file__).resolve().parents[1]
PROMPT = "\x1b[?2004h"  # The chat turns on bracketed paste when it is ready for input.
OURS, CARD_READERS = "cuecard", ("cuecard", "fast-agent")


@dataclass(frozen=True)
class Run:
    to_exit: float
    # From the first request to the last, and to the end of the answer on stdout.
    between_requests: float
    to_last_word: float
    megabytes: float


@dataclass(frozen=True)
class Work:
    title: str
    message: str
    runs: int
    # Ours may be at most this many times a peer's.
    targets: dict[str, float]
    figure: Callable[[Run], float] = lambda run: run.to_exit
    only: tuple[str, ...] = ()
    # How cuecard finds its worker: warm, cold or off.
    worker: str = "warm"
    in_chat: bool = False


WORK = (
    Work("one answer, worker warm", "answer 1", 5, {"fast-agent": 0.125, "Agno": 0.5}),
    Work("one answer, nothing running", "answer 1", 3, {"fast-agent": 0.9}, only=CARD_READERS, worker="cold"),
    Work("one answer, `CUECARD_WARM=0`", "answer 1", 3, {}, only=(OURS,), worker="off"),
    Work("one answer and call, one stdio MCP server", "mcp 1", 3, {"fast-agent": 0.4}, only=CARD_READERS),
    Work("per step, 200 steps", "steps 200", 1, {"fast-agent": 0.15}, lambda run: run.between_requests / 200),
    Work("64 children at once", "children 64", 3, {"fast-agent": 0.5}, lambda run: run.between_requests),
    Work("one answer, 1,000 cards", "cards 1000", 3, {"fast-agent": 0.2}, only=CARD_READERS),
    Work("one answer, 10,000 cards", "cards 10000", 3, {}, only=(OURS,)),
    Work("10,000 streamed chunks", "chunks 10000", 1, {"litellm": 1.1}, lambda run: run.to_last_word),
    Work(
        "the same, rendered in the chat",
        "chunks 10000",
        2,
        {"litellm": 1.1},
        lambda run: run.to_last_word,
        only=(OURS, "litellm"),
        in_chat=True,
    ),
)


class Bench:
    def __init__(self, folder, homes):
        self.folder, self.homes, self.server = folder, homes, ModelServer()
        # No key, proxy or setting of the person reaches a contender, and each may cache its bytecode.
        self.environment = {name: os.environ[name] for name in ("PATH", "LANG") if name in os.environ} | QUIET
        self.environment |= {"HOME": str(folder), "XDG_RUNTIME_DIR": str(folder), "GENERIC_BASE_URL": self.server.url}

    def measure(self, work, runs):
        """The contenders take turns, so that a busy moment of the machine falls on all alike."""
        names = [name for name in (OURS, *(peer.name for peer in self.homes)) if name in (work.only or [name])]
        measured = defaultdict(list)
        for _ in range(runs):
            for name in names:
                measured[name].append(self.run(name, work))
        return measured

    def run(self, name, work):
        command, environment = self._command(name, work)
        with tempfile.TemporaryDirectory(dir=self.folder) as root, tempfile.TemporaryFile() as errors:
            write_project(Path(root), work.message)
            self._settle_worker(name, work)
            self.server.arrivals.clear()
            began = time.perf_counter()
            if name == OURS and work.in_chat:
                return self._chat(command[:-3], root, environment, work.message)
            pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": errors}
            with subprocess.Popen(command, cwd=root, env=environment, **pipes) as process:
                tail, answered = b"", None
                while piece := process.stdout.read1():
                    tail = tail[-len(LAST_WORD) :] + piece
                    answered = time.perf_counter() if LAST_WORD.encode() in tail else answered
                _, status, usage = os.wait4(process.pid, 0)
                ended = time.perf_counter()
            if status or not answered or not self._did(work):
                errors.seek(0)
                raise SystemExit(f"{name} did not do `{work.message}`:\n{errors.read().decode()[-3000:]}")
        first, last = self.server.arrivals[0], self.server.arrivals[-1]
        return Run(ended - began, last - first, answered - first, usage.ru_maxrss / (1e6 if psutil.MACOS else 1e3))

    def _chat(self, command, root, environment, message):
        terminal = {"env": environment | {"TERM": "xterm-256color"}, "dimensions": (40, 120), "timeout": 120}
        with pexpect.spawn(command[0], command[1:], cwd=root, searchwindowsize=20_000, **terminal) as chat:
            chat.expect_exact(PROMPT)
            chat.send(f"{message}\r")
            while chat.expect_exact([LAST_WORD, "\x1b[6n"]):
                chat.send("\x1b[1;1R")  # It asks where the cursor is.
            return Run(0, 0, time.perf_counter() - self.server.arrivals[0], 0)

    def _command(self, name, work):
        if name != OURS:
            peer = next(peer for peer in self.homes if peer.name == name)
            return peer.command(self.homes[peer], self.server.url, work.message), self.environment
        own = {"PYTHONPATH": str(REPOSITORY / "runtime"), "CUECARD_WARM": "0" if work.worker == "off" else "1"}
        return [sys.executable, "-m", "cuecard", *card_arguments(work.message)], self.environment | own

    def _settle_worker(self, name, work):
        """A worker that is still rehearsing would take a core from whoever runs next."""
        if name == OURS and work.worker == "cold":
            stop_all()
        elif name == OURS and work.worker == "warm" and not running():
            self.run(OURS, WORK[1])
        for process in running().values():
            while process.cpu_percent(0.1):
                pass

    def _did(self, work):
        kind, size = work.message.split()
        results = {"steps": [str(n + 1) for n in range(int(size))], "mcp": ["1"], "children": [LAST_WORD] * int(size)}
        expected, got = results.get(kind, []), self.server.results
        return len(got) == len(expected) and all(map(str.__contains__, got, expected))


def row(work, measured, names):
    figures = {name: statistics.median(map(work.figure, runs)) for name, runs in measured.items()}
    verdicts = []
    for peer in filter(figures.get, work.targets):
        ratio, most = figures[OURS] / figures[peer], work.targets[peer]
        verdicts.append(f"{ratio:.3f}x {peer} ({most:g}x{', missed' * (ratio > most)})")
    return [work.title, *(duration(figures[name]) if name in figures else "" for name in names), "; ".join(verdicts)]


def worker_memory(bench):
    """Of the resident, and the most that the child of a command with 200 steps has to itself."""
    stop_all()
    bench.run(OURS, WORK[0])
    (resident,), private = running().values(), 0
    with ThreadPoolExecutor() as pool:
        run = pool.submit(bench.run, OURS, WORK[4])
        while not run.done():
            for child in resident.children():
                try:
                    private = max(private, child.memory_full_info().uss)
                except psutil.Error:
                    continue
            time.sleep(0.05)
    return resident.memory_info().rss / 1e6, private / 1e6


def report(bench, chosen, quick):
    names = [OURS, *(peer.name for peer in bench.homes)]
    first = bench.measure(WORK[0], 1)  # It also fills the caches of bytecode and of the file system.
    rows = []
    for work in chosen:
        rows.append(row(work, bench.measure(work, 1 if quick else work.runs), names))
        print(*filter(None, rows[-1]), sep="  |  ", file=sys.stderr)
    first[OURS] = [bench.run(OURS, WORK[0])]
    rows.append(["peak memory of the command, one answer", *(f"{first[n][0].megabytes:.0f} MB" for n in names), ""])
    resident, child = worker_memory(bench)
    versions = [f"{OURS} {__version__} (Python {platform.python_version()})"]
    versions += [peer.versions(home) for peer, home in bench.homes.items()]
    return (
        f"{table(['Work', *names, 'Ratio (target)'], rows)}\n\n"
        f"Besides the command, the resident worker takes {resident:.0f} MB, and its child for a command of 200 steps "
        f"{child:.0f} MB more.\n\n"
        f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores, load average {os.getloadavg()[1]:.1f}. "
        f"{', '.join(versions)}."
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="one run of each")
    parser.add_argument("--alone", action="store_true", help="without the peers")
    parser.add_argument("--only", default="", metavar="TEXT", help="the rows whose title has this text")
    parser.add_argument("--write", action="store_true", help="put the table into docs/performance.md")
    parser.add_argument("--peers", type=Path, default=REPOSITORY / ".peers", help="the folder of their environments")
    own = sys.executable if sys.version_info >= (3, 12) else shutil.which("python3.12")
    parser.add_argument("--python", default=own, help="the interpreter for new environments, 3.12 or later")
    options = parser.parse_args()
    if not (chosen := [work for work in WORK if options.only in work.title]):
        parser.error(f"no row's title has `{options.only}`")
    homes = {} if options.alone else {peer: peer.install(options.peers.resolve(), options.python) for peer in PEERS}
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        os.environ["XDG_RUNTIME_DIR"] = folder  # The person's own worker is neither used nor stopped.
        try:
            text = report(Bench(Path(folder), homes), chosen, options.quick)
        finally:
            stop_all()
    print(text)
    if options.write:
        write_between_markers(REPOSITORY / "docs/performance.md", "compare", text)


if __name__ == "__main__":
    main()
