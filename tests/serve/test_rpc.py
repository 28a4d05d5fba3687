import asyncio
import json
import subprocess
from contextlib import asynccontextmanager

from hypothesis import given, settings
from hypothesis import strategies as st

from cuecard import Runtime
from cuecard.serve.rpc import talk
from cuecard.serve.stdio import lines
from support.project import COMMAND, until
from support.serving import PAY, WAIT, piped, write_worker


class Host:
    def __init__(self, reader, writer):
        self.reader, self.writer, self.heard = reader, writer, []

    def send(self, type, **fields):
        self.writer.write(f"{json.dumps({'type': type, **fields})}\n".encode())

    async def next(self, type="response", **wanted):
        while True:
            self.heard.append(line := json.loads(await asyncio.wait_for(self.reader.readline(), 30)))
            if line.items() >= {"type": type, **wanted}.items():
                return line

    async def call(self, type, **fields):
        self.send(type, id="call", **fields)
        return await self.next(id="call")


@asynccontextmanager
async def hosting():
    async with piped(talk) as ends:
        yield Host(*ends)


def test_a_file_of_commands_is_answered_in_order_and_bad_lines_lose_nothing(project):
    project.card("a", model="passthrough")
    commands = project.write(
        "commands",
        '\ufeff{"type": "prompt", "id": 1, "message": "a\u2028b"}\r\n\r\nnonsense\n{"type": "promt", "id": 2}\n'
        '{"type": "prompt", "id": 3, "message": ""}\n{"type": "prompt", "id": 4, "message": "last"}'.encode(),
    )

    with commands.open() as stdin, (project.root / "out").open("w") as stdout:
        subprocess.run([*COMMAND, "serve", "--transport", "rpc"], stdin=stdin, stdout=stdout, check=True, timeout=60)

    said = map(json.loads, (project.root / "out").read_text().splitlines())
    responses = {each["id"]: each for each in said if each["type"] == "response"}
    assert [(id, each["text"]) for id, each in responses.items() if each["ok"]] == [(1, "a\u2028b"), (4, "last")]
    assert "not JSON" in responses[None]["error"]
    assert "'prompt'" in responses[2]["error"]
    assert responses[3]["error"] == "the message is empty"


async def test_a_turn_can_be_cancelled_and_the_next_steered(project):
    write_worker(project)

    async with hosting() as host:
        host.send("prompt", id=1, message=WAIT)
        host.send("prompt", id=2, message="Never run")
        await until((project.root / "waiting").exists)
        host.send("cancel")
        cancelled = [await host.next(id=2), await host.next(id=1)]
        host.send("prompt", id=3, message=WAIT)
        await host.next("tool_started")
        await host.call("steer", message="Change of plan")
        project.write("go", "")

        assert [each["status"] for each in cancelled] == ["cancelled", "cancelled"]
        assert (await host.next(id=3))["text"] == "Change of plan"


async def test_a_question_comes_after_its_call_and_is_denied_or_approved(project):
    write_worker(project)

    async with hosting() as host:
        for verdict, expected in (("deny", "the person did not allow this call of `pay`"), ("approve", "paid 5")):
            host.send("prompt", id=1, message=PAY)
            number = (await host.next("question"))["question"]
            assert host.heard[-2]["type"] == "tool_started"
            assert not (await host.call("approve", question=number, answer="perhaps"))["ok"]
            host.send(verdict, question=number)
            assert (await host.next(id=1))["text"] == expected


async def test_a_question_that_is_open_when_the_input_ends_waits_in_the_journal(project):
    write_worker(project)

    async with hosting() as host:
        host.send("prompt", id=1, message=PAY)
        await host.next("question")
        host.writer.write_eof()
        assert (await host.next(id=1))["status"] == "waiting"

    async with Runtime() as runtime:
        assert [each.question.text for each in runtime.approvals()] == ["Allow `pay`?"]


async def test_edits_are_announced_and_a_session_can_be_taken_up_again(project, model):
    project.card("a")
    model.always("ok")

    async with hosting() as host:
        first = await host.call("prompt", message="one")
        project.card("b", description="New.")
        assert (await host.next("reloaded"))["changes"][0].startswith("b")
        assert (await host.call("reload"))["held_back"] == []
        assert (await host.call("agents"))["agents"][1] == {"name": "b", "description": "New."}
    async with hosting() as host:
        await host.call("session", session=first["session"])
        await host.call("prompt", message="two")

    assert model.requests[-1].texts == ["one", "ok", "two"]


@settings(max_examples=60)
@given(st.lists(st.text("ab ", max_size=30)), st.integers(1, 40))
def test_lines_are_the_same_however_they_arrive_and_a_long_one_is_skipped_whole(texts, size):
    async def read():
        reader, data = asyncio.StreamReader(limit=16), "".join(f"{each}\n" for each in texts).encode()

        async def feed():
            for at in range(0, len(data), size):
                reader.feed_data(data[at : at + size])
                await asyncio.sleep(0)
            reader.feed_eof()

        feeding = asyncio.create_task(feed())
        found = [line async for line in lines(reader)]
        await feeding
        return found

    expected = [None if len(each) > 16 else f"{each}\n".encode() for each in texts if each.strip() or len(each) > 16]
    assert asyncio.run(read()) == expected
