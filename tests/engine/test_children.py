import threading

import pytest

from cuecard import Runtime
from support.project import AGENTS, TOOLS
from support.scripted import call, calls, fail, say

TRIP = {
    "type": "object",
    "properties": {"days": {"type": "integer", "description": "Length."}, "city": {"type": "string"}},
    "required": ["days"],
}


async def run_boss(message="Go"):
    async with Runtime() as runtime:
        return await runtime.run("boss", message)


async def test_a_parent_calls_a_tool_card_that_calls_a_python_function(project, model):
    project.card("boss", "Boss.")
    project.card("adder", "Adder.", folder=TOOLS, description="Adds.", function_tools=["sums.py:add"])
    project.write(f"{TOOLS}/sums.py", "def add(a: int, b: int):\n    return a + b\n")
    model.will(call("agent__adder", message="2+3"), call("add", a=2, b=3), "It is 5", "Five")

    reply = await run_boss()

    assert reply.text == "Five"
    assert model.requests[0].tools["agent__adder"]["description"] == "Adds."
    assert [request.last for request in model.requests] == ["Go", "2+3", "5", "It is 5"]
    assert {agent: usage.input_tokens for agent, usage in reply.usage_by_agent.items()} == {"boss": 20, "adder": 20}


async def test_structured_arguments_reach_the_child_as_sorted_json(project, model):
    project.card("boss", agents=["trip"])
    project.card("trip", tool_input_schema=TRIP)
    model.will(call("trip", days=2, city="Köln"), "Planned", "Done")

    await run_boss()

    assert model.requests[0].tools["agent__trip"]["parameters"] == TRIP
    assert model.requests[1].last == '{"city": "Köln", "days": 2}'


@pytest.mark.parametrize(
    ("fields", "arguments", "complaint"),
    [
        ({"tool_input_schema": TRIP}, {"days": "two"}, "days: 'two' is not of type 'integer'"),
        ({"tool_input_schema": TRIP}, {}, "'days' is a required property"),
        ({}, {"question": "?"}, "`message` is required"),
    ],
)
async def test_arguments_that_break_the_schema_go_back_to_the_caller(project, model, fields, arguments, complaint):
    project.card("boss", agents=["trip"])
    project.card("trip", "Trip.", **fields)
    model.will(call("agent__trip", **arguments), "Sorry")

    await run_boss()

    assert complaint in model.requests[-1].last
    assert model.sent_to("Trip.") == []


async def test_two_calls_of_one_child_run_together_and_share_nothing(project, model):
    project.card("boss", "Boss.", agents=["kid"])
    project.card("kid", "Kid.")
    both = threading.Barrier(2, timeout=20)
    model.always(lambda request: (both.wait(), request.last.upper())[1], to="Kid.")
    model.will(calls(("agent__kid", {"message": "a"}), ("agent__kid", {"message": "b"})), "Done")

    async with Runtime() as runtime:
        events = [event async for event in runtime.session("boss").stream("Go")]

    assert sorted(request.texts for request in model.sent_to("Kid.")) == [["a"], ["b"]]
    assert model.requests[-1].results == ["A", "B"]
    steps = {event.step for event in events if event.type == "model_finished" and event.agent == "kid"}
    assert steps == {"boss/1/agent__kid:0/1", "boss/1/agent__kid:1/1"}


async def test_a_wide_fan_out_queues_answers_every_call_and_fits_the_context(project, model):
    project.card("boss", "Boss.", agents=["kid"], max_parallel=3)
    project.card("kid", "Kid.", model="passthrough")
    model.will(calls(*(("agent__kid", {"message": f"{n}:" + "x" * 5000}) for n in range(150))), "Done")
    running = most = 0

    async with Runtime() as runtime:
        async for event in runtime.session("boss").stream("Go"):
            if getattr(event, "agent", "") == "kid":
                running += {"model_started": 1, "model_finished": -1}.get(event.type, 0)
                most = max(most, running)

    results = model.requests[-1].results
    assert [result.partition(":")[0] for result in results] == [str(n) for n in range(150)]
    assert sum(map(len, results)) <= 400_000
    assert all("cut to the limit" in result for result in results)
    assert 1 <= most <= 3


async def test_max_parallel_holds_calls_back_until_one_ends(project, model):
    project.card("boss", "Boss.", agents=["kid"], max_parallel=2)
    project.card("kid", "Kid.")
    model.always("ok", to="Kid.")
    model.will(calls(*[("agent__kid", {"message": "x"})] * 6), "Done")
    running, seen = 0, []

    async with Runtime() as runtime:
        async for event in runtime.session("boss").stream("Go"):
            if event.agent == "kid":
                seen.append(running := running + {"model_started": 1, "model_finished": -1}.get(event.type, 0))

    assert max(seen) == 2
    assert model.requests[-1].results == ["ok"] * 6


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (fail(503, "overloaded"), "overloaded"),
        (say(""), "without an answer"),
        (say("Half", finish="length"), "cut off"),
    ],
)
async def test_a_failing_child_is_an_error_with_its_cause(project, model, reply, cause):
    project.config(llm_retries=0)
    project.card("boss", agents=["kid"])
    project.card("kid")
    model.will(call("agent__kid", message="x"), reply, "It failed")

    assert (await run_boss()).text == "It failed"
    assert model.requests[-1].last.startswith("Error: `kid`")
    assert cause in model.requests[-1].last


async def test_a_slow_child_times_out_and_the_parent_goes_on(project, model):
    project.card("boss", agents=["kid"], child_timeout_sec=0.2)
    project.card("kid", "Kid.")
    model.always(model.gate("late"), to="Kid.")
    model.will(call("agent__kid", message="x"), "Gave up")

    assert (await run_boss()).text == "Gave up"
    assert "`kid` timed out after 0.2s" in model.requests[-1].last


async def test_children_nest_down_to_the_depth_limit(project, model):
    project.card("boss", agents=["level1"])
    for level in range(1, 11):
        project.card(f"level{level}", agents=[f"level{level + 1}"] if level < 10 else [])
    model.always(lambda request: request.last if request.results else call(next(iter(request.tools)), message="x"))

    reply = await run_boss()

    assert reply.text == "Error: `level9` was not called: agents are at the depth limit of 8"


async def test_one_turn_has_one_allowance_of_agent_calls(project, model):
    project.card("boss", agents=["kid"])
    project.card("kid", model="passthrough")
    model.will(calls(*[("agent__kid", {"message": "x"})] * 2001), "Done")

    await run_boss()

    assert model.requests[-1].results[-2:] == [
        "x",
        "Error: `kid` was not called: the turn is at its limit of 2,000 agent calls",
    ]


@pytest.mark.parametrize(
    ("source", "target", "second_call"),
    [
        ("none", "none", ["two"]),
        ("messages", "child", ["Example", "Answer", "two"]),
        ("child", "none", ["Example", "Answer", "two"]),
        ("child", "child", ["Example", "Answer", "one", "kid", "two"]),
        ("orchestrator", "none", ["First", None, "kid", "boss", "Second", "two"]),
        ("orchestrator", "orchestrator", ["First", None, "kid", "boss", "one", "kid", "Second", "two"]),
    ],
)
async def test_what_a_child_remembers(project, model, source, target, second_call):
    project.card("boss", agents=["kid"], history_source=source, history_merge_target=target)
    project.card("kid", "Kid.", messages="seed.txt")
    project.write(f"{AGENTS}/seed.txt", "---USER\nExample\n---ASSISTANT\nAnswer\n")
    model.always("kid", to="Kid.")
    model.will(call("agent__kid", message="one"), "boss", call("agent__kid", message="two"), "boss")

    async with Runtime() as runtime:
        session = runtime.session("boss")
        await session.send("First")
        await session.send("Second")

    assert model.sent_to("Kid.")[1].texts == second_call


@pytest.mark.parametrize(
    ("mode", "asked", "result"),
    [("passthrough", {}, "raw"), ("selectable", {"response_mode": "passthrough"}, "raw"), ("selectable", {}, "told")],
)
async def test_tool_results_can_be_the_answer(project, model, mode, asked, result):
    project.card("boss", "Boss.", agents=["kid"])
    project.card("kid", "Kid.", function_tools=["t.py:get"], request_params={"tool_result_mode": mode})
    project.write(f"{AGENTS}/t.py", "def get():\n    return 'raw'\n")
    model.always(lambda request: "told" if request.results else call("get"), to="Kid.")
    model.will(call("agent__kid", message="x", **asked), "Done")

    await run_boss()

    assert model.sent_to("Kid.")[0].last == "x"
    assert model.requests[-1].last == result
    assert ("response_mode" in model.requests[0].tools["agent__kid"]["parameters"]["properties"]) == (
        mode == "selectable"
    )
