import json
import os
import signal
import subprocess

import pytest

from support.project import AGENTS, COMMAND, TOOLS
from support.scripted import call, fail, say

OFFLINE = ("--model", "passthrough")


def test_the_main_job_prints_the_answer_on_stdout_and_all_else_on_stderr(project, model):
    project.card("boss", folder="agents")
    project.card("noisy", folder="tools", function_tools="t.py:shout")
    project.write("tools/t.py", "import os\nprint('loading')\ndef shout():\n    os.system('echo from a child')\n")
    model.will(call("agent__noisy", message="x"), call("shout"), "Done", say("[bold]The ", "answer"))

    done = project.run("go", "--agent-cards", "agents", "--card-tool", "tools", "-m", "Go")

    assert (done.returncode, done.stdout) == (0, "[bold]The answer\n")
    assert all(
        part in done.stderr for part in ("boss → agent__noisy", "loading", "from a child", "noisy: 20 tokens in")
    )


@pytest.mark.parametrize(
    ("arguments", "piped", "answer"),
    [
        (["go"], "\ufeffPiped\r\n", "Piped"),
        (["-m", "Review"], "diff", "Review\n\ndiff"),
        (["go", "-p", "p.txt"], "", "Last"),
    ],
)
def test_the_ways_to_give_a_message(project, arguments, piped, answer):
    project.write("p.txt", "First\n---ASSISTANT\nReply\n---USER\nLast\n")
    done = project.run(*arguments, *OFFLINE, "-q", input=piped)
    assert (done.stdout, done.stderr) == (f"{answer}\n", "")


def test_json_prints_events_and_nothing_else(project):
    done = project.run("go", *OFFLINE, "--json", "-m", "Hi \x1b[2J")
    events = [json.loads(line) for line in done.stdout.splitlines()]
    assert (events[0]["type"], events[-1]["type"], events[-1]["text"]) == (
        "turn_started",
        "turn_finished",
        "Hi \x1b[2J",
    )


@pytest.mark.parametrize(
    ("arguments", "status", "complaint"),
    [
        (["-m", "Hi"], 2, "ANTHROPIC_API_KEY"),
        (["-m", "Hi", "--model", "sonet"], 2, "did you mean `sonnet`?"),
        (["-m", "Hi", "--card", "nowhere"], 2, "`nowhere` does not exist"),
        (["-m", "Hi", "-p", "x"], 2, "cannot be used together"),
        (["-p", "gone.txt", *OFFLINE], 2, "`gone.txt` does not exist"),
        ([*OFFLINE], 2, "the message is empty"),
        (["-m", "***CALL_TOOL x {", *OFFLINE], 1, "not JSON"),
    ],
)
def test_a_failure_is_a_message_and_an_exit_status(project, arguments, status, complaint):
    done = project.run("go", *arguments)
    assert (done.returncode, done.stdout) == (status, "")
    assert complaint in done.stderr
    assert "Traceback" not in done.stderr


def test_debug_shows_the_traceback(project, model):
    model.will(fail(400, "no such model"))
    done = project.run("go", "-m", "Hi", "--debug")
    assert done.returncode == 1
    assert "Traceback" in done.stderr


@pytest.mark.parametrize(("how", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143), ("--timeout=1", 1)])
def test_a_run_that_hangs_in_a_tool_can_be_stopped(project, how, status):
    project.card("a", function_tools="t.py:hang")
    project.write(f"{AGENTS}/t.py", "import time\ndef hang():\n    time.sleep(600)\n")
    run = project.start("go", *OFFLINE, "-m", "***CALL_TOOL hang", *([how] if isinstance(how, str) else []))
    if not isinstance(how, str):
        assert "hang" in run.stderr.readline()
        run.send_signal(how)
    stdout, stderr = run.communicate(timeout=60)
    assert (run.returncode, stdout) == (status, "")
    assert "Traceback" not in stderr


def test_check_reports_in_three_formats_and_runs_no_code(project):
    project.card("good", description="Fine.", function_tools="t.py:f")
    project.card("bad", agents=["god"])
    project.write(f"{AGENTS}/t.py", "open('ran', 'w')\ndef f(): pass")
    project.write(f"{AGENTS}/README.md", "About these cards.")
    project.write(f"{AGENTS}/old/x.md", "")

    text, as_json, github = (project.run("check", "--format", each) for each in ("text", "json", "github"))

    assert {text.returncode, as_json.returncode, github.returncode} == {1}
    assert text.stdout.endswith("1 card loaded; 1 error, 2 notes\n")
    result = json.loads(as_json.stdout)
    assert result["cards"] == [{"name": "good", "type": "agent", "path": f"{AGENTS}/good.md", "description": "Fine."}]
    assert [each["file"] for each in result["diagnostics"] if each["severity"] == "note"] == [
        f"{AGENTS}/README.md",
        f"{AGENTS}/old",
    ]
    assert result["diagnostics"][1] == {
        "severity": "error",
        "code": "unknown-agent",
        "file": f"{AGENTS}/bad.md",
        "line": 2,
        "column": 10,
        "message": "no card is named `god`",
        "help": "did you mean `good`?",
    }
    assert f"::error file={AGENTS}/bad.md,line=2,col=10,title=unknown-agent::no card is named `god`%0A" in github.stdout
    assert not (project.root / "ran").exists()


def test_check_refuses_too_many_cards_before_reading_any(project):
    (folder := project.root / "many").mkdir()
    for number in range(20_001):
        os.close(os.open(folder / f"{number}.md", os.O_CREAT))
    done = project.run("check", "many")
    assert (done.returncode, "limit of 20,000" in done.stdout) == (1, True)


def test_check_watch_reports_again_on_each_save(project):
    project.card("a")
    run = project.start("check", "--watch", "--format", "json")
    try:
        assert json.loads(run.stdout.readline())["diagnostics"] == []
        project.card("draft", folder=".", agents=["nobody"]).replace(project.root / AGENTS / "a.md")
        assert json.loads(run.stdout.readline())["diagnostics"][0]["code"] == "unknown-agent"
    finally:
        run.send_signal(signal.SIGINT)
        run.communicate(timeout=60)
    assert run.returncode == 130


def test_list_and_show_describe_the_cards(project):
    project.card("boss", "I am {{agentName}}. {{file:style.md}}", model="haiku", description="Leads \x1b[31m.")
    project.card("helper", folder=TOOLS, description="Helps.", mcp_connect=["npx docs"], tools={"docs": ["get*"]})
    project.write("style.md", "Be brief.")

    listed, shown = project.run("list").stdout, project.run("show", "boss").stdout

    assert "boss    agent  start  haiku  Leads \ufffd[31m." in listed
    assert listed.endswith("boss\n└── helper\n    └── get*: docs (MCP)\n")
    assert all(part in shown for part in ("anthropic.claude-haiku", "agent__helper: Helps.", "I am boss. Be brief."))


def test_init_makes_a_project_that_runs_and_overwrites_nothing(project):
    project.run("init")
    mine = project.card("assistant", "Mine.")
    assert "created" not in project.run("init").stdout
    inner = '***CALL_TOOL days_between {"start": "2027-01-01", "end": "2027-02-01"}'

    done = project.run("go", *OFFLINE, "-m", f"***CALL_TOOL agent__scheduler {json.dumps({'message': inner})}")

    assert (done.stdout, "Mine." in mine.read_text()) == ("31\n", True)
    assert project.run("check").stdout == "2 cards loaded; no problems\n"


def test_the_starter_project_has_a_test_that_a_right_answer_passes(project, model):
    project.run("init")
    dates = call("days_between", start="2030-01-01", end="2030-03-01")
    model.will(call("agent__scheduler", message="How far?"), dates, lambda asked: asked.results[0], "It is 59 days.")

    done = project.run("test", "--model", "generic.scripted")

    assert (done.returncode, "1 passed" in done.stdout + done.stderr) == (0, True)


@pytest.mark.parametrize("group", [(), ("cards",), ("sessions",), ("worker",)])
def test_no_summary_of_a_command_is_cut_short(project, group):
    summaries = project.run(*group, "--help").stdout.split("Commands:")[1]
    assert "..." not in summaries


def test_the_shell_completes_the_names_of_cards(project):
    project.card("triage")
    words = {"_CUECARD_COMPLETE": "complete_bash", "COMP_WORDS": "cuecard go --agent tr", "COMP_CWORD": "3"}
    assert subprocess.run(COMMAND, env=os.environ | words, capture_output=True, text=True).stdout == "triage\n"
