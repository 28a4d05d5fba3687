import asyncio
import uuid

import pytest
from a2a import types as a2a
from a2a.client import ClientConfig, create_client
from a2a.helpers import get_artifact_text, get_message_text, new_text_message
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_rest_routes
from a2a.server.tasks import InMemoryTaskStore
from a2a.utils.errors import UnsupportedOperationError
from starlette.applications import Starlette

from cuecard import RunError, Runtime
from cuecard.errors import PersonNeededError
from support.mcp_servers import serving
from support.project import until
from support.scripted import Raw, chunk, say
from support.serving import BEARER, PAY, WAIT, served, write_worker

State = a2a.TaskState


async def client_of(server, path, **config):
    return await create_client(f"{server.url}{path}", ClientConfig(httpx_client=server.http, **config))


async def send(client, text, **ids):
    """The task as it stands once the server has said all that it will."""
    request = a2a.SendMessageRequest(message=new_text_message(text, role=a2a.Role.ROLE_USER, **ids))
    first, *_ = [each async for each in client.send_message(request)]
    return await client.get_task(a2a.GetTaskRequest(id=ids.get("task_id") or first.task.id))


def answer_of(task):
    return get_artifact_text(task.artifacts[0], "")


def caller_of(project, url, **fields):
    return Runtime([project.card("far", "", folder="near", type="a2a", url=url, **fields)], env=project.root / "own")


@pytest.mark.parametrize("streaming", [True, False])
async def test_a_context_is_a_conversation_and_no_one_can_list_or_guess_it(project, model, streaming):
    project.card("a")
    model.always(say("o", "k"))

    async with served() as server:
        client = await client_of(server, "", streaming=streaming)
        first = await send(client, "one")
        await send(client, "other", context_id=str(uuid.uuid4()))
        await send(client, "two", context_id=first.context_id)
        weak = await send(client, "three", context_id="1")
        with pytest.raises(UnsupportedOperationError):
            await client.list_tasks(a2a.ListTasksRequest())

    assert (first.status.state, answer_of(first)) == (State.TASK_STATE_COMPLETED, "ok")
    assert [request.texts for request in model.requests] == [["one"], ["other"], ["one", "ok", "two"]]
    assert weak.status.state == State.TASK_STATE_REJECTED


async def test_a_retry_replaces_what_was_streamed(project, model):
    project.card("a")
    model.will(Raw([chunk({"content": "Yes"})]), "No")

    async with served() as server:
        assert answer_of(await send(await client_of(server, "/a2a/a"), "Well?")) == "No"


async def test_an_approval_is_input_that_the_task_requires(project):
    write_worker(project)

    async with served() as server:
        client = await client_of(server, "/a2a/worker")
        asked = await send(client, PAY)
        unclear = await send(client, "maybe", task_id=asked.id, context_id=asked.context_id)
        done = await send(client, "once", task_id=asked.id, context_id=asked.context_id)

    assert asked.status.state == unclear.status.state == State.TASK_STATE_INPUT_REQUIRED
    assert get_message_text(asked.status.message).startswith("Allow `pay`?")
    assert answer_of(done) == "paid 5"


@pytest.mark.parametrize("how", [{}, {"streaming": False}, {"polling": True}])
async def test_a_card_keeps_one_conversation_with_a_remote_agent(project, model, how):
    project.card("a")
    model.always(say("o", "k"))

    async with served() as server, caller_of(project, f"{server.url}/a2a/a", headers=BEARER, **how) as near:
        session = near.session()
        await session.send("one")
        reply = await session.send("two")
        steps = [each.data.get("tool") for each in near.journal.records(session.id).values()]

    assert (reply.text, near.diagnostics) == ("ok", [])
    assert model.requests[-1].texts == ["one", "ok", "two"]
    assert steps.count("a2a") == 2


async def test_a_remote_agents_question_waits_for_the_person_and_nothing_is_sent_twice(project):
    write_worker(project)

    async with served() as server, caller_of(project, server.url, headers=BEARER) as near:
        with pytest.raises(PersonNeededError):
            await near.run("far", PAY)
        reply = await near.answer(near.approvals()[0].id, "once")

        assert (reply.text, server.service.runtime.approvals()) == ("paid 5", [])
    assert (project.root / "paid").read_text() == "5;"


async def test_cancelling_a_turn_cancels_the_remote_task(project):
    write_worker(project)

    async with served() as server, caller_of(project, server.url, headers=BEARER, polling=True) as near:
        session = near.session()
        turn = asyncio.create_task(session.send(WAIT))
        await until((project.root / "waiting").exists)
        await server.http.get("/health")
        await session.cancel()

        await until((project.root / "cancelled").exists)
        assert turn.cancelled()


async def test_a_refusal_and_a_failed_task_are_errors_that_name_the_card(project):
    write_worker(project)

    async with served() as server:
        for fields, cause in (({}, "HTTP 401"), ({"headers": BEARER}, "its task ended as failed: .*not JSON")):
            async with caller_of(project, server.url, **fields) as near:
                with pytest.raises(RunError, match=f"the remote agent `far` failed: .*{cause}"):
                    await near.run("far", "***CALL_TOOL pay {")


class Shouter(AgentExecutor):
    async def execute(self, context, event_queue):
        await event_queue.enqueue_event(new_text_message(context.get_user_input().upper()))

    async def cancel(self, context, event_queue):
        raise UnsupportedOperationError


def sdk_agent(url):
    interface = a2a.AgentInterface(url=url, protocol_binding="HTTP+JSON", protocol_version="1.0")
    card = a2a.AgentCard(name="shouter", supported_interfaces=[interface])
    handler = DefaultRequestHandler(Shouter(), InMemoryTaskStore(), card)
    return Starlette(routes=[*create_agent_card_routes(card), *create_rest_routes(handler)])


async def test_an_agent_of_the_sdk_is_reached_over_rest_and_headers_follow_no_agent_card_elsewhere(project):
    def root(url):
        return url.removesuffix("/mcp")

    with serving(lambda url: sdk_agent(root(url))) as real, serving(lambda _: sdk_agent(root(real))) as signpost:
        async with caller_of(project, root(signpost)) as near:
            assert (await near.run("far", "hello")).text == "HELLO"
        async with caller_of(project, root(signpost), headers=BEARER) as near:
            with pytest.raises(RunError, match="`headers` are sent only to `url`"):
                await near.run("far", "hello")


async def test_a_client_of_version_0_3_is_served_too(project):
    project.card("a", model="passthrough")
    message = {"kind": "message", "messageId": "1", "role": "user", "parts": [{"kind": "text", "text": "Hi"}]}

    async with served() as server:
        url = (await server.http.get("/.well-known/agent-card.json")).json()["url"]
        task = (await server.post(url, jsonrpc="2.0", id=1, method="message/send", params={"message": message})).json()

    assert task["result"]["status"]["state"] == "completed"
    assert task["result"]["artifacts"][0]["parts"][0]["text"] == "Hi"
