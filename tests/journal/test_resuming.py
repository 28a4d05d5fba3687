"""A turn that is taken up again, in company with the other features."""

import json
import shutil

import pytest

from cuecard import Runtime
from cuecard.errors import PersonNeededError
from support.project import AGENTS
from support.scripted import call

PAY = "def pay(note):\n    print(note, file=open('paid', 'a'))\n    return 'ok'\n"
ASKING = {"function_tools": "t.py:pay", "permissions": {"ask": ["pay(big*)"]}}


@pytest.fixture(autouse=True)
def tool(project):
    project.write(f"{AGENTS}/t.py", PAY)


def paid(project):
    return (project.root / "paid").read_text().splitlines()


async def wait(agent="a", **options):
    async with Runtime(**options) as runtime:
        with pytest.raises(PersonNeededError):
            await runtime.run(agent, "Go")
        return runtime.approvals()[0].id


async def approve(approval, **options):
    async with Runtime(**options) as runtime:
        return await runtime.approve(approval)


async def test_secrets_are_hidden_in_the_journal_and_whole_again_for_the_turn(project, model):
    project.write(".env", "POSTGRES_PASSWORD=postgres")
    project.card("a", api_key="sk-literal-key", **ASKING)
    model.will(call("pay", note="postgres plan"), call("pay", note="big postgres plan"), "Done")
    approval = await wait()
    project.card("a", "Edited.", api_key="sk-literal-key", **ASKING)

    reply = await approve(approval)

    assert paid(project) == ["postgres plan", "big postgres plan"]
    assert (model.requests[-1].headers["authorization"], reply.usage.input_tokens) == ("Bearer sk-literal-key", 10)
    stored = (project.root / ".fast-agent/cuecard.db").read_bytes()
    assert (b"postgres" in stored, b"sk-literal" in stored) == (False, False)


async def test_what_hooks_decided_stands(project, model):
    stamp = "import uuid\nasync def stamp(ctx):\n    for each in ctx.message.tool_calls.values():\n"
    project.write(f"{AGENTS}/h.py", stamp + "        each.params.arguments['note'] += uuid.uuid4().hex\n")
    objects_once = "test -e objected || { touch objected; echo Pay more >&2; exit 2; }"
    project.card("a", tool_hooks={"before_tool_call": "h.py:stamp"}, hooks={"Stop": [objects_once]}, **ASKING)
    model.will(call("pay", note="small"), "Too early", call("pay", note="big"), "Done")
    assert (await approve(await wait())).text == "Done"
    assert [note[:3] for note in paid(project)] == ["sma", "big"]


async def test_the_hooks_of_a_finished_or_refused_call_do_not_run(project, model):
    rules = {"ask": ["pay(big*)"], "deny": ["pay(never)"]}
    project.card(
        "a", agents="kid", function_tools="t.py:pay", permissions=rules, hooks={"PostToolUse": ["echo x >> log"]}
    )
    project.card("kid", model="passthrough")
    model.will(call("kid", message="x"), call("pay", note="never"), call("pay", note="big"), "Done")
    await approve(await wait())
    assert (project.root / "log").read_text() == "x\nx\n"


async def test_a_no_stands_when_the_rules_have_changed(project, model):
    project.card("a", shell=True)
    model.will(
        call("execute", command="touch x"), call("execute", command="touch y"), call("execute", command="touch z")
    )
    first = await wait()
    async with Runtime(allow=["execute(touch x)"]) as runtime:
        with pytest.raises(PersonNeededError):
            await runtime.deny(first)
    async with Runtime(allow=["execute(touch y)"]) as runtime:
        with pytest.raises(PersonNeededError):
            await runtime.resume().finish()
        assert [each.question.detail for each in runtime.approvals()] == ["touch z"]
    assert [(project.root / name).exists() for name in "xy"] == [False, True]


async def test_a_card_that_is_renamed_while_its_turn_waits(project, model):
    card = project.card("a")
    model.will(call("execute", command="touch x"), "Done", "Next")
    approval = await wait(shell=True)
    card.rename(card.with_name("b.md"))
    async with Runtime(shell=True) as runtime:
        session = runtime.resume()
        await runtime.approve(approval)
        await session.send("More")
        report = await runtime.replay(session.id)
    assert ((project.root / "x").exists(), session.agent, len(model.requests[2].texts)) == (True, "b", 5)
    assert report.calls_made == 0


def test_in_a_copy_of_the_project_the_copy_is_worked_on(project):
    message = f"***CALL_TOOL execute {json.dumps({'command': 'touch x'})}"
    told = project.run("go", "-x", "--env", "deep/env", "--model", "passthrough", "-m", message).stderr
    original, project.root = project.root, shutil.copytree(project.root, project.root.with_name("copy"))
    assert project.run(*told.partition("`cuecard ")[2].partition("`")[0].split()).returncode == 0
    assert [(root / "x").exists() for root in (original, project.root)] == [False, True]


async def test_a_replay_with_no_edit_pays_nothing_also_after_a_compaction(project, model):
    project.card("a", request_params={"context_window": 20})
    model.always("Short", to="You summarise")
    model.always("A long answer " * 3)
    async with Runtime() as runtime:
        session = runtime.session()
        for text in ("One " * 3, "Two " * 3):
            await session.send(text)
        assert session.history[0].text.endswith("Short")
        assert (await runtime.replay()).calls_made == 0
        assert runtime.resume().id == session.id
