"""Runs the examples of the manual. A block with a `title` is a file; `console` and `python` blocks are run."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from cuecard import Runtime
from support.project import REPOSITORY

PAGES = ["cards", "project", "cli", "reload", "python", "tools", "workflows", "sessions", "switching"]
BLOCK = re.compile(r'^```(\w+)(?: title="(.*?)")?\n(.*?)^```$', re.DOTALL | re.MULTILINE)


def shell(command, cwd):
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    done = subprocess.run(["bash", "-c", command], cwd=cwd, env=env, input="", capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("page", PAGES)
def test_the_examples_of_a_page(project, page):
    blocks = BLOCK.findall((REPOSITORY / "docs" / f"{page}.md").read_text())
    for _, title, text in blocks:
        if title:
            project.write(title, text.encode())
    assert Runtime().diagnostics == []
    for language, title, text in blocks:
        if language == "python" and not title:
            subprocess.run([sys.executable, "-c", text], check=True)
        for command, expected in re.findall(r"(?m)^\$ (.*)\n((?:(?!\$ ).*\n)*)", text) if language == "console" else ():
            printed = shell(command, project.root)
            assert [line for line in expected.splitlines() if line not in printed] == []


def test_the_readmes_run_command_needs_no_key(project):
    shutil.copytree(REPOSITORY / "cards", "cards")
    [command] = re.findall(r"\.venv/bin/(cuecard go .*)", (REPOSITORY / "README.md").read_text())
    assert re.match(r"cards has [\d,]+ lines in \d+ files", shell(command, project.root))


def test_the_example_cards_have_no_problems_and_show_every_workflow(project):
    runtime = Runtime([REPOSITORY / "cards/agents", REPOSITORY / "cards/workflows"], [REPOSITORY / "cards/tools"])
    assert runtime.diagnostics == []
    assert len({card.type for card in runtime.snapshot.cards.values()}) == 8


def test_every_link_of_the_manual_leads_somewhere():
    pages = [REPOSITORY / "README.md", *(REPOSITORY / "docs").glob("*.md")]
    links = [page.parent / link for page in pages for link in re.findall(r"\]\(([\w./-]+)[#)]", page.read_text())]
    assert [link for link in links if not link.exists()] == []
    assert set(pages[1:]) <= set(links)
