import json
import sqlite3
import subprocess
from contextlib import closing, suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cuecard import AgentCard, CuecardError, RunError, Runtime
from cuecard.journal.history import read_history
from support.project import AGENTS
from support.scripted import call, fail, say

JOURNAL = ".fast-agent/cuecard.db"


def stored_text(project):
    with closing(sqlite3.connect(project.root / JOURNAL)) as db:
        return "\n".join(db.iterdump())


async def test_every_step_is_recorded_before_and_after_with_its_path(project):
    project.card("boss", agents=["kid"], default=True)
    project.card("kid", "The kid's prompt.")
    async with Runtime(model="passthrough") as runtime:
        session = runtime.session()
        await session.send('***CALL_TOOL agent__kid {"message": "x"}')
        records = runtime.journal.records(session.id)

    assert [f"{each.kind} {each.step}" for each in records.values()] == [
        "turn_started boss",
        "step_started boss/1",
        "step_finished boss/1",
        "step_started boss/1/agent__kid:0",
        "step_started boss/1/agent__kid:0/1",
        "step_finished boss/1/agent__kid:0/1",
        "step_finished boss/1/agent__kid:0",
        "step_started boss/2",
        "step_finished boss/2",
        "turn_finished boss",
    ]
    assert [each.parent for each in records.values()] == [None, *list(records)[:-1]]
    assert {each.snapshot for each in records.values()} == {runtime.snapshot.digest}
    assert stored_text(project).count("---\\nThe kid''s prompt.") == 1


async def test_the_journal_is_private_and_ignored_by_git(project):
    project.write(".fast-agent/.gitignore", "mine")
    subprocess.run(["git", "init", "-q"], check=True)
    async with Runtime(model="passthrough") as runtime:
        await runtime.run(None, "Hi")
        modes = {path.stat().st_mode & 0o777 for path in project.root.glob(f"{JOURNAL}*")}
        status = subprocess.run(["git", "status", "-suall"], capture_output=True, text=True, check=True).stdout
    assert (modes, status) == ({0o600}, "?? .fast-agent/.gitignore\n")
    assert (project.root / ".fast-agent/.gitignore").read_text().startswith("mine\n")


async def test_a_huge_result_is_cut_for_the_model_and_whole_in_the_journal(project, model):
    def dump():
        return "x" * 2_000_000 + "THE END"

    model.will(call("dump"), "ok")
    async with Runtime([AgentCard(function_tools=[dump])]) as runtime:
        await runtime.run(None, "Go")

    assert len(model.requests[1].last) == 100_000
    assert model.requests[1].last.endswith("the whole result had 2,000,007]")
    assert dump() in stored_text(project)


async def test_secrets_reach_neither_events_nor_the_journal(project, model, monkeypatch):
    monkeypatch.setenv("SERVICE_TOKEN", "hunter2-from-variable")
    project.config(generic={"api_key": "hunter2-from-config"})
    project.write("fast-agent.secrets.yaml", "openai:\n  api_key: hunter2-from-file\n")
    project.write(f"{AGENTS}/a.yaml", "instruction: Use ${SERVICE_TOKEN}\nfunction_tools: t.py:leak")
    project.write(f"{AGENTS}/t.py", "def leak(text):\n    return text + ' hunter2' + '-from-file'\n")
    model.will(
        call("leak", text="hunter2-from-variable"),
        say("hunter2-fr", "om-config, hunt"),
        fail(401, "hunter2-from-config"),
    )

    async with Runtime() as runtime:
        events = []
        runtime.subscribe(events.append)
        await runtime.run("a", "Go")
        with pytest.raises(RunError) as failure:
            await runtime.run("a", "Go")

    assert model.requests[0].instructions == "Use hunter2-from-variable"
    assert "".join(event.text for event in events if event.type == "text_streamed") == "[secret], hunt"
    assert "hunter2-" not in "".join((stored_text(project), str(failure.value), *(event.to_json() for event in events)))


@pytest.mark.parametrize("damage", ["garbage", "newer"])
async def test_a_journal_that_cannot_be_used_is_named_and_left_alone(project, damage):
    path = project.write(JOURNAL, "This is no database, but it is long enough to be taken for one. " * 4)
    if damage == "newer":
        path.unlink()
        with closing(sqlite3.connect(path)) as db:
            db.execute("PRAGMA user_version = 99")
    before = path.read_bytes()
    async with Runtime(model="passthrough") as runtime:
        with pytest.raises(CuecardError, match=r"cuecard.db. cannot be used: .*(not a database|newer)"):
            await runtime.run(None, "Hi")
    assert path.read_bytes() == before


def test_processes_that_start_together_share_one_journal(project):
    runs = [project.start("go", "--model", "passthrough", "-m", f"run {number}") for number in range(4)]
    assert [run.communicate()[0] for run in runs] == [f"run {number}\n" for number in range(4)]
    assert stored_text(project).count("turn_finished") == 4


async def test_the_journal_grows_in_step_with_the_conversation(project):
    sizes = []
    async with Runtime(model="passthrough") as runtime:
        session = runtime.session()
        for number in range(120):
            await session.send(f"Message {number:04} " * 20)
            if number % 40 == 39:
                sizes.append(len(stored_text(project)))
    assert sizes[2] - sizes[1] < 1.05 * (sizes[1] - sizes[0])


TEXT = st.text(min_size=1, max_size=30).map(lambda text: f"> {text}")
TURNS = st.one_of(
    TEXT, TEXT.map(lambda text: f"***CALL_TOOL kid {json.dumps({'message': text})}"), st.just("***CALL_TOOL x {")
)


@settings(max_examples=25)
@given(turns=st.lists(TURNS, min_size=1, max_size=6))
async def test_a_conversation_can_be_rebuilt_from_the_journal_alone(project, turns):
    cards = [AgentCard(name="boss", agents=["kid"], history_merge_target="orchestrator"), AgentCard(name="kid")]
    async with Runtime(cards, model="passthrough", noenv=True) as runtime:
        session = runtime.session("boss")
        for text in turns:
            with suppress(RunError):
                await session.send(text)
        assert tuple(read_history(runtime.journal, session.id).get("boss", ())) == session.history
