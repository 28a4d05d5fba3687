import asyncio
import json
import resource
import sqlite3
import subprocess
from contextlib import closing

import pytest

from cuecard import CardError, RunError, Runtime
from cuecard.errors import PersonNeededError
from support.project import AGENTS, COMMAND, until
from support.scripted import call, calls, fail

OFFLINE = ("--model", "passthrough")
PAY = "def pay(to):\n    print(to, file=open('paid', 'a'))\n    return f'paid {to}'\n"
CRASH = """\
import os
def crash():
    pay('crash')
    if os.path.exists('armed'):
        os.remove('armed')
        os.kill(os.getpid(), 9)
    return 'old done'
"""


def paid(project):
    return (project.root / "paid").read_text().split() if (project.root / "paid").exists() else []


def test_a_session_goes_on_in_another_process_with_the_options_that_it_had(project, model):
    project.card("a", "Mine.", folder="cards")
    model.always("ok")
    project.run("go", "--card", "cards", "--model", "generic.chosen", "-m", "One")
    project.run("go", "--card", "cards", "--no-session", "-m", "Unsaved")
    project.run("go", "--resume", "-m", "Two")
    request = model.requests[-1]
    assert (request.instructions, request.model, request.texts) == ("Mine.", "chosen", ["One", "ok", "Two"])
    [row] = json.loads(project.run("sessions", "list", "--json").stdout)
    assert (row["turns"], row["tokens"], row["status"], row["title"]) == (2, 30, "done", "One")


async def test_two_writers_take_turns_and_each_sees_the_others(project, model):
    model.always(lambda request: f"reply {len(request.texts)}")
    async with Runtime() as one, Runtime() as two:
        first = one.session()
        await first.send("Start")
        second = two.resume()
        await asyncio.gather(*(session.send("More") for session in (first, second, first, second)))
    assert [len(request.texts) for request in model.requests] == [1, 3, 5, 7, 9]


async def test_forks_form_a_tree_and_outlive_their_parent(project):
    async with Runtime(model="passthrough") as runtime:
        session = runtime.session()
        for text in ("One", "Two"):
            await session.send(text)
        fork = session.fork(1)
        await fork.send("Other")
        await fork.rename("idea")
        assert runtime.journal.session(fork.id).forked_from == session.id
        runtime.journal.delete([session.id])
    async with Runtime() as runtime:
        assert [each.text for each in runtime.resume("idea").history] == ["One", "One", "Other", "Other"]


def test_sessions_are_searched_shown_moved_and_deleted(project):
    project.run("go", *OFFLINE, "-m", "About <script>pelicans</script> \x1b[2J")
    project.run("go", *OFFLINE, "-m", "About herons")
    [found] = json.loads(project.run("sessions", "search", "--json", 'pelican "about').stdout)
    shown = project.run("sessions", "show", found["id"][:6]).stdout
    assert all(part in shown for part in ("turn 1  agent", "agent/1  passthrough", "tokens in", "cards "))
    assert "\x1b" not in shown

    for name in ("s.jsonl", "s.html"):
        project.run("sessions", "export", found["id"], "-o", name)
    assert "&lt;script&gt;pelicans" in (page := (project.root / "s.html").read_text())
    assert "<script" not in page
    assert project.run("sessions", "prune", "--keep", "1").stdout == "1 session deleted\n"
    assert b"pelican" not in (project.root / ".fast-agent/cuecard.db").read_bytes()

    assert project.run("sessions", "import", "s.jsonl").stdout == f"{found['id']}\n"
    assert project.run("sessions", "show", found["id"]).stdout == shown


@pytest.mark.parametrize(
    "damage", [lambda lines: lines[:1] + lines[-2:], lambda lines: [*lines[:-1], lines[-1][:20]], lambda _: ["[]"]]
)
def test_a_damaged_export_imports_nothing(project, damage):
    project.run("go", *OFFLINE, "-m", "Hi")
    project.write("bad.jsonl", "\n".join(damage(project.run("sessions", "export").stdout.splitlines())))
    done = project.run("sessions", "import", "bad.jsonl", "--env", "other")
    assert (done.returncode, "cannot be imported" in done.stderr) == (2, True)
    assert project.run("sessions", "list", "--env", "other").stdout == "no sessions\n"


def test_a_full_disk_is_a_clear_error_and_the_journal_stays_whole(project):
    project.run("go", *OFFLINE, "-m", "First")
    done = subprocess.run(
        [*COMMAND, "go", *OFFLINE, "--resume"],
        input="x" * 500_000,
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000)),
    )
    assert (done.returncode, "the journal" in done.stderr, "Traceback" in done.stderr) == (1, True, False)
    assert project.run("go", "--resume").stdout == "First\n"
    with closing(sqlite3.connect(project.root / ".fast-agent/cuecard.db")) as db:
        assert db.execute("PRAGMA integrity_check").fetchone() == ("ok",)


@pytest.mark.parametrize(("idempotent", "runs", "told"), [(False, 1, "is unknown"), (True, 2, "old done")])
def test_a_killed_turn_is_finished_on_its_own_cards_and_repeats_only_what_is_safe(
    project, model, idempotent, runs, told
):
    tools = ["t.py:pay", {"entrypoint": "t.py:crash", "idempotent": idempotent}]
    project.card("a", "Old.", function_tools=tools)
    project.write(f"{AGENTS}/t.py", PAY + CRASH)
    project.write("armed", "")
    model.will(call("pay", to="jo"), call("crash"), "Finished")
    assert project.run("go", "-m", "Go").returncode == -9
    assert "crashed" in project.run("sessions").stdout
    project.write(f"{AGENTS}/a.md", "---\nbroken: [")
    project.write(f"{AGENTS}/t.py", "")

    assert project.run("go", "--resume").stdout == "Finished\n"
    assert paid(project) == ["jo", *["crash"] * runs]
    assert [request.instructions for request in model.requests] == ["Old."] * 3
    assert told in model.requests[-1].last


async def test_a_failed_turn_is_finished_without_paying_again(project, model):
    project.card("a", function_tools="t.py:pay")
    project.write(f"{AGENTS}/t.py", PAY)
    gate = model.gate(call("pay", to="jo"))
    model.will(gate, fail(400), "Done", "ok")
    async with Runtime() as runtime:
        session = runtime.session()
        turn = asyncio.create_task(session.send("Go"))
        await until(gate.reached.is_set)
        session.steer("Quickly")
        gate.opened.set()
        with pytest.raises(RunError):
            await turn
    async with Runtime() as runtime:
        assert (await runtime.resume().finish()).text == "Done"
    async with Runtime() as runtime:
        assert (await runtime.resume().finish()).usage.input_tokens == 20
        await runtime.resume().send("Next")
    assert (paid(project), model.requests[-1].texts) == (["jo"], ["Go", None, "paid jo", "Quickly", "Done", "Next"])


@pytest.fixture
def asking(project):
    project.card("a", function_tools="t.py:pay", permissions={"ask": ["pay(stranger*)"]}, human_input=True)
    project.write(f"{AGENTS}/t.py", PAY)


def test_an_approval_waits_with_no_process_and_counts_once(project, model, asking):
    model.will(calls(("pay", {"to": "stranger"}), ("pay", {"to": "friend"})), "Done")
    assert project.run("go", "-m", "Go").returncode == 3
    assert (paid(project), '"stranger"' in project.run("approve", "--list").stdout) == (["friend"], True)

    rivals = [project.start("approve", "-q") for _ in range(3)]

    assert sorted((each.communicate()[0], each.returncode) for each in rivals) == [("", 2), ("", 2), ("Done\n", 0)]
    assert (paid(project), len(model.requests)) == (["friend", "stranger"], 2)


def test_a_denial_and_an_answer_reach_the_model(project, model, asking):
    model.will(call("pay", to="stranger"), call("__human_input", question="Whom then?"), "Done")
    project.run("go", "-m", "Go")
    assert project.run("deny").returncode == 3
    assert "Whom then?" in project.run("approve").stderr
    assert project.run("approve", "-m", "No one").stdout == "Done\n"
    assert (paid(project), model.requests[-1].results[1]) == ([], "No one")
    assert "did not allow" in model.requests[-1].results[0]


async def test_an_approval_holds_only_for_what_was_shown(project, model):
    project.card("a", shell=True)
    notes = project.write("notes.txt", "old\n")
    model.will(call("write_text_file", path="notes.txt", content="new\n"), "Done")
    async with Runtime() as runtime:
        with pytest.raises(PersonNeededError):
            await runtime.run("a", "Go")
        [first] = runtime.approvals()
        notes.write_text("precious\n")
        with pytest.raises(PersonNeededError):
            await runtime.approve(first.id)
        [second] = runtime.approvals()
        assert ("-precious" in second.question.detail, notes.read_text()) == (True, "precious\n")
        with pytest.raises(CardError, match="no question with the id"):
            await runtime.approve(first.id)
        assert (await runtime.approve(second.id)).text == "Done"
    assert notes.read_text() == "new\n"


async def test_a_new_message_closes_a_waiting_turn_and_keeps_what_it_did(project, model, asking):
    model.will(calls(("pay", {"to": "stranger"}), ("pay", {"to": "friend"})), "Fine")
    async with Runtime() as runtime:
        session = runtime.session()
        with pytest.raises(PersonNeededError):
            await session.send("Go")
        await session.send("Never mind")
        assert runtime.approvals() == []
    assert (paid(project), model.requests[1].texts[-2:]) == (["friend"], ["paid friend", "Never mind"])


async def test_a_replay_calls_the_model_only_for_what_an_edit_touched(project, model):
    names = [f"part{number}" for number in range(10)]
    project.card("flow", type="parallel", fan_out=names, fan_in="sum", default=True)
    for name in (*names, "sum"):
        project.card(name, f"{name}.")
    model.always(lambda request: f"{request.instructions} on {len(request.last)}")
    async with Runtime() as runtime:
        recorded = runtime.session()
        await recorded.send("Go")
        project.card("part3", "Edited part3.")
        await runtime.reload()
        report = await runtime.replay(recorded.id)
        assert [request.instructions for request in model.requests[11:]] == ["Edited part3.", "sum."]
        assert (report.calls_reused, report.saved.input_tokens, report.parted_at) == (9, 90, (1, "flow/4/part3/1"))
        assert report.difference.endswith("-part3.\n+Edited part3.")

        await runtime.replay(report.session, start="flow/fan_in/sum/1", model="generic.other")
        assert [(request.instructions, request.model) for request in model.requests[13:]] == [("sum.", "other")]


def test_a_replay_runs_no_tool_with_side_effects_unless_told_to(project, model):
    project.card("a", "Old.", function_tools="t.py:pay")
    project.write(f"{AGENTS}/t.py", PAY)
    model.will(call("pay", to="jo"), "Done", calls(("pay", {"to": "jo"}), ("pay", {"to": "al"})), "Other")
    project.run("go", "-m", "Go")
    project.card("a", "New.", function_tools="t.py:pay")

    told = project.run("replay").stdout

    assert (paid(project), model.requests[-1].results[0]) == (["jo"], "paid jo")
    assert all(
        part in told
        for part in ("part at turn 1, step a/1", "-Old.\n+New.", "-Done\n+Other", "1 new tool call not run")
    )
    model.will(call("pay", to="jo"), "Again")
    project.run("replay", "--live-tools")
    assert paid(project) == ["jo", "jo"]
