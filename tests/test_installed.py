"""The product as people get it, and on a real model."""

import os
import resource
import shutil
import subprocess
import sys

import pytest

from support.project import AGENTS, COMMAND, REPOSITORY
from support.scripted import call


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_main_job_runs_when_installed_outside_the_checkout(project, model, tmp_path, source):
    def run(*command):
        env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        done = subprocess.run(command, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    package = f"git+file://{REPOSITORY}"
    if source == "wheel":
        run(sys.executable, "-m", "build", "--outdir", tmp_path / "dist", REPOSITORY)
        [package] = tmp_path.glob("dist/*.whl")
    run(sys.executable, "-m", "venv", tmp_path / "venv")
    run(tmp_path / "venv/bin/pip", "install", "-c", REPOSITORY / "constraints.txt", package)
    shutil.copytree(REPOSITORY / "cards", "cards")
    cuecard = tmp_path / "venv/bin/cuecard"
    model.will(call("agent__surveyor", message="Count"), call("count_lines", folder="cards"), "Counted", "Small")

    answer = run(cuecard, "go", "--agent-cards", "cards/agents", "--card-tool", "cards/tools", "-m", "How big?")

    assert (answer, model.requests[2].last[:9]) == ("Small\n", "cards has")
    run(cuecard, "init")
    assert run(cuecard, "check") == "2 cards loaded; no problems\n"
    assert "coder" in run(cuecard, "cards", "search")


def test_the_limits_hold_under_a_memory_cap(project):
    laughs = "a0: &a0 [x]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1}, ' * 10}]\n" for n in range(1, 30))
    project.write(f"{AGENTS}/laughs.yaml", laughs)
    project.write(f"{AGENTS}/deep.md", f"---\na: {'[' * 1_000_000}\n---\n")
    os.truncate(project.write(f"{AGENTS}/huge.md", "---\n"), 8 * 2**30)
    project.card("includes", "{{file:big.txt}}" * 10_000)
    project.write("big.txt", "x" * 2**21)

    done = subprocess.run(
        [*COMMAND, "check"],
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (2**29, 2**29)),
    )

    assert (done.returncode, done.stderr, done.stdout.count("than the limit")) == (1, "", 4)


@pytest.mark.local_model
def test_a_real_model_calls_a_tool_through_a_card(project):
    project.card(
        "a", "You are a helpful assistant.", function_tools="t.py:get_weather", request_params={"temperature": 0}
    )
    project.write(
        f"{AGENTS}/t.py",
        '''\
        def get_weather(city: str):
            """Get the current weather for a city."""
            open("asked", "w").write(city)
            return "Sunny, 21 C"
        ''',
    )
    url = os.environ["CUECARD_TEST_MODEL_URL"]
    done = project.run("go", "--model", "generic.local", "--base-url", url, "-m", "What is the weather in Paris?")
    assert done.returncode == 0, done.stderr
    assert (project.root / "asked").read_text() == "Paris"
