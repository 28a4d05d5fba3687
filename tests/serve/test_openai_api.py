import asyncio
import base64

import openai
import pytest
from pydantic import BaseModel

from support.project import AGENTS, until
from support.scripted import Raw, call, chunk, fail, say
from support.serving import PAY, TOKEN, served, write_worker

HELLO = [{"role": "user", "content": "Hello"}]


def sdk(server):
    return openai.AsyncOpenAI(base_url=f"{server.url}/v1", api_key=TOKEN, http_client=server.http)


async def pieces(server, agent, into=None):
    into = [] if into is None else into
    async for each in await sdk(server).chat.completions.create(model=agent, messages=HELLO, stream=True):
        into += filter(None, [each.choices[0].delta.content])
    return into


def cut_after(text):
    return Raw([chunk({"content": text})])


async def test_a_card_is_a_model_that_reads_the_clients_whole_conversation(project, model):
    project.card("tutor", "Teach.")
    project.card("hidden", tool_only=True)
    model.will("Four.")
    said = [("system", "Be brief."), ("user", "1+1?"), ("assistant", "Two."), ("user", "2+2?")]

    async with served() as server:
        names = [each.id async for each in sdk(server).models.list()]
        messages = [{"role": role, "content": text} for role, text in said]
        reply = await sdk(server).chat.completions.create(model="tutor", messages=messages, temperature=0)
        with pytest.raises(openai.NotFoundError, match="did you mean `tutor`"):
            await sdk(server).chat.completions.create(model="tuter", messages=HELLO)
        with pytest.raises(openai.NotFoundError):
            await sdk(server).models.retrieve("hidden")

    assert names == ["tutor"]
    assert (reply.choices[0].message.content, reply.usage.total_tokens) == ("Four.", 15)
    assert (model.requests[0].instructions, model.requests[0].texts) == ("Teach.", [text for _, text in said])


async def test_text_reaches_the_client_while_the_model_is_still_writing(project, model):
    project.card("a")
    gate, got = model.gate(None), []

    def slowly():
        yield chunk({"content": "First, "})
        gate(None)
        yield from say("second.").events

    model.will(Raw(slowly()))

    async with served() as server:
        reading = asyncio.create_task(pieces(server, "a", got))
        await until(lambda: got)
        gate.opened.set()

        assert await reading == ["First, ", "second."]


async def test_only_the_answer_is_streamed_and_not_remarks_children_members_or_drafts(project, model):
    project.card("boss", "Lead.", agents=["kid"])
    project.card("kid", "Assist.")
    project.card("line", type="chain", sequence=["kid", "kid"])
    project.card("typed", "Count.", output_schema={"type": "object"})
    project.write(f"{AGENTS}/hook.py", "def hide(ctx):\n    ctx.message.content[0].text = 'Hidden.'\n")
    project.card("hooked", "Assist.", tool_hooks={"after_llm_call": "hook.py:hide"})
    model.always("From the kid.", to="Assist.")
    model.will(Raw([chunk({"content": "Let me ask."}), *call("agent__kid", message="Hi").events]), "Done.")
    model.will("Not JSON.", '```json\n{"n": 1}\n```')

    async with served() as server:
        answers = ["".join(await pieces(server, agent)) for agent in ("boss", "line", "typed", "hooked")]

    assert answers == ["Done.", "From the kid.", '{"n": 1}', "Hidden."]


async def test_a_retry_that_repeats_the_text_goes_on_without_doubling_it(project, model):
    project.card("a")
    model.will(cut_after("One two"), say("One", " two three"))

    async with served() as server:
        assert "".join(await pieces(server, "a")) == "One two three"


async def test_a_retry_that_says_something_else_ends_the_stream_with_an_error(project, model):
    project.card("a")
    model.will(cut_after("Yes"), "No, never")
    got = []

    async with served() as server:
        with pytest.raises(openai.APIError, match="the text so far is void"):
            await pieces(server, "a", got)

    assert got == ["Yes"]


async def test_a_failed_run_is_an_error_that_the_sdk_does_not_repeat(project, model):
    project.card("a")
    model.always(fail(400, "no such luck"))

    async with served() as server:
        with pytest.raises(openai.InternalServerError, match="no such luck"):
            await sdk(server).chat.completions.create(model="a", messages=HELLO)
        with pytest.raises(openai.APIError, match="no such luck"):
            await pieces(server, "a")

    assert len(model.requests) == 2


async def test_images_and_a_response_format_reach_the_model(project, model):
    class Animal(BaseModel):
        kind: str

    project.card("a")
    model.will('{"kind": "cat"}')
    image = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{base64.b64encode(b'png').decode()}"}}

    async with served() as server:
        messages = [{"role": "user", "content": [{"type": "text", "text": "What is it?"}, image]}]
        reply = await sdk(server).chat.completions.parse(model="a", messages=messages, response_format=Animal)

    assert reply.choices[0].message.parsed == Animal(kind="cat")
    assert model.requests[0].last[-1]["image_url"]["url"] == image["image_url"]["url"]


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        ({"n": 2}, "body.n"),
        ({"tool_choice": "required"}, "body.tool_choice"),
        ({"messages": [{"role": "user", "content": " "}]}, "empty"),
        ({"messages": [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "a.png"}}]}]}, "data:"),
        ({"response_format": {"type": "json_schema", "json_schema": {"schema": {"$ref": "a.json"}}}}, "not a part"),
    ],
)
async def test_what_cannot_be_honoured_is_refused_with_its_cause(project, more, cause):
    project.card("a", model="passthrough")

    async with served() as server:
        response = await server.post("/v1/chat/completions", **{"model": "a", "messages": HELLO} | more)

    assert response.is_client_error
    assert cause in response.json()["error"]["message"]


async def test_an_approval_waits_and_can_be_given_through_the_native_api(project):
    write_worker(project)

    async with served() as server:
        with pytest.raises(openai.ConflictError) as waiting:
            await sdk(server).chat.completions.create(model="worker", messages=[{"role": "user", "content": PAY}])
        done = await server.post(
            "/api/sessions/{session}/approvals/{approval}".format(**waiting.value.body), answer="once"
        )

    assert done.json()["text"] == "paid 5"
