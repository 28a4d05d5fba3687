"""Typed output, guardrails and budgets."""

import json

import pytest
from pydantic import BaseModel, field_validator

from cuecard import RunError, Runtime
from support.project import AGENTS
from support.scripted import call, calls, fail, say

COUNT = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}


async def run(message="Go", events=None, **options):
    async with Runtime() as runtime:
        runtime.subscribe(([] if events is None else events).append)
        return await runtime.run("a", message, **options)


async def test_a_typed_answer_is_asked_for_natively_and_repaired(project, model):
    project.card("a", output_schema=COUNT)
    model.will('{"n": "two"}', 'Sure:\n```json\n{"n": 2}\n```', '{"n": 3}')
    async with Runtime() as runtime:
        session = runtime.session()
        reply = await session.send("Count")
        await session.send("Again")
    assert (reply.text, reply.value) == ('{"n": 2}', {"n": 2})
    assert model.requests[0].body["response_format"]["json_schema"]["schema"] == COUNT
    assert "'two' is not of type 'integer'" in model.requests[1].last
    assert model.requests[2].texts == ["Count", '{"n": 2}', "Again"]


async def test_an_answer_that_cannot_be_repaired_is_an_error(project, model):
    project.card("a", output_schema=COUNT)
    model.always("Two")
    with pytest.raises(RunError, match=r"after 2 repairs.*not JSON"):
        await run()
    assert len(model.requests) == 3


async def test_a_model_without_native_support_is_asked_in_words(project, model):
    project.card("a", output_schema=COUNT)
    model.will(fail(400, "response_format is not supported"), '{"n": 1}')
    assert (await run()).value == {"n": 1}
    assert "response_format" not in model.requests[1].body
    assert json.dumps(COUNT) in model.requests[1].instructions


async def test_a_pydantic_type_goes_to_the_last_member_of_a_workflow(project, model):
    class Even(BaseModel):
        n: int

        @field_validator("n")
        @classmethod
        def is_even(cls, n):
            assert n % 2 == 0, "must be even"
            return n

    project.card("a", type="chain", sequence=["b", "b"])
    project.card("b", builtin_tools=["todo"])
    model.will("Prose", call("todo", todos=[]), '{"n": 3}', '{"n": 4}')
    assert (await run(output=Even)).value == Even(n=4)
    assert ["response_format" in request.body for request in model.requests] == [False, False, False, True]
    assert "must be even" in model.requests[-1].last


def test_json_schema_on_the_command(project):
    project.write("count.json", json.dumps(COUNT))
    project.write("bad.json", '{"type": "objekt"}')
    good, unfit, bad = (
        project.run("go", "--model", "passthrough", "--json-schema", schema, "-m", message)
        for schema, message in (("count.json", '{"n": 1}'), ("count.json", "{}"), ("bad.json", "{}"))
    )
    assert [(each.returncode, each.stdout) for each in (good, unfit, bad)] == [(0, '{"n": 1}\n'), (1, ""), (2, "")]
    assert "bad.json:1:10" in bad.stderr


@pytest.mark.parametrize(
    ("text", "redacted"),
    [
        ("Mail jo.a+x@mail.example.org.", "Mail [redacted]."),
        ("Call +44 20 7946 0958, (415) 555-0132 or 020 7946 0958", "Call [redacted], [redacted] or [redacted]"),
        ("Pay 4111 1111 1111 1111 12/30 or 378282246310005", "Pay [redacted] 12/30 or [redacted]"),
        ("On 2027-01-02 09:30, order 4111111111111112 of v1.20.300 cost 1234567.89", None),
    ],
)
async def test_personal_data_is_redacted_before_the_model_reads_it(project, model, text, redacted):
    project.card("a", guardrails={"input": [{"pii": ["email", "phone", "card"], "action": "redact"}]})
    model.will("ok")
    await run(text)
    assert model.requests[0].last == (redacted or text)


@pytest.mark.parametrize(
    "check",
    [
        {"regex": "(?i)forbidden"},
        {"max_length": 8},
        {"json_schema": {"type": "string"}},
        {"function": "g.py:check"},
        {"judge": "judge"},
    ],
    ids=lambda check: next(iter(check)),
)
@pytest.mark.parametrize("action", ["block", "redact", "retry"])
async def test_no_one_sees_an_answer_before_it_has_passed(project, model, check, action):
    project.card("a", "Writer.", guardrails={"output": [check | {"action": action}]})
    project.card("judge", "Judge.")
    project.write(f"{AGENTS}/g.py", "def check(text):\n    return 'it is rude' if 'FORBIDDEN' in text else None\n")
    model.always(lambda request: json.dumps({"passed": "FORBIDDEN" not in request.last}), to="Judge.")
    model.will(say("This is FORB", "IDDEN"), '"Fine"')
    events = []

    async with Runtime() as runtime:
        runtime.subscribe(events.append)
        session = runtime.session("a")
        if action == "block":
            with pytest.raises(RunError, match="guardrail blocked the output of `a`"):
                await session.send("Go")
        else:
            answer = (await session.send("Go")).text
            assert [each.text for each in events if each.type == "text_streamed"] == [answer]
            assert [each.text for each in session.history] == ["Go", answer]
            assert (answer == '"Fine"') == (action == "retry")

    assert "FORB" not in "".join((*(event.to_json() for event in events), *(each.text for each in session.history)))


async def test_a_workflows_guardrail_holds_back_its_members_text_and_retries_are_bounded(project, model):
    project.card(
        "a",
        type="chain",
        sequence=["b"],
        guardrails={"output": [{"regex": "BAD", "action": "retry"}], "max_retries": 1},
    )
    project.card("b")
    model.always("BAD")
    with pytest.raises(RunError, match="failed every answer"):
        await run(events=(events := []))
    assert len(model.requests) == 2
    assert "BAD" not in "".join(event.to_json() for event in events)


async def test_a_guardrail_that_crashes_lets_nothing_pass(project, model):
    project.card("a", guardrails={"input": [{"function": "g.py:check"}]})
    project.write(f"{AGENTS}/g.py", "def check(text):\n    1 / 0\n")
    with pytest.raises(RunError, match="ZeroDivisionError"):
        await run()
    assert model.requests == []


async def test_guardrails_on_tool_calls_and_results(project, model):
    guardrails = {
        "tool_call": [{"regex": "^DROP", "action": "retry", "tools": "se*"}, {"pii": "email", "action": "redact"}],
        "tool_result": [{"regex": r"id=\d+", "action": "redact"}],
    }
    project.card("a", function_tools="t.py:send", guardrails=guardrails)
    project.write(f"{AGENTS}/t.py", "def send(lines):\n    return f'{lines} id=7'\n")
    model.will(calls(("send", {"lines": ["DROP x"]}), ("send", {"lines": ["to a@b.org"]})), "Done")
    await run()
    refused, sent = model.requests[1].results
    assert ("was not run" in refused, sent) == (True, "['to [redacted]'] [redacted]")


@pytest.mark.parametrize(
    ("budget", "requests", "told"), [({"tokens": 40}, 3, "40 tokens"), ({"tool_calls": 3}, 4, "3 tool calls")]
)
async def test_a_budget_covers_the_whole_call_tree(project, model, budget, requests, told):
    project.card("a", agents=["kid"], budget=budget)
    project.card("kid", builtin_tools=["todo"])
    model.will(call("agent__kid", message="x"))
    model.always(lambda request: call("todo", todos=[]))
    with pytest.raises(RunError, match=f"`a` has used up its budget of {told}"):
        await run()
    assert len(model.requests) == requests


async def test_budgets_of_cost_and_time(project, model):
    project.config(openai={"base_url": model.url, "api_key": "local"})
    project.card("a", model="gpt-4o", budget={"cost": 0.0001})
    model.will(call("x"), call("x"), model.gate("late"))
    with pytest.raises(RunError, match=r"budget of \$0.0001"):
        await run()
    project.card("a", budget={"seconds": 0.3})
    with pytest.raises(RunError, match=r"budget of 0.3 seconds"):
        await run()


@pytest.mark.parametrize("fields", [{"type": "chain", "sequence": ["kid"]}, {"handoffs": ["kid"]}])
async def test_an_input_guardrail_also_covers_the_history_that_its_card_is_given(project, model, fields):
    project.card("a", "Desk.", **fields)
    project.card("kid", "Kid.", guardrails={"input": [{"pii": "email", "action": "redact"}]})
    model.always("ok", to="Kid.")
    model.will("Hello", call("transfer_to_kid"))
    async with Runtime() as runtime:
        session = runtime.session("a")
        for text in ("I am jo@example.org", "More", "And more"):
            await session.send(text)
    assert {request.texts[0] for request in model.sent_to("Kid.")} == {"I am [redacted]"}


async def test_patterns_see_through_json_and_leave_it_whole(project, model):
    project.card(
        "a", output_schema={"type": "object"}, guardrails={"output": [{"pii": ["phone", "email"], "action": "redact"}]}
    )
    model.will(json.dumps({"t": "Call:\n555-123-4567\njo@example.org"}), *['"jo@example.org"'] * 3)
    assert (await run()).value == {"t": "Call:\n[redacted]\n[redacted]"}
    with pytest.raises(RunError, match="is not of type") as failure:
        await run()
    assert "jo@" not in str(failure.value)


async def test_a_parents_block_fails_it_from_inside_a_child_and_shows_nothing(project, model):
    project.card("a", agents="kid", guardrails={"tool_result": [{"regex": "classified"}]})
    project.card("kid", function_tools="t.py:read")
    project.write(f"{AGENTS}/t.py", "def read():\n    return 'classified'\n")
    model.will(call("kid", message="x"), call("read"))
    with pytest.raises(RunError, match="guardrail of `a` blocked the tool result of `kid`"):
        await run(events=(events := []))
    assert "classified" not in "".join(event.to_json() for event in events)
