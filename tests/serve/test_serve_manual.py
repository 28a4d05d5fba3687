"""The examples of docs/serve.md, on a port of the test's choosing."""

import asyncio
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from cuecard import Runtime
from support.project import COMMAND, REPOSITORY
from support.serving import TOKEN, served, sse

EXAMPLES = re.findall(r"(?s)```(\w+)\n(.*?)```", (REPOSITORY / "docs/serve.md").read_text())


def example(start, url=""):
    return next(text for _, text in EXAMPLES if text.startswith(start)).replace("http://127.0.0.1:8000", url)


@pytest.fixture(autouse=True)
def _triage(project, monkeypatch):
    project.card("triage", model="passthrough")
    monkeypatch.setenv("CUECARD_TOKEN", TOKEN)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")


async def test_the_clients_in_the_manual_get_their_answers(project, capsys):
    async with served() as server:
        await asyncio.to_thread(exec, example("import os", server.url), {})
        events = await asyncio.to_thread(subprocess.check_output, example("curl", server.url), shell=True, text=True)
        async with Runtime([project.write("far.yaml", example("type: a2a", server.url))], noenv=True) as near:
            remote = await near.run("far", "Hello")

    assert capsys.readouterr().out.strip() == sse(events)[-1]["text"] == remote.text == "Hello"


def test_the_rpc_line_in_the_manual_is_answered():
    *_, last = subprocess.check_output(example("echo"), shell=True, timeout=60).splitlines()

    assert json.loads(last).items() >= {"id": 1, "ok": True, "text": "Hello"}.items()


@pytest.mark.slow
@pytest.mark.parametrize("settings", [text for language, text in EXAMPLES if language == "json"])
def test_each_programs_settings_start_a_server_that_ends_with_its_input(project, settings):
    [[entry]] = (each.values() for each in json.loads(settings.replace("/path/to/project", ".")).values())

    result = subprocess.run([*COMMAND, *entry["args"]], input=b"", capture_output=True, timeout=60)

    assert (result.returncode, result.stdout, result.stderr) == (0, b"", b"")
