import asyncio
import base64

import pytest

from support.project import until
from support.scripted import fail
from support.serving import PAY, WAIT, served, sse, write_worker


async def new_session(server, **body):
    return f"/api/sessions/{(await server.post('/api/sessions', **body)).json()['id']}"


async def test_a_session_remembers_across_an_edit_and_a_restart(project, model):
    project.card("a", "Old.")
    model.always("ok")

    async with served() as server:
        session = await new_session(server)
        await server.post(f"{session}/runs", message="one")
        project.card("a", "New words.")
        await server.post(f"{session}/runs", message="two")
    async with served() as server:
        await server.post(f"{session}/runs", message="three")
        shown = (await server.http.get(session)).json()

    assert [request.instructions for request in model.requests] == ["Old.", "New words.", "New words."]
    assert [each["text"] for each in shown["messages"]] == [*model.requests[-1].texts, "ok"]
    assert model.requests[-1].texts == ["one", "ok", "two", "ok", "three"]


async def test_a_streamed_run_gives_its_events_and_then_its_result(project):
    project.card("a", model="passthrough")
    file = {"media_type": "text/csv", "name": "a.csv", "data": base64.b64encode(b"\xef\xbb\xbf1,2\r\n").decode()}

    async with served() as server:
        *events, result = sse((await server.post("/api/runs", message="Hi", attachments=[file], stream=True)).text)

    kinds = ["turn_started", "model_started", "text_streamed", "model_finished", "turn_finished"]
    assert [event["type"] for event in events] == kinds
    assert (result["status"], result["text"]) == ("finished", 'Hi\n<file name="a.csv">\n1,2\n\n</file>')
    assert result["session"] == events[0]["session"]


async def test_an_approval_outlives_the_server_and_is_given_once_and_only_by_its_own_session(project):
    write_worker(project)

    async with served() as server:
        waiting = (await server.post("/api/runs", message=PAY)).json()
    async with served() as server:
        session, number = f"/api/sessions/{waiting['session']}", waiting["approval"]["id"]
        listed = (await server.http.get(f"{session}/approvals")).json()
        stranger = await server.post(f"{await new_session(server)}/approvals/{number}", answer="once")
        unclear = await server.post(f"{session}/approvals/{number}", answer="maybe")
        both = await asyncio.gather(*(server.post(f"{session}/approvals/{number}", answer="once") for _ in "ab"))
        after = (await server.http.get(session)).json()

    assert (waiting["status"], listed) == ("waiting", [waiting["approval"]])
    assert (stranger.status_code, unclear.status_code) == (404, 409)
    assert [each.json()["text"] for each in both if each.is_success] == ["paid 5"]
    assert (project.root / "paid").read_text() == "5;"
    assert (after["status"], after["messages"][-1]["text"]) == ("idle", "paid 5")


async def test_the_owners_chats_are_out_of_reach_even_by_id(project):
    project.card("a", model="passthrough")

    async with served() as server:
        own = server.service.runtime.session()
        await own.send("private")
        theirs = (await server.post("/api/runs", message="Hi")).json()["session"]
        ids = (own.id, theirs[:8], "%25")

        assert {(await server.http.get(f"/api/sessions/{each}")).status_code for each in ids} == {404}
        assert (await server.http.get("/api/sessions")).status_code == 405


async def test_a_running_turn_can_be_steered_and_cancelled_but_not_overlapped(project):
    write_worker(project)

    async with served() as server:
        session = await new_session(server)
        running = asyncio.create_task(server.post(f"{session}/runs", message=WAIT))
        await until((project.root / "waiting").exists)
        second = await server.post(f"{session}/runs", message="Me too")
        await server.post(f"{session}/steer", message="Hurry")
        await server.post(f"{session}/cancel")
        result = (await running).json()

    assert second.status_code == 409
    assert (result["status"], result["text"], result["unread"]) == ("cancelled", None, ["Hurry"])


@pytest.mark.parametrize("stream", [False, True])
async def test_no_secret_is_in_an_answer_an_error_or_a_history(project, model, stream):
    project.card("a", api_key="sk-very-secret-key")
    model.will("It is sk-very-secret-key.", fail(401, "sk-very-secret-key is wrong"))

    async with served() as server:
        session = await new_session(server)
        shown = [await server.post(f"{session}/runs", message="Key?", stream=stream) for _ in "ab"]
        shown.append(await server.http.get(session))

    assert all("[secret]" in each.text and "very-secret" not in each.text for each in shown)


async def test_half_a_surrogate_pair_breaks_nothing(project):
    project.card("a", model="passthrough")

    async with served() as server:
        headers = {"Content-Type": "application/json"}
        bodies = (r'{"message": "a\ud800"}', r'{"message": "a", "agent": "\ud800"}', r'{"\ud800": 1}', "[" * 100_000)
        said, *refused = [await server.http.post("/api/runs", content=each, headers=headers) for each in bodies]

    assert said.json()["text"] == "a\ufffd"
    assert all(each.is_client_error for each in refused)
