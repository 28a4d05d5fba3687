"""The examples of docs/mcp.md. Those that name outside servers are loaded, and not started."""

import re

from cuecard import Runtime
from support.mcp_servers import serving
from support.project import AGENTS, CONFIG, REPOSITORY
from support.sdk_server import build

EXAMPLES = dict(re.findall(r"(?s)```(\w+)\n(.*?)```", (REPOSITORY / "docs/mcp.md").read_text()))


def test_the_files_in_the_manual_are_valid(project, monkeypatch):
    for name in ("TICKETS_TOKEN", "ISSUES_KEY"):
        monkeypatch.setenv(name, "set")
    project.write(f"{AGENTS}/notes.md", EXAMPLES["markdown"])
    project.write(CONFIG, EXAMPLES["yaml"])
    project.write(".mcp.json", EXAMPLES["json"])

    runtime = Runtime()

    assert runtime.diagnostics == []
    assert set(runtime.snapshot.settings.servers) == {"reviewer", "git", "issues"}


async def test_the_python_in_the_manual_runs(project):
    exec(EXAMPLES["python"], example := {})

    with serving(lambda url: build().streamable_http_app()) as url:
        project.card("a", mcp_connect={"lib": url})
        assert (await example["review"]("Emma")).endswith("Nine to five.\n</resource>\nWrite a kind review of Emma.")
