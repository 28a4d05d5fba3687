"""`cuecard serve` under load, and beside `fast-agent serve`. See docs/serve.md for the method."""

import argparse
import asyncio
import json
import os
import platform
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import asynccontextmanager
from itertools import count
from pathlib import Path

import aiohttp
import psutil
from contenders import PEERS, QUIET
from model_server import ModelServer
from timing import table, write_between_markers

REPOSITORY = Path(__file__).resolve().parents[1]
FAST_AGENT, OURS = PEERS[0], [sys.executable, "-m", "cuecard"]
TOKEN = "benchmark"
CONVERSATIONS, TURNS, SAVES_A_SECOND, MCP_CLIENTS = 500, 3, 10, 16


class VersionModel(ModelServer):
    """Says which version of the card it was given: once through a tool, if there is one, and then in its answer."""

    def deltas(self, request):
        version, last = request["messages"][0]["content"].split()[0], request["messages"][-1]
        if "note" in str(request.get("tools")) and last["role"] != "tool":
            function = {"name": "note", "arguments": json.dumps({"text": version})}
            return [{"tool_calls": [{"index": 0, "id": "call", "type": "function", "function": function}]}]
        return [{"content": each} for each in (last["content"] if last["role"] == "tool" else "", " ", version)]


def save(root, version, fields):
    (draft := root / "draft").write_text(f"---\nname: main\n{fields}\n---\n{version} is the version.\n")
    draft.replace(root / ".fast-agent/agent-cards/main.md")


@asynccontextmanager
async def server(command, model, fields, *flags):
    """Yields the process, its workspace and a client."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder:
        (cards := Path(folder, ".fast-agent/agent-cards")).mkdir(parents=True)
        (cards / "tools.py").write_text('async def note(text: str) -> str:\n    """Notes."""\n    return text\n')
        save(Path(folder), 0, fields)
        environment = {name: os.environ[name] for name in ("PATH", "LANG") if name in os.environ} | QUIET
        environment |= {"HOME": folder, "GENERIC_BASE_URL": model.url, "CUECARD_TOKEN": TOKEN}
        if command is OURS:
            environment["PYTHONPATH"] = os.environ.get("PYTHONPATH", "")
        command = [*command, "serve", "--card", cards, "--model", "generic.scripted", "--port", str(port), *flags]
        quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        headers = {"Authorization": f"Bearer {TOKEN}", "Accept": "application/json, text/event-stream"}
        with psutil.Popen(command, cwd=folder, env=environment, **quiet) as process:
            try:
                while not any(each.laddr.port == port for each in process.net_connections()):
                    if process.poll() is not None:
                        raise SystemExit(f"{command[0]} did not start")
                    await asyncio.sleep(0.1)
                connector = aiohttp.TCPConnector(limit=0)
                async with aiohttp.ClientSession(
                    f"http://127.0.0.1:{port}", headers=headers, connector=connector
                ) as http:
                    yield process, Path(folder), http
            finally:
                if process.poll() is None:
                    process.kill()


async def last_message(response):
    """Of a JSON response or an event stream."""
    response.raise_for_status()
    return json.loads((await response.text()).rpartition("data: ")[2].partition("\n")[0] or "null")


async def under_edits(model, seconds):
    fields, tally, versions, saved = "function_tools: [tools.py:note]", Counter(), set(), 0

    async def turn(path):
        newest = saved
        result = await last_message(await http.post(path, json={"message": "Hello", "stream": True}))
        if result["status"] != "finished":
            raise ValueError(result["error"])
        first, second = map(int, result["text"].split())
        versions.add(second)
        tally.update(turns=1, mixed=first != second, stale=second < newest)
        return f"/api/sessions/{result['session']}/runs"

    async def converse():
        for number in count():
            if time.monotonic() > end:
                return
            if number % TURNS == 0:
                path = "/api/runs"
            try:
                path = await turn(path)
            except (aiohttp.ClientError, KeyError, ValueError) as error:
                print(repr(error), file=sys.stderr)
                tally["failed"] += 1

    async with server(OURS, model, fields) as (process, root, http):
        await turn("/api/runs")
        began, memory = time.monotonic(), []
        end = began + seconds
        load = asyncio.gather(*(converse() for _ in range(CONVERSATIONS)))
        while not load.done():
            save(root, saved + 1, fields)
            saved += 1
            memory.append(process.memory_info().rss / 2**20)
            await asyncio.sleep(began + saved / SAVES_A_SECOND - time.monotonic())
        await load
    fifths = (max(memory[len(memory) * n // 5 : len(memory) * (n + 1) // 5]) for n in range(5))
    rows = [
        ("turns, each of two model calls and a tool call", f"{tally['turns']:,} in {saved / SAVES_A_SECOND:.0f} s"),
        ("saves, and versions that answered", f"{saved} and {len(versions)}"),
        ("failed requests", tally["failed"]),
        ("answers from mixed versions", tally["mixed"]),
        ("answers from a version older than the request", tally["stale"]),
        ("peak memory in each fifth of the run", ", ".join(f"{each:.0f}" for each in fifths) + " MiB"),
    ]
    return table((f"{CONVERSATIONS} streamed conversations, {SAVES_A_SECOND} saves a second", "Result"), rows)


async def mcp_rate(process, http, seconds):
    """Turns a second, and the server's processor time for each."""
    ids, headers = count(1), {"MCP-Protocol-Version": "2025-11-25"}

    async def connect():
        hello = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "load", "version": "1"}}
        response = await http.post("/mcp", json={"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": hello})
        await last_message(response)
        own = headers | {name: value for name, value in response.headers.items() if name.lower() == "mcp-session-id"}
        await last_message(
            await http.post("/mcp", json={"jsonrpc": "2.0", "method": "notifications/initialized"}, headers=own)
        )
        await call(own)
        return own

    async def call(own):
        params = {"name": "main", "arguments": {"message": "Hello"}}
        body = {"jsonrpc": "2.0", "id": next(ids), "method": "tools/call", "params": params}
        answer = await last_message(await http.post("/mcp", json=body, headers=own))
        assert answer["result"]["content"][0]["text"].strip() == "0", answer

    async def keep_calling(own):
        done = 0
        while time.monotonic() < began + seconds:
            await call(own)
            done += 1
        return done

    clients = await asyncio.gather(*(connect() for _ in range(MCP_CLIENTS)))
    began, before = time.monotonic(), sum(process.cpu_times()[:2])
    turns = sum(await asyncio.gather(*map(keep_calling, clients)))
    return turns / (time.monotonic() - began), (sum(process.cpu_times()[:2]) - before) / turns


async def beside_peer(model, home, seconds):
    peer = [home / "bin/fast-agent", "--no-update-check"]
    rates = {}
    for name, command, *flags in (
        ("cuecard", OURS),
        ("fast-agent, one agent shared by all clients", peer),
        ("fast-agent, `--instance-scope request`", peer, "--instance-scope", "request"),
    ):
        async with server(command, model, "use_history: false", *flags) as (process, _, http):
            rates[name] = await mcp_rate(process, http, seconds)
    ours = rates["cuecard"][0]
    rows = [(name, f"{rate:.0f}", f"{cpu * 1000:.1f} ms", f"{ours / rate:.1f}x") for name, (rate, cpu) in rates.items()]
    return table((f"MCP over HTTP, {MCP_CLIENTS} clients", "Turns a second", "Processor a turn", "cuecard is"), rows)


async def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", type=Path, default=REPOSITORY / ".peers", help="the folder of their environments")
    own = sys.executable if sys.version_info >= (3, 12) else shutil.which("python3.12")
    parser.add_argument("--python", default=own, help="the interpreter for a new environment, 3.12 or later")
    parser.add_argument("--seconds", type=float, default=30, help="of load under edits; each rate gets a sixth")
    parser.add_argument("--write", action="store_true", help="put the tables in docs/serve.md")
    options = parser.parse_args()
    home, model = FAST_AGENT.install(options.peers.resolve(), options.python), VersionModel()
    machine = f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores, load {os.getloadavg()[0]:.1f} before"
    parts = [await under_edits(model, options.seconds), await beside_peer(model, home, options.seconds / 6)]
    parts.append(f"{machine}. cuecard on Python {platform.python_version()}, {FAST_AGENT.versions(home)}.")
    print(text := "\n\n".join(parts))
    if options.write:
        write_between_markers(REPOSITORY / "docs/serve.md", "benchmark", text)


if __name__ == "__main__":
    asyncio.run(main())
