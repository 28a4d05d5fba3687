"""The time of one MCP tool call through cuecard's Tool, beside the SDK's own client on the same server."""

import asyncio
import statistics
import sys
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace

from mcp import Client, StdioServerParameters
from timing import table, write_between_markers

from cuecard import AgentCard
from cuecard.cards.servers import Server
from cuecard.tools.mcp.pool import ServerPool

ROOT = Path(__file__).parents[1]
SDK_SERVER = [str(ROOT / "tests/support/sdk_server.py")]
TINY_SERVER = [str(ROOT / "tests/support/tiny_server.py"), '{"tools": ["add"]}']
CASES = [
    ("SDK server, 2026-07-28", SDK_SERVER, "auto", {"a": 1, "b": 2}),
    ("SDK server, 2025-11-25", SDK_SERVER, "legacy", {"a": 1, "b": 2}),
    ("Minimal server", TINY_SERVER, "legacy", {"text": "x"}),
    ("Minimal server, 1 MB each way", TINY_SERVER, "legacy", {"text": "x" * 10**6}),
]
SECONDS = 3


async def compare(args: list[str], mode: str, arguments: dict, folder: str) -> list[float]:
    pool = ServerPool(Path(folder), list)
    server = Server(command=sys.executable, args=args, protocol_mode=mode)
    tools, _ = await pool.offer("s", server, AgentCard())
    add, caller = next(tool for tool in tools if tool.name == "s__add"), SimpleNamespace()
    parameters = StdioServerParameters(command=sys.executable, args=args, cwd=folder)
    # As in cuecard, results are not checked against the tool's output schema.
    async with Client(parameters, mode=mode, validate_tool_results=False) as client:
        times = {lambda: client.call_tool("add", arguments): [], lambda: add.call(arguments, caller): []}
        end = time.perf_counter() + SECONDS
        while time.perf_counter() < end:
            for call, taken in times.items():  # In turns, so that both meet the same noise.
                began = time.perf_counter()
                await call()
                taken.append(time.perf_counter() - began)
    await pool.close()
    return [statistics.median(taken) for taken in times.values()]


def main() -> None:
    rows = []
    for name, *case in CASES:
        with tempfile.TemporaryDirectory() as folder:
            bare, ours = asyncio.run(compare(*case, folder))
        rows.append((name, f"{bare * 1000:.2f} ms", f"{ours * 1000:.2f} ms", f"{ours / bare:.2f}"))
    print(text := table(("Over stdio", "SDK alone", "cuecard", "Ratio"), rows))
    if "--write" in sys.argv:
        write_between_markers(ROOT / "docs/mcp.md", "mcp_call", text)


if __name__ == "__main__":
    main()
