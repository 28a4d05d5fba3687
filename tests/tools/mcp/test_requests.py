"""What a server asks of the client during a call."""

import asyncio
import json

import pytest

from cuecard import Runtime
from cuecard.errors import PersonNeededError
from support.mcp_servers import order, tiny, use
from support.project import until
from support.scripted import fail, say

FORM = {"type": "object", "properties": {"age": {"type": "integer"}}, "required": ["age"]}
ELICIT = {"do": "ask", "method": "elicitation/create", "params": {"message": "Age?", "requestedSchema": FORM}}
MESSAGES = [{"role": "user", "content": {"type": "text", "text": "Echo"}}]
SAMPLE = {"do": "ask", "method": "sampling/createMessage", "params": {"messages": MESSAGES, "maxTokens": 9}}


def answering(text):
    async def ask(question):
        return text

    return ask


async def told(runtime, **arguments):
    """What the server got back."""
    return json.loads(await use(runtime, "tiny__echo", **arguments))


@pytest.mark.parametrize(
    ("settings", "config", "capabilities"),
    [
        ({}, {}, {"sampling", "elicitation"}),
        ({"roots": ".", "sampling": False, "elicitation": {"mode": "none"}}, {}, {"roots"}),
        ({}, {"auto_sampling": False}, {"elicitation"}),
        ({"sampling": {"model": "passthrough"}}, {"auto_sampling": False}, {"sampling", "elicitation"}),
    ],
)
async def test_a_server_is_told_only_of_what_it_may_ask_for(project, settings, config, capabilities):
    project.config(**config)
    project.card("a", mcp_connect=[tiny(**settings)])

    async with Runtime() as runtime:
        assert set((await told(runtime, do="facts"))["capabilities"]) == capabilities


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        ('{"age": 3}', {"action": "accept", "content": {"age": 3}}),
        ("", {"action": "decline"}),
        (
            '{"age": "old"}',
            {"code": -32603, "message": "the answer does not fit the form: 'old' is not of type 'integer'"},
        ),
    ],
)
async def test_an_answer_is_passed_on_if_it_fits_the_form(project, answer, expected):
    project.card("a", mcp_connect=[tiny()])

    async with Runtime(ask=answering(answer)) as runtime:
        assert await told(runtime, **ELICIT) == expected


async def test_an_address_to_visit_is_shown_and_not_opened(project, http):
    project.card("a", mcp_connect=[tiny()])
    params = {"mode": "url", "message": "Pay here.", "url": http.url, "elicitationId": "1"}

    async def ask(question):
        return "done" if question.detail == http.url else "no"

    async with Runtime(ask=ask) as runtime:
        assert await told(runtime, **ELICIT | {"params": params}) == {"action": "accept"}


async def test_a_question_with_no_one_to_answer_it_stops_the_run_unless_it_is_to_be_cancelled(project):
    project.card("a", mcp_connect=[tiny()])
    project.card("b", mcp_connect=[tiny("calm", elicitation={"mode": "auto-cancel"})])

    async with Runtime() as runtime:
        with pytest.raises(PersonNeededError, match=r"Age\? \(from the MCP server `tiny`\)"):
            await runtime.run("a", order("tiny__echo", **ELICIT))
        assert (await runtime.run("b", order("calm__echo", **ELICIT))).text == '{"action": "cancel"}'


async def test_the_time_that_a_person_takes_does_not_count_against_the_server(project):
    project.card("a", mcp_connect=[tiny(read_timeout_seconds=2)])

    async def ask(question):
        assert "did not answer" in await use(runtime, "tiny__echo", do="wait")
        return ""

    async with Runtime(ask=ask) as runtime:
        assert await told(runtime, **ELICIT) == {"action": "decline"}


async def test_cancelling_the_turn_withdraws_the_question(project):
    project.card("a", mcp_connect=[tiny()])
    open_questions = []

    async def ask(question):
        open_questions.append(question)
        try:
            await asyncio.Event().wait()
        finally:
            open_questions.clear()

    async with Runtime(ask=ask) as runtime:
        session = runtime.session()
        turn = asyncio.create_task(session.send(order("tiny__echo", **ELICIT)))
        await until(lambda: open_questions)
        await session.cancel()

        assert (open_questions, (await asyncio.wait([turn]))[1]) == ([], set())
        assert await use(runtime, "tiny__echo", text="on") == "on"


async def test_sampling_uses_the_agents_model_and_has_a_limit(project):
    project.card("a", mcp_connect=[tiny()])

    async with Runtime() as runtime:
        assert (await told(runtime, **SAMPLE))["content"]["text"] == "Echo"
        assert "100 requests at most" in (await told(runtime, **SAMPLE, times=101))["message"]


async def test_a_request_that_may_belong_to_another_conversation_reaches_neither(project):
    project.card("a", mcp_connect=[tiny()])

    async with Runtime(ask=answering('{"age": 3}')) as runtime:
        other = asyncio.create_task(use(runtime, "tiny__echo", do="wait"))
        result = await told(runtime, **ELICIT, after="waiting")
        project.write("go", "")
        await other

    assert "several conversations" in result["message"]


async def test_a_reply_that_reaches_the_servers_own_limit_is_passed_on_as_that(project, model):
    project.card("a", mcp_connect=[tiny(sampling={"model": model.name})])
    model.will(say("Once upon", finish="length"))

    async with Runtime() as runtime:
        reply = await told(runtime, **SAMPLE)

    assert (reply["content"]["text"], reply["stopReason"]) == ("Once upon", "maxTokens")


async def test_a_model_that_fails_ends_the_call_with_its_cause(project, model):
    project.card("a", mcp_connect=[tiny(sampling={"model": model.name})])
    model.will(fail(400, "account 42 is closed"))

    async with Runtime() as runtime:
        result = await use(runtime, "tiny__echo", **SAMPLE)

    assert "account 42 is closed" in result
    assert "-32603" not in result
