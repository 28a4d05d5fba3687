import json
import platform
import shutil
import time
from itertools import count

import pytest

from cuecard import CardError
from support.project import AGENTS
from support.scripted import call, fail

RECORDING = f"{AGENTS}/a.recording.json"


def statuses(results):
    return [each.status for each in results]


def mails(request):
    return "Done" if request.results else call("send", to="ada")


async def test_what_is_recorded_is_not_paid_for_again(project, run_tests, model, mailer):
    project.card("a", function_tools="mail.py:send", tests=[{"input": "Go", "expect": "done"}])
    model.always(mails)

    [first] = await run_tests()
    recorded = (project.root / RECORDING).read_bytes()
    [second] = await run_tests()

    assert (len(model.requests), mailer()) == (2, ["ada"])
    assert (first.played, second.played, second.status) == (False, True, "passed")
    assert (second.usage.input_tokens, second.spent.input_tokens) == (20, 0)
    assert (project.root / RECORDING).read_bytes() == recorded

    await run_tests("live")
    assert (len(model.requests), mailer()) == (4, ["ada", "ada"])


async def test_a_recording_holds_on_another_day_machine_and_folder_with_no_key(
    project, run_tests, model, mailer, monkeypatch, tmp_path
):
    monkeypatch.setenv("MAIL_TOKEN", "t0p-s3cret-value")
    monkeypatch.setenv("FAST_AGENT_MODEL", "openai.gpt-4o")
    monkeypatch.setenv("OPENAI_API_KEY", "sk-not-a-real-key")
    monkeypatch.setenv("OPENAI_BASE_URL", model.url)
    body = "Work in {{workspaceRoot}}, from {{agentCardDir}}.\n{{env}}\nToday is {{currentDate}}."
    project.card("a", body, function_tools="mail.py:send", tests=["Go"])
    model.will(call("send", to=f"{project.root}/ada"), lambda request: request.results[0])
    await run_tests()
    text = (project.root / RECORDING).read_text()

    elsewhere = shutil.copytree(project.root, tmp_path.resolve() / "ci", ignore=shutil.ignore_patterns("sent.txt"))
    monkeypatch.chdir(elsewhere)
    for name in ("MAIL_TOKEN", "FAST_AGENT_MODEL", "OPENAI_API_KEY", "OPENAI_BASE_URL"):
        monkeypatch.delenv(name)
    strftime = time.strftime
    monkeypatch.setattr(time, "strftime", lambda format, *when: strftime(format, *(when or [time.gmtime(0)])))
    monkeypatch.setattr(platform, "release", lambda: "0.1-other")
    [result] = await run_tests("offline")

    assert (result.status, result.answer) == ("passed", f"sent from {elsewhere}/outbox [secret]")
    assert not any(each in text for each in ("s3cret", "sk-not", str(project.root), model.root))
    assert len(model.requests) == 2
    assert not (elsewhere / "sent.txt").exists()


async def test_editing_names_and_expectations_leaves_a_recording_valid(project, run_tests, model):
    project.card("a", tests=[{"input": "Hi", "expect": "hello"}])
    model.will("Hello")
    await run_tests()

    project.card("a", tests=[{"name": "greets", "input": "Hi", "expect": "goodbye"}])

    assert statuses(await run_tests("offline")) == ["failed"]


@pytest.mark.parametrize("edit", ["prompt", "child", "code", "rules", "model"])
async def test_offline_an_edit_makes_the_recording_stale_and_nothing_runs(project, run_tests, model, mailer, edit):
    def cards(lead="Lead.", work="Work.", **fields):
        project.card("a", lead, agents=["kid"], tests=["Go"])
        project.card("kid", work, description="Works.", function_tools="mail.py:send", tool_only=True, **fields)

    cards()
    model.always(lambda request: "Fine" if request.results else call("agent__kid", message="Mail"), to="Lead.")
    model.always(mails, to="Work.")
    await run_tests()
    assert statuses(await run_tests("offline")) == ["passed"]
    recorded, code = (project.root / RECORDING).read_bytes(), project.root / AGENTS / "mail.py"

    {
        "prompt": lambda: cards(lead="Lead. Well."),
        "child": lambda: cards(work="Work. Hard."),
        "code": lambda: code.write_text(code.read_text().replace("outbox", "drafts")),
        "rules": lambda: cards(permissions={"deny": ["send(ada)"]}),
        "model": lambda: cards(model="generic.other"),
    }[edit]()

    assert statuses(await run_tests("offline")) == ["stale"]
    assert (len(model.requests), mailer()) == (4, ["ada"])
    assert (project.root / RECORDING).read_bytes() == recorded


async def test_only_the_member_that_was_edited_is_called_again(project, run_tests, model):
    for name in "xyz":
        project.card(name, f"Be {name}.")
    project.card("a", "", type="parallel", fan_out=["x", "y", "z"], tests=["Go"])
    model.always("Same")
    await run_tests()

    project.card("y", "Be y, briefly.")
    await run_tests()

    assert [each.instructions for each in model.requests[3:]] == ["Be y, briefly."]
    assert len(json.loads((project.root / RECORDING).read_text())["steps"]) == 3


async def test_a_handoff_is_made_again_when_it_is_played(project, run_tests, model):
    project.card("a", "Route.", handoffs=["b"], tests=[{"input": "Go", "expect": {"equals": "From b"}}])
    project.card("b", "Answer.")
    model.will(call("transfer_to_b"), "From b")

    assert statuses([*await run_tests(), *await run_tests("offline")]) == ["passed", "passed"]


async def test_tests_that_ask_the_same_share_one_answer(project, run_tests, model):
    project.card("a", tests=["Hi", "Hi"])
    numbers = count()
    model.always(lambda _: f"answer {next(numbers)}")

    results = await run_tests("live")

    assert [(each.test.name, each.answer) for each in results] == [("Hi", "answer 0"), ("Hi (2)", "answer 0")]


async def test_a_failed_call_neither_sticks_nor_replaces_a_good_one(project, run_tests, model):
    project.card("a", tests=["Hi"])
    model.will(fail(400), "Hello", fail(400))

    assert statuses([*await run_tests(), *await run_tests(), *await run_tests("live")]) == ["error", "passed", "error"]
    assert statuses(await run_tests("offline")) == ["passed"]


async def test_a_judge_that_takes_no_response_format_is_played_too(project, run_tests, model):
    project.card("a", tests=[{"input": "Hi", "expect": {"judge": "grader"}}])
    project.card("grader", tool_only=True)
    model.will("Hello", fail(400, "response_format is not supported"), '{"reason": "ok", "passed": true}')

    assert statuses([*await run_tests(), *await run_tests("offline")]) == ["passed", "passed"]


@pytest.mark.parametrize(("text", "message"), [("<<<<<<< HEAD\n{}", "damaged"), ('{"format": 2}', "newer cuecard")])
async def test_a_recording_that_cannot_be_read_is_left_as_it_is(project, run_tests, text, message):
    project.card("a", model="passthrough", tests=["Hi"])
    recording = project.write(RECORDING, text)

    with pytest.raises(CardError, match=message):
        await run_tests("live")

    assert recording.read_text() == text
