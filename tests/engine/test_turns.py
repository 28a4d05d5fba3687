import asyncio

import pytest

from cuecard import AgentCard, CuecardError, RunError, Runtime
from cuecard.journal.history import read_history
from support.project import until
from support.scripted import call, calls, fail, say


def runtime_with(*tools, ask=None, **fields):
    return Runtime([AgentCard(name="a", instruction="Help.", function_tools=tools, **fields)], ask=ask)


async def test_a_turn_streams_its_events_in_order(project, model):
    model.will(call("ping"), say("Hel", "lo"))

    def ping():
        return "pong"

    async with runtime_with(ping) as runtime:
        events = [event async for event in runtime.session().stream("Hi")]

    assert [(event.type, getattr(event, "step", None)) for event in events] == [
        ("turn_started", None),
        ("model_started", "a/1"),
        ("model_finished", "a/1"),
        ("tool_started", "a/1/ping:0"),
        ("tool_finished", "a/1/ping:0"),
        ("model_started", "a/2"),
        ("text_streamed", "a/2"),
        ("text_streamed", "a/2"),
        ("model_finished", "a/2"),
        ("turn_finished", None),
    ]
    assert (events[-1].text, events[-1].usage.output_tokens) == ("Hello", 10)


@pytest.mark.parametrize(("use_history", "second"), [(True, ["One", "ok", "Two"]), (False, ["Two"])])
async def test_use_history(project, model, use_history, second):
    model.always("ok")
    async with runtime_with(use_history=use_history) as runtime:
        session = runtime.session()
        await asyncio.gather(session.send("One"), session.send("Two"))
    assert model.requests[1].texts == second


async def test_cancelling_gives_every_call_a_result_and_the_next_turn_works(project, model):
    started = asyncio.Event()

    async def slow():
        started.set()
        await asyncio.Event().wait()

    async def quick():
        return "done"

    model.will(calls(("quick", {}), ("slow", {})), "Recovered")
    async with runtime_with(slow, quick) as runtime:
        session = runtime.session()
        turn = asyncio.create_task(session.send("Go"))
        await started.wait()
        await session.cancel()
        assert turn.cancelled() or await asyncio.wait([turn])
        assert (await session.send("Next")).text == "Recovered"

    assert model.requests[1].results == [
        "done",
        "Error: The call was interrupted. Whether it took effect is not known.",
    ]


async def test_a_result_is_kept_when_the_next_request_fails(project, model):
    runs = []
    model.will(call("pay"), fail(400, "bad request"), "Paid once")

    def pay():
        runs.append(1)
        return "receipt"

    async with runtime_with(pay) as runtime:
        session = runtime.session()
        with pytest.raises(RunError, match="bad request"):
            await session.send("Pay")
        await session.send("Go on")

    assert (runs, model.requests[2].texts) == ([1], ["Pay", None, "receipt", "Go on"])


async def test_a_message_that_the_model_refused_does_not_fail_the_next_turn(project, model):
    model.will(fail(400), "ok")
    async with runtime_with() as runtime:
        session = runtime.session()
        with pytest.raises(RunError):
            await session.send("Poison")
        await session.send("Fine")
    assert model.requests[1].texts == ["Fine"]


async def test_a_turn_can_be_taken_back(project, model):
    model.always("ok")
    async with runtime_with() as runtime:
        session = runtime.session()
        for text in ("One", "Oops"):
            await session.send(text)
        session.take_back()
        await session.send("Two")
        assert tuple(read_history(runtime.journal, session.id)["a"]) == session.history
    assert model.requests[2].texts == ["One", "ok", "Two"]


async def test_max_iterations_is_a_failure_and_not_an_answer(project, model):
    model.always(lambda request: call("nothing"))
    async with runtime_with(request_params={"max_iterations": 3}) as runtime:
        with pytest.raises(RunError, match="`max_iterations` of 3"):
            await runtime.run("a", "Go")
    assert len(model.requests[-1].results) == 3


async def test_bad_calls_go_back_to_the_model(project, model):
    def search(text: str): ...

    model.will(calls(("serach", {}), ("search", '{"text": '), ("search", "[1]")), "Sorry")
    async with runtime_with(search) as runtime:
        await runtime.run("a", "Go")

    unknown, cut, listed = model.requests[1].results
    assert "did you mean `search`?" in unknown
    assert "not valid JSON" in cut
    assert "must be a JSON object" in listed


async def test_calls_run_one_by_one_when_the_card_says_so(project, model):
    order = []

    async def work(name: str):
        order.append(f"start {name}")
        await asyncio.sleep(0)
        order.append(f"end {name}")

    model.will(calls(("work", {"name": "a"}), ("work", {"name": "b"})), "Done")
    async with runtime_with(work, request_params={"parallel_tool_calls": False}) as runtime:
        await runtime.run("a", "Go")
    assert order == ["start a", "end a", "start b", "end b"]


async def test_a_message_sent_during_a_turn_is_read_after_its_tool_calls(project, model):
    gate = model.gate(call("nothing"))
    model.will(gate, "Adjusted")
    async with runtime_with() as runtime:
        session = runtime.session()
        turn = asyncio.create_task(session.send("Go"))
        await until(gate.reached.is_set)
        session.steer("In French")
        gate.opened.set()
        await turn
    assert [each["role"] for each in model.requests[1].messages] == ["user", "assistant", "tool", "user"]
    assert [each.text for each in session.history[-2:]] == ["In French", "Adjusted"]


async def test_a_card_can_ask_the_person_and_stops_if_there_is_none(project, model):
    async def ask(question):
        return f"Answer to {question.text}"

    model.will(call("__human_input", question="Colour?"), "Thanks", call("__human_input", question="Size?"))
    async with runtime_with(human_input=True, ask=ask) as runtime:
        await runtime.run("a", "Go")
        runtime.ask = None
        with pytest.raises(CuecardError, match="Size") as stop:
            await runtime.run("a", "Go")
    assert (model.requests[1].last, stop.value.exit_status) == ("Answer to Colour?", 3)


async def test_attachments_reach_the_model(project, model):
    project.write("notes.txt", "Remember")
    project.write("photo.png", b"\x89PNG")
    model.will("ok")
    async with runtime_with() as runtime:
        await runtime.run("a", "Look", attachments=["notes.txt", "photo.png"])
    text, image = model.requests[0].last
    assert text["text"] == 'Look\n\n<file name="notes.txt">\nRemember\n</file>'
    assert image["image_url"]["url"] == "data:image/png;base64,iVBORw=="
