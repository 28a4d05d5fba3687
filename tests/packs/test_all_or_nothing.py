import asyncio
import json
import os
import re
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from cuecard import Runtime
from cuecard.errors import CardError
from cuecard.events import Reloaded
from cuecard.packs.manager import Packs
from cuecard.project.layout import Layout
from support.project import until

CARD = "agent-cards/notes.md"


def version(number, children=1):
    """Any mixture of two versions is invalid."""
    names = [f"kid{number}_{index}" for index in range(children)]
    return {
        CARD: f"---\nagents: {json.dumps(names)}\nservers: [s{number}]\n---\nVersion {number}.",
        **{f"agent-cards/{name}.md": "---\ntool_only: true\n---" for name in names},
        "fast-agent.yaml": f"mcp: {{servers: {{s{number}: {{command: serve}}}}}}",
    }


def packs_of(project):
    return Packs(Layout(project.root, project.root / ".fast-agent"))


@pytest.mark.parametrize(
    ("command", "source"),
    [
        ("remove", "folder"),
        *(pytest.param(command, "git", marks=pytest.mark.slow) for command in ("add", "update", "remove", "sync")),
    ],
)
def test_a_kill_at_any_step_leaves_all_or_nothing(cards, project, author, home, contents, tmp_path, command, source):
    def publish(files):
        author.pack(files)
        return source == "git" and author.commit()

    def state(root):
        runtime = Runtime(workspace=root)  # As the next `go` or `check` would.
        files = contents(root / ".fast-agent").items()
        timeless = {re.sub(r"\d{8}-[\d-]+", "", path): re.sub(rb'"installed_at.*', b"", text) for path, text in files}
        return sorted(runtime.snapshot.entries), runtime.diagnostics, timeless

    publish(version(1))
    origin = author.url if source == "git" else author.root
    if command != "add":
        cards("add", origin, "--yes")
        (home / CARD).write_text(version(1)[CARD] + " Mine.")
    if command == "sync":
        shutil.rmtree(home / "card-packs")
    publish(version(2))
    arguments = {"add": [origin], "sync": []}.get(command, ["notes"])
    killer = [sys.executable, Path(__file__).with_name("kill_at_each_step.py"), project.root, tmp_path / "runs"]
    (tmp_path / "scratch").mkdir()

    subprocess.run(
        [*killer, "cards", command, *arguments, "--yes", "--force"],
        check=True,
        timeout=600,
        env=os.environ | {"TMPDIR": str(tmp_path / "scratch")},
    )

    runs = sorted((tmp_path / "runs").iterdir(), key=lambda path: int(path.name))
    before, *states = map(state, (project.root, *runs))
    turn = states.index(after := states[-1])
    assert before != after
    assert 2 < turn < len(states) - 10
    assert states == [before] * turn + [after] * (len(states) - turn)
    os.chdir(runs[turn - 1])
    cards(command, *arguments, "--yes", "--force")
    assert state(runs[turn - 1]) == after


@pytest.mark.slow
def test_a_long_download_shows_progress_and_a_kill_in_it_leaves_nothing(project, site, home):
    over = threading.Event()

    def trickle(handler):
        handler.send_response(200)
        handler.send_header("Content-Length", str(50 * 2**20))
        handler.end_headers()
        while not over.wait(0.05):
            handler.wfile.write(bytes(1024))

    site.routes["/pack.zip"] = trickle
    with project.start("cards", "add", f"{site.url}/pack.zip") as process:
        line = process.stderr.readline()
        process.kill()
        over.set()

    assert "of 50.0 MiB" in line
    assert not home.exists()


def test_installs_at_the_same_time_all_arrive(project, author, home):
    folders = [author.pack({f"agent-cards/{name}.md": "---\n---"}, at=name, name=name) for name in "abc"]
    processes = [project.start("cards", "add", folder) for folder in folders]
    said = [process.communicate(timeout=120)[1] for process in processes]

    assert [process.returncode for process in processes] == [0, 0, 0], said
    assert sorted(Runtime().snapshot.entries) == sorted(json.loads((home / "cards.lock").read_text())["packs"])
    assert sorted(Runtime().snapshot.entries) == ["a", "b", "c"]


def test_what_happens_while_the_person_reads_the_question_is_not_overwritten(project, author, home):
    with packs_of(project) as packs:
        first, rival = (packs.add(*packs.find(str(author.pack(version(n), at=str(n))))) for n in (1, 2))
        first.apply()
        with pytest.raises(CardError, match="changed meanwhile"):
            rival.apply()

        removal = packs.remove("notes")
        (home / CARD).write_text("---\n---\nMine.")
        with pytest.raises(CardError, match="was edited"):
            removal.apply()

    assert (home / CARD).read_text().endswith("Mine.")


async def test_a_watching_runtime_sees_each_change_as_one_reload(project, author, home):
    project.card("mine", default=True)
    reloads = []
    async with Runtime(watch=True) as runtime:
        runtime.subscribe(lambda event: isinstance(event, Reloaded) and reloads.append(event))
        for number, command in enumerate((("add", author.root), ("update", "notes"), ("remove", "notes")), 1):
            author.pack(version(number, children=60))
            process = project.start("cards", *command, "--yes")
            while process.poll() is None:  # Reading all the while, to meet the writer halfway.
                await runtime.live.catch_up()
                await asyncio.sleep(0.001)
            process.communicate()
            await until(lambda: len(reloads) >= number)  # noqa: B023

    assert [(len(each.changes) > 60, each.held_back, each.diagnostics) for each in reloads] == [(True, (), ())] * 3


async def test_a_packs_config_is_live_when_installed_and_when_edited(project, author, home):
    async with Runtime() as runtime:
        with packs_of(project) as packs:
            packs.add(*packs.find(str(author.pack({"fast-agent.yaml": "llm_retries: 7"})))).apply()
        assert (await runtime.reload()).changes == ("config: llm_retries",)
        (home / "pack-configs/notes.yaml").write_text("llm_retries: 8")
        await runtime.reload()
        assert runtime.snapshot.settings.config.llm_retries == 8


def test_a_plan_that_came_with_a_repository_cannot_reach_outside(cuecard, project):
    project.write(".fast-agent/card-packs/.change/new-0", "x")
    plan = {"keep_in": "pack-backups", "steps": [["../outside.txt", True, None]]}
    project.write(".fast-agent/card-packs/.change/plan.json", json.dumps(plan))
    assert "outside the environment folder" in cuecard("check", status=1).out
    assert not (project.root / "outside.txt").exists()
