"""From a save to the card being live, at three sizes of project; and what 1,000 reloads leave behind."""

import asyncio
import gc
import statistics
import sys
import tempfile
import time
from pathlib import Path

import psutil
from timing import duration, table, write_between_markers

from cuecard import Runtime


def write_cards(folder, count):
    """One card in ten calls the next three."""
    for number in range(count):
        children = [f"card{each}" for each in range(number + 1, min(number + 4, count))] if number % 10 == 0 else []
        (folder / f"card{number}.md").write_text(f"---\ndescription: Card {number}.\nagents: {children}\n---\nHelp.\n")


async def save_to_live(count):
    with tempfile.TemporaryDirectory() as root:
        write_cards(Path(root), count)
        async with Runtime([root], workspace=root, noenv=True, watch=True, model="passthrough") as runtime:
            live, saves, turns = asyncio.Event(), [], []
            runtime.subscribe(lambda event: event.type == "reloaded" and live.set())
            await asyncio.sleep(2.5)  # Files that were only just written are read, not only looked at.
            for number in range(60):
                live.clear()
                began = time.perf_counter()
                Path(root, "card1.md").write_text(f"---\n---\nVersion {number}.\n")
                await live.wait()
                saves.append(time.perf_counter() - began)
                await asyncio.sleep(0.03)
            session = runtime.session("card1")
            for _ in range(20):
                began = time.perf_counter()
                await session.send("Hello")
                turns.append(time.perf_counter() - began)
    return statistics.median(saves), statistics.quantiles(saves, n=10)[-1], statistics.median(turns)


async def left_behind():
    process, rows = psutil.Process(), []
    with tempfile.TemporaryDirectory() as root:
        card, code = Path(root, "a.md"), Path(root, "tool.py")
        card.write_text("---\n---\n")
        async with Runtime([root], workspace=root, watch=True, model="passthrough") as runtime:
            for number in range(1, 1101):
                code.write_text(f"def version():\n    return {number}\n")
                card.write_text(f"---\nfunction_tools: tool.py:version\n---\nVersion {number}.\n")
                assert (await runtime.run("a", "***CALL_TOOL version")).text == str(number)
                if number in (100, 600, 1100):
                    await asyncio.sleep(0.2)
                    gc.collect()
                    memory = f"{process.memory_info().rss / 2**20:.0f} MiB"
                    rows.append(
                        (f"{number:,}", memory, process.num_threads(), process.num_fds(), len(process.children()))
                    )
    return table(["After reloads", "Memory", "Threads", "Descriptors", "Child processes"], rows)


async def main():
    leaks = await left_behind()
    times = {count: await save_to_live(count) for count in (10, 1_000, 10_000)}
    rows = [
        (f"{count:,}", duration(median), f"{median / times[10][0]:.2f}x", duration(slow), duration(turn))
        for count, (median, slow, turn) in times.items()
    ]
    header = [
        "Cards",
        "Save to live, median",
        "To 10 cards",
        "90th percentile",
        "An offline turn, with its look at the files",
    ]
    print(text := f"{table(header, rows)}\n\n{leaks}")
    if "--write" in sys.argv:
        write_between_markers(Path(__file__).parents[1] / "docs/reload.md", "reload", text)


asyncio.run(main())
