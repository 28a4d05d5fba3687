import asyncio
import json
from collections import Counter

import pytest

from cuecard import CardError, Runtime
from cuecard.evals.batch import Batch
from support.project import until
from support.scripted import call, fail


@pytest.fixture
def rows(project):
    project.card("a")
    return project.write("rows.csv", "text\n" + "".join(f"r{n}\n" for n in range(1, 7)))


@pytest.fixture
def out(project):
    return project.root / "out.jsonl"


async def run(rows, out, **options):
    async with Runtime() as runtime:
        await (batch := Batch(runtime, rows, **options)).write_to(out)
    return batch.tally


def lines(out):
    return [json.loads(line) for line in out.read_text().splitlines()]


def outputs(out):
    return [line.get("output") for line in lines(out)]


def shout(request):
    return request.last.upper()


ALL = [f"R{n}" for n in range(1, 7)]


async def test_rows_run_a_few_at_a_time_and_are_written_in_order(rows, out, model):
    gates = {text: model.gate(shout) for text in ("r1", "r3")}
    model.always(lambda request: gates.get(request.last, shout)(request))
    running = asyncio.create_task(run(rows, out, concurrency=2))

    await until(lambda: all(gate.reached.is_set() for gate in gates.values()))
    assert len(model.requests) == 3
    gates["r3"].opened.set()
    await until(lambda: len(model.requests) == 6)
    assert lines(out) == []
    gates["r1"].opened.set()

    assert (await running).usage.input_tokens == 60
    assert outputs(out) == ALL
    assert lines(out)[0]["input"] == {"text": "r1"}


async def test_bad_rows_are_reported_and_only_they_run_again(project, rows, out, model):
    rows.write_text("text\nr1\nr2\nr3,oops\nr4\n")
    model.always(lambda request: fail(400, "too rude") if request.last == "r2" else shout(request))

    assert (await run(rows, out)).failed == 2
    assert outputs(out) == ["R1", None, None, "R4"]
    assert "too rude" in lines(out)[1]["error"]
    assert lines(out)[2]["error"].startswith("line 4: the row has 2 cells")

    rows.write_text("text\nr1\nr2\nr3\nr4\nr5\nr6\n")
    model.always(shout)
    tally = await run(rows, out)

    assert (tally.done, tally.kept, tally.failed) == (6, 2, 0)
    assert outputs(out) == ALL
    assert Counter(each.last for each in model.requests) == {"r1": 1, "r2": 2, "r3": 1, "r4": 1, "r5": 1, "r6": 1}
    assert not list(project.root.glob(".out*"))


async def test_a_row_whose_replies_were_unusable_starts_over_unless_it_ran_tools(project, rows, out, model, mailer):
    project.card("a", function_tools="mail.py:send", output_schema={"type": "array"})
    rows.write_text("text\nthink\nmail\n")
    model.always(lambda request: call("send", to="ada") if request.last == "mail" else "not JSON")
    assert (await run(rows, out)).failed == 2

    model.always(lambda request: json.dumps(request.texts))
    await run(rows, out)

    assert (outputs(out), mailer()) == ([["think"], None], ["ada"])
    out.unlink()
    await run(rows, out)
    assert outputs(out) == [["think"], None]


@pytest.mark.slow
async def test_after_kill_9_no_finished_step_is_paid_for_again(project, rows, out, model, mailer):
    project.card("a", function_tools="mail.py:send")
    stuck = model.gate("never")

    def answer(request):
        text = request.texts[0]
        if not request.results:
            return call("send", to=text)
        return stuck(request) if text == "r2" and not stuck.opened.is_set() else text.upper()

    model.always(answer)
    process = project.start("batch", rows, "-o", out, "-j", "2")
    # The last row starts only when the one before it has finished.
    await until(lambda: stuck.reached.is_set() and len(model.requests) == 12 and out.read_text(), 90)
    process.kill()
    process.communicate()
    stuck.opened.set()
    with out.open("a") as file:
        file.write('{"row": 2, "id": "half')

    await run(rows, out)

    assert outputs(out) == ALL
    assert sorted(mailer()) == [each.lower() for each in ALL]
    asked = Counter(each.texts[0] for each in model.requests)
    assert [asked[f"r{n}"] for n in range(1, 6)] == [2, 3, 2, 2, 2]


async def test_a_trial_of_the_first_rows_is_kept_for_the_whole_run(rows, out, model):
    model.always(lambda request: json.dumps({"said": request.last}))
    options = {"template": "Say {{text}}", "schema": {"type": "object"}}

    await run(rows, out, limit=2, **options)
    assert outputs(out) == [{"said": "Say r1"}, {"said": "Say r2"}]
    await run(rows, out, **options)
    first = outputs(out)
    out.unlink()
    await run(rows, out, **options)

    assert outputs(out) == first
    assert len(first) == len(model.requests) == 6


@pytest.mark.parametrize("change", ["card", "rows", "fewer rows", "model", "file"])
async def test_results_of_something_else_are_neither_mixed_in_nor_overwritten(project, rows, out, monkeypatch, change):
    monkeypatch.setenv("FAST_AGENT_MODEL", "passthrough")
    await run(rows, out, limit=3)
    {
        "card": lambda: project.card("a", "Shout."),
        "rows": lambda: rows.write_text("text\nr0\nr1\nr2\nr3\n"),
        "fewer rows": lambda: rows.write_text("text\nr1\n"),
        "model": lambda: monkeypatch.setenv("FAST_AGENT_MODEL", "playback"),
        "file": lambda: out.write_text("my notes"),
    }[change]()
    before = out.read_bytes()

    with pytest.raises(CardError, match="another --output"):
        await run(rows, out)

    assert out.read_bytes() == before


async def test_an_output_that_was_moved_is_still_gone_on_with(rows, out, model):
    model.always(shout)
    await run(rows, out, limit=4)

    await run(rows, moved := out.rename(out.with_name("moved.jsonl")))

    assert (outputs(moved), len(model.requests)) == (ALL, 6)


async def test_a_second_batch_cannot_write_to_the_same_file(rows, out, model):
    model.always(gate := model.gate(shout))
    first = asyncio.create_task(run(rows, out))
    await until(gate.reached.is_set)

    with pytest.raises(CardError, match="another batch"):
        await run(rows, out)

    gate.opened.set()
    await first
    assert outputs(out) == ALL


async def test_a_misspelt_column_is_refused_before_any_call(rows, out, model):
    with pytest.raises(CardError, match="did you mean `text`"):
        await run(rows, out, template="Say {{txet}}")

    assert not model.requests
    assert not out.exists()


def test_the_command_prints_results_without_secrets_and_fails_if_a_row_did(project, monkeypatch):
    monkeypatch.setenv("MAIL_TOKEN", "t0p-s3cret-value")
    project.write("rows.jsonl", '"é t0p-s3cret-value"\nnot JSON\n')

    done = project.run("batch", "rows.jsonl", "--model", "passthrough")

    assert done.returncode == 1
    assert [json.loads(line).get("output") for line in done.stdout.splitlines()] == ["é [secret]", None]
    assert "s3cret" not in done.stdout
    assert "row 2: line 2: the line is not JSON" in done.stderr
    assert "1 row done, 1 failed" in done.stderr
