import json
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cuecard import Runtime
from cuecard.errors import PersonNeededError
from cuecard.tools.builtin.commands import simple_commands
from support.project import AGENTS, CONFIG


async def verdict(tool, arguments, allow=(), **options):
    async with Runtime(model="passthrough", allow=allow, **options) as runtime:
        try:
            reply = await runtime.run("a", f"***CALL_TOOL {tool} {json.dumps(arguments)}")
        except PersonNeededError:
            return "asks"
    return "denied" if "rules deny" in reply.text or "no tool is named" in reply.text else "runs"


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("git status", "runs"),
        ("git  status 'a;b' \"$HOME\" 2>&1 | wc -l", "runs"),
        ("git statusx", "asks"),
        ("git status; touch x", "asks"),
        ("git status && touch x", "asks"),
        ("git status | touch x", "asks"),
        ("git status & touch x", "asks"),
        ("git status\ntouch x", "asks"),
        ("git status $(touch x)", "asks"),
        ('git status "`touch x`"', "asks"),
        ("git status ${a:-$(touch x)}", "asks"),
        ("git status <(touch x)", "asks"),
        ("git status > x", "asks"),
        ("git status >/dev/null/../../x", "asks"),
        ("git status #'\ntouch x\n#'", "asks"),
        ("git status $'\\''; touch x #'", "asks"),
        ("A=1 git status", "asks"),
        (f"git status --output={CONFIG}", "asks"),
        ("git status; rm -rf y", "denied"),
        ("echo $(sudo /bin/r''m y)", "denied"),
    ],
)
async def test_a_pattern_approves_no_second_command(project, command, expected):
    project.card("a", shell=True, permissions={"allow": ["execute(git status *)", "execute(rm *)"]})
    project.config(permissions={"deny": ["execute(rm *)"]})
    assert await verdict("execute", {"command": command}, ["execute(wc *)"]) == expected
    assert not (project.root / "x").exists()


@settings(max_examples=400)
@given(st.lists(st.sampled_from([*"'\"\\;&|#$(){}`<> \n", "spy", " spy ", "a", "2>&1", ">/dev/null"]), max_size=8))
def test_bash_runs_nothing_else_in_what_reads_as_one_command(project, pieces):
    line = "true " + "".join(pieces)
    if [command.split()[0] for command in simple_commands(line)] == ["true"]:
        script = f"command_not_found_handle() {{ echo ran > spied; }}; PATH=\n{line}"
        subprocess.run(["bash", "-c", script], capture_output=True, stdin=subprocess.DEVNULL, check=False)
        assert list(project.root.iterdir()) == []


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("src/new.py", "runs"),
        ("src/../notes.txt", "asks"),
        ("src/link/notes.txt", "asks"),
        ("src/locked.py", "denied"),
        ("src/cards/a.md", "asks"),
        ("src/cards/NEW.MD", "asks"),
        ("src/own-card.txt", "asks"),
        ("src/tool.py", "asks"),
        ("src/helper.py", "asks"),
        ("src/later.md", "asks"),
        ("src/guard.sh", "asks"),
        ("src/.git/config", "asks"),
    ],
)
async def test_a_write_is_judged_by_where_it_really_goes(project, path, expected):
    rules = {"allow": ["write_text_file(src/*)"], "deny": ["write_text_file(*/locked.py)"]}
    hooks = {"Stop": ['sh "$CLAUDE_PROJECT_DIR"/src/guard.sh']}
    card = project.card(
        "a",
        "{{file_silent:src/later.md}}",
        folder="src/cards",
        shell=True,
        permissions=rules,
        function_tools="../tool.py:f",
        hooks=hooks,
    )
    project.write("src/tool.py", "import helper\ndef f(): pass")
    project.write("src/helper.py", "")
    project.write("src/guard.sh", "true")
    (project.root / "src/link").symlink_to(project.root)
    (project.root / "src/own-card.txt").symlink_to(card)
    assert await verdict("write_text_file", {"path": path, "content": "x"}, agent_cards=["src/cards"]) == expected


@pytest.mark.parametrize(
    ("rules", "tool", "expected"),
    [
        ({}, "ls", "runs"),
        ({}, "send", "runs"),
        ({}, "execute", "asks"),
        ({"ask": ["send(*@other.example)"], "allow": ["*"]}, "send", "asks"),
        ({"deny": ["send"], "allow": ["send"]}, "send", "denied"),
        ({"only": ["execute(git *)"], "allow": ["execute"]}, "execute", "denied"),
    ],
)
async def test_defaults_and_precedence(project, rules, tool, expected):
    project.card("a", shell=True, function_tools="t.py:send", permissions=rules)
    project.write(f"{AGENTS}/t.py", "def send(to): pass")
    arguments = {"ls": {}, "send": {"to": "me@other.example"}, "execute": {"command": "true"}}[tool]
    assert await verdict(tool, arguments) == expected


async def test_the_person_sees_the_diff_and_always_never_covers_a_card(project):
    project.card("a", shell=True)
    project.write("notes.txt", "old\n")
    answers, asked = iter(["no", "once", "always", "no", "no"]), []

    async def ask(question):
        asked.append(question)
        return next(answers)

    async def write(session, path, text):
        return await session.send(f"***CALL_TOOL write_text_file {json.dumps({'path': path, 'content': text})}")

    async with Runtime(model="passthrough", ask=ask) as runtime:
        session = runtime.session()
        assert "did not allow" in (await write(session, "notes.txt", "new\n")).text
        for text in ("once", "always", "unasked"):
            await write(session, "notes.txt", text)
        await write(session, f"{AGENTS}/a.md", "---\n---\n")
        await write(runtime.session(), "notes.txt", "another conversation")

    assert asked[0].detail.endswith("-old\n+new")
    assert [len(question.choices) for question in asked] == [3, 3, 3, 2, 3]
    assert (project.root / "notes.txt").read_text() == "unasked"


def test_with_no_terminal_the_run_stops_and_says_how_to_allow_it(project):
    arguments = ("go", "-x", "--model", "passthrough", "-m", '***CALL_TOOL execute {"command": "touch made"}')
    stopped = project.run(*arguments)
    assert (stopped.returncode, (project.root / "made").exists()) == (3, False)
    assert "--allow 'execute(touch made)'" in stopped.stderr
    assert "cuecard approve" in stopped.stderr
    assert project.run(*arguments, "--allow", "execute(touch made)").returncode == 0
    assert (project.root / "made").exists()


@pytest.mark.parametrize("command", ["cp draft.md cards/", "touch cards/a.m?"])
async def test_an_allowed_command_that_could_put_a_card_live_asks(project, command):
    project.card("a", folder="cards", shell=True)
    assert await verdict("execute", {"command": command}, ["execute"], agent_cards=["cards"]) == "asks"
