import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cuecard import Message, RunError, Runtime
from cuecard.evals.keeping import keep
from cuecard.evals.suite import load_suite
from support.project import AGENTS
from support.scripted import call
from support.terminal import Terminal

TESTS = f"{AGENTS}/a.test.yaml"


def turn(said, answer="Yes"):
    return [Message("user", said), Message("assistant", answer)]


def cases():
    suite = load_suite(Runtime().live.registry)
    assert suite.problems == []
    return [test.case for test in suite.tests]


async def test_a_kept_turn_passes_without_running_its_tools_again(project, model, mailer, run_tests, monkeypatch):
    monkeypatch.setenv("MAIL_TOKEN", "t0p-s3cret-value")
    project.card("a", function_tools="mail.py:send")
    model.will("Yes?", *[call("send", to="ada"), "Sent"] * 2)
    async with Runtime() as runtime:
        session = runtime.session()
        await session.send("Hello")
        await session.send("Mail Ada")
        path, expected = keep(runtime.snapshot, "a", session.history)

    [result] = await run_tests()

    assert expected == {"calls": ["send"], "equals": "Sent"}
    assert (result.status, mailer()) == ("passed", ["ada"])
    assert model.requests[3].texts == ["Hello", "Yes?", "Mail Ada"]
    assert "s3cret" not in path.read_text()


@pytest.mark.parametrize(
    "before", [b"", b"# Mine\r\ntests:\r\n- input: Hi  # why\r\n", b"tests:\n    - Hi", b"tests:\n"]
)
def test_keeping_adds_lines_and_changes_none(project, before):
    project.card("a")
    path = project.write(TESTS, before)

    keep(Runtime().snapshot, "a", turn("one\ntwo", "Yes, indeed"), "indeed")

    assert path.read_bytes().startswith(before)
    assert (cases()[-1].input, cases()[-1].expect.contains) == ("one\ntwo", ("indeed",))


def test_a_file_that_cannot_be_added_to_is_left_alone(project):
    project.card("a")
    path = project.write(TESTS, "tests: [Hi]\n")

    with pytest.raises(RunError, match="block list"):
        keep(Runtime().snapshot, "a", turn("Hello"))

    assert path.read_text() == "tests: [Hi]\n"


@settings(max_examples=60)
@given(st.text("a1 \t\n\r:#-'\"${}\x1b\x85\u2028é", max_size=12).filter(str.strip) | st.sampled_from(["null", "1e3"]))
def test_any_text_is_kept_as_it_was(project, text):
    project.card("a")
    project.write(TESTS, "")

    keep(Runtime().snapshot, "a", turn(text, text))

    assert [(case.input, case.expect.equals) for case in cases()] == [(text, text)]


def test_keep_in_the_chat_writes_a_test(project):
    project.card("a", use_history=False)
    terminal = Terminal("go", "--model", "passthrough", cwd=project.root)
    try:
        terminal.idle()
        terminal.enter("/keep")
        terminal.sees("no answered turn")
        terminal.enter("Good morning")
        terminal.enter("/keep morning")
        terminal.sees("kept in")
    finally:
        terminal.close()

    assert [(case.input, case.expect.contains) for case in cases()] == [("Good morning", ("morning",))]
