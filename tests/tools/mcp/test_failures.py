import asyncio
import signal

import pytest

from cuecard import Runtime
from support.mcp_servers import alive, failures, offered, order, pids, tiny, use
from support.project import until


async def test_a_server_that_is_down_is_named_while_the_rest_work_and_is_tried_again(project):
    project.card("a", mcp_connect=[tiny(), tiny("down", does={"exit": 3, "stderr": "noise\n" * 9000 + "no licence"})])
    events = []

    async with Runtime() as runtime:
        runtime.subscribe(events.append)
        assert await use(runtime, "tiny__echo", text="up") == "up"
        project.write("mended", "")
        assert await use(runtime, "down__echo", text="back") == "back"

    [error] = [event.error for event in events if event.type == "server_failed"]
    assert error.startswith("the MCP server `down` exited with code 3; the end of its stderr:\nnoise")
    assert error.endswith("no licence")
    assert len(error) < 2100


@pytest.mark.parametrize(
    ("server", "problem"),
    [
        ({"name": "tiny", "command": "no-such-program"}, "there is no program `no-such-program`"),
        ({"name": "tiny", "command": "/dev/null"}, "Permission denied"),
        ({"name": "tiny", "connector_id": "mail"}, "connectors that a model's vendor hosts are not supported"),
        (tiny(cwd="nowhere"), "nowhere, is not a folder"),
        (tiny(does={"refuses": ["tools/list"]}), "no tools/list here"),
        (tiny(does={"endless": True}), "more than the limit of 1,000 pages"),
    ],
)
async def test_a_server_that_cannot_be_used_says_why_and_is_ended_at_once(project, server, problem):
    project.card("a", mcp_connect=[server])

    async with Runtime() as runtime:
        assert problem in (await failures(runtime))["tiny"]
        await until(lambda: not alive())


async def test_a_server_that_never_answers_is_ended_and_costs_the_next_turn_nothing(project):
    project.card("a", mcp_connect=[tiny(does={"waits_for": "never", "stderr": "loading"}, connect_timeout_seconds=2)])

    async with Runtime() as runtime:
        for _ in range(2):
            error = (await failures(runtime))["tiny"]
            assert error.endswith("within 2s (`connect_timeout_seconds`); the end of its stderr:\nloading")
        await until(lambda: not alive())

    assert len(pids()) == 1


@pytest.mark.parametrize("reconnects", [True, False])
async def test_a_server_that_dies_in_a_call_gives_its_last_words_and_the_call_is_not_repeated(project, reconnects):
    project.card("a", mcp_connect=[tiny(reconnect_on_disconnect=reconnects)])

    async with Runtime() as runtime:
        result = await use(runtime, "tiny__echo", do="die", text="out of memory")
        assert len(pids()) == 1
        assert await offered(runtime) == (["tiny__echo"] if reconnects else [])

    assert result == "during `echo`, the MCP server `tiny` exited with code 7; the end of its stderr:\nout of memory"


async def test_a_call_that_hangs_times_out_and_is_cancelled_and_the_server_goes_on(project):
    project.card("a", mcp_connect=[tiny(read_timeout_seconds=0.2)])

    async with Runtime() as runtime:
        result = await use(runtime, "tiny__echo", do="wait")
        await until((project.root / "cancelled").exists)
        assert await offered(runtime) == ["tiny__echo"]

    assert result == "the MCP server `tiny` did not answer `echo` within 0.2s (`read_timeout_seconds`)"
    assert len(pids()) == 1


@pytest.mark.parametrize(
    ("text", "seconds", "problem"),
    [
        ("x", 60, "sent a message that is larger than the limit of 64 MiB"),
        ('{"jsonrpc": "2.0", "method": "notifications/noise"}\n', 0.3, "did not answer `echo`"),
    ],
)
async def test_a_server_that_floods_becomes_a_tool_error(project, text, seconds, problem):
    project.card("a", mcp_connect=[tiny(read_timeout_seconds=seconds)])

    async with Runtime() as runtime:
        assert f"the MCP server `tiny` {problem}" in await use(runtime, "tiny__echo", do="flood", text=text)

    assert not alive()


async def test_a_server_that_stops_answering_pings_is_replaced(project):
    project.card("a", mcp_connect=[tiny(does={"ignores": ["ping"]}, ping_interval_seconds=0.05, max_missed_pings=2)])

    async with Runtime() as runtime:
        await offered(runtime)
        await until(lambda: not alive())
        assert await offered(runtime) == ["tiny__echo"]

    assert len(pids()) == 2


async def test_cancelling_a_turn_tells_the_server_and_keeps_it(project):
    project.card("a", mcp_connect=[tiny()])

    async with Runtime() as runtime:
        session = runtime.session()
        turn = asyncio.create_task(session.send(order("tiny__echo", do="wait")))
        await until((project.root / "waiting").exists)
        await session.cancel()
        await asyncio.wait([turn])
        await until((project.root / "cancelled").exists)
        assert [int((await session.send(order("tiny__echo", do="pid"))).text)] == pids()


async def test_leaving_while_a_server_starts_ends_it(project):
    project.card("a", mcp_connect=[tiny(does={"waits_for": "never"})])

    async with Runtime() as runtime:
        turn = asyncio.create_task(runtime.run("a", "Hi"))
        await until(pids)

    await asyncio.wait([turn])
    assert not alive()


@pytest.mark.parametrize(
    ("ending", "status"),
    [
        pytest.param(None, 0, marks=pytest.mark.slow),
        pytest.param(signal.SIGINT, 130, marks=pytest.mark.slow),
        (signal.SIGTERM, 143),
    ],
)
async def test_no_descendant_of_a_stubborn_server_outlives_the_command(project, ending, status):
    project.card("a", mcp_connect=[tiny(does={"stubborn": True})])

    command = project.start("go", "-m", order("tiny__echo", do="wait"))
    await until((project.root / "waiting").exists, 100)
    assert len(alive()) == 3
    command.send_signal(ending) if ending else project.write("go", "")
    _, errors = command.communicate(timeout=60)

    assert (command.returncode, "Traceback" in errors) == (status, False)
    await until(lambda: not alive())
