"""The Studio's list, search and trace at two sizes: the request alone, and until Chromium has painted the view."""

import asyncio
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright
from timing import duration, table, write_between_markers

from cuecard import Runtime

SIZES = ((1_000, 200), (10_000, 2_000))
VIEWS = {
    "Run list, 1,000 and 10,000 runs": "runs",
    "Search for a word in every run": "runs?q=message",
    "Search for a word in one run": "runs?q=n77x",
    "Trace, 200 and 2,000 steps": "run?id=long",
}
MEASURE = """async (view) => {
  const show = (hash) => new Promise((painted) => {
    new MutationObserver((_, self) => (self.disconnect(), requestAnimationFrame(() => setTimeout(painted))))
      .observe(document.querySelector("main"), { childList: true });
    location.hash = hash;
  });
  await show("approvals");
  performance.clearResourceTimings();
  const began = performance.now();
  await show(view);
  const request = performance.getEntriesByType("resource").find((each) => each.name.includes("/studio/runs"));
  return [request.duration / 1000, (performance.now() - began) / 1000];
}"""


async def fill(root, runs, steps):
    (cards := Path(root, ".fast-agent/agent-cards")).mkdir(parents=True)
    (cards / "echo.md").write_text("---\nuse_history: false\n---\nEcho.")
    (cards / "long.yaml").write_text(f"type: chain\nsequence: {['echo'] * steps}")
    async with Runtime(workspace=root, model="passthrough") as runtime:
        await runtime.session("long", id="long").send("Pass it on.")
        for number in range(runs):
            await runtime.run("echo", f"This is message n{number}x. " * 8)


def measure(browser, runs, steps):
    with tempfile.TemporaryDirectory() as root:
        asyncio.run(fill(root, runs, steps))
        command = [sys.executable, "-m", "cuecard", "studio", "--no-open"]
        with (
            subprocess.Popen(command, cwd=root, stderr=subprocess.PIPE, text=True) as server,
            sync_playwright() as tool,
        ):
            try:
                page = tool.chromium.launch(
                    executable_path=browser, args=["--disable-background-networking"]
                ).new_page()
                page.goto(server.stderr.readline().split()[-1])
                page.wait_for_selector("#link[data-kind=live]")
                samples = [[page.evaluate(MEASURE, view) for _ in range(7)] for view in VIEWS.values()]
            finally:
                server.terminate()
    return [[statistics.median(times) for times in zip(*each, strict=True)] for each in samples]


def cell(small, large):
    return f"{duration(small)}, {duration(large)} ({large / small:.1f}x)"


small, large = (measure(shutil.which("chromium") or sys.exit("chromium is not on PATH"), *size) for size in SIZES)
rows = ([name, *map(cell, a, b)] for name, a, b in zip(VIEWS, small, large, strict=True))
print(text := table(["View", "Request", "Until painted"], rows))
if "--write" in sys.argv:
    write_between_markers(Path(__file__).parents[1] / "docs/studio.md", "studio", text)
