import re
import shlex
import subprocess
import sys
import zipfile

import pytest

from cuecard import Runtime
from cuecard.errors import PersonNeededError
from support.project import REPOSITORY
from support.scripted import call, calls, say


def git(project, *arguments):
    subprocess.run(["git", *arguments], cwd=project.root, check=True, capture_output=True)


@pytest.fixture
def repository(project):
    project.write("shop.py", "".join(f"line_{number} = {number}\n" for number in range(1, 31)))
    project.write(".env", "PASSWORD=one")
    git(project, "init", "--initial-branch=main")
    git(project, "add", "--all")
    git(project, "commit", "--message=Start")
    return project.root / "shop.py"


def test_the_bundled_packs_install_together_with_no_remark(cards, cuecard):
    for name in ("coder", "reviewer", "researcher"):
        cards("add", name, "--yes")
        assert f"cuecard go --pack {name}" in cards("readme", name).out
    assert "6 cards loaded; no problems" in cuecard("check").out
    assert Runtime().snapshot.start == "coder"


async def test_the_coder_searches_and_looks_at_git_freely_but_asks_before_it_writes(cards, model, repository):
    cards("add", "coder", "--yes")
    model.will(
        call("agent__code_search", question="Where is line_20?"),
        call("grep", pattern="line_20"),
        lambda request: say(request.last),
        call("execute", command="git log --oneline -20"),
        call("edit_file", path="shop.py", old_string="= 20", new_string="= 0"),
    )
    async with Runtime() as runtime:
        with pytest.raises(PersonNeededError, match="edit_file"):
            await runtime.run("coder", "Zero it.")

    found, log = model.requests[-1].results
    assert "shop.py:20" in found
    assert "Start" in log
    assert model.requests[1].tools.keys() == {"grep", "find", "ls", "read_text_file"}


@pytest.mark.parametrize("state", ["uncommitted", "branch", "trunk"])
async def test_the_reviewer_finds_the_change_and_numbers_its_lines(cards, project, model, repository, state):
    cards("add", "reviewer", "--yes")
    repository.write_text(repository.read_text().replace("= 20", "= 0"))
    project.write(".env", "PASSWORD=two")
    if state == "branch":
        git(project, "switch", "--create", "work")
    if state != "uncommitted":
        git(project, "commit", "--all", "--message=Zero")
    model.will(calls(("list_changes", {}), ("show_diff", {}), ("show_diff", {"base": "--output=x"})), say("Fine."))

    async with Runtime() as runtime:
        await runtime.run("reviewer", "Review.")

    changes, diff, refusal = model.requests[-1].results
    assert "1\t1\tshop.py" in changes
    assert "   20 +line_20 = 0" in diff
    assert "PASSWORD" not in diff
    assert "--output=x" in refusal
    assert not (project.root / "x").exists()
    assert not {"execute", "write_text_file", "edit_file"} & model.requests[0].tools.keys()


async def test_the_researchers_reader_opens_pages_and_has_no_other_tool(cards, project, author, site, model):
    author.write("tides.html", "<h1>Tides</h1><p>The moon does it.</p>")
    project.config(permissions={"allow": [f"fetch({site.url})"]})
    cards("add", "researcher", "--yes")
    model.will(
        call("agent__source_reader", question="Why tides?"),
        call("fetch", url=f"{site.url}/tides.html"),
        *[lambda request: say(request.last)] * 2,
    )
    async with Runtime() as runtime:
        assert "The moon does it." in (await runtime.run("researcher", "Why tides?")).text
    assert model.requests[1].tools.keys() == {"fetch"}


def test_the_manuals_walk_through_runs_as_written(cuecard, project, author):
    page = (REPOSITORY / "docs/packs.md").read_text()
    project.root.with_name("our-packs").mkdir()
    lines = "".join(re.findall(r"(?s)```sh\n(.*?)```", page)).splitlines()
    assert len(lines) > 5
    for line in lines:
        arguments = shlex.split(line, comments=True)[1:]
        said = cuecard(*arguments, *(["--yes"] if "add" in arguments else [])).err
        if line.startswith("cuecard cards add coder"):
            shown = re.search(r"(?s)What it can do:.*?(?=Install)", page)[0]
            assert shown in said


@pytest.mark.slow
def test_the_wheel_installs_a_bundled_pack_with_no_repository_beside_it(project, home, tmp_path):
    subprocess.run([sys.executable, "-m", "build", "--wheel", "-o", tmp_path, REPOSITORY], check=True)
    (wheel,) = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(tmp_path / "site")
    command = [sys.executable, "-m", "cuecard", "cards", "add", "reviewer", "--yes", "--env", home]
    subprocess.run(command, cwd=tmp_path / "site", check=True)
    assert (home / "agent-cards/review_git.py").exists()
