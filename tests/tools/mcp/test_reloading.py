import asyncio

from cuecard import Runtime
from support.mcp_servers import alive, failures, offered, order, pids, tiny, use
from support.project import until


async def test_a_server_restarts_only_when_its_own_settings_change(project):
    project.config(mcp={"servers": [tiny("kept"), tiny()]})
    project.card("a", servers=["kept", "tiny"])

    async with Runtime() as runtime:
        await offered(runtime)
        project.card("a", "Another prompt.", servers=["tiny", "kept"], tools={"kept": ["e*"]})
        project.config(llm_retries=1, mcp={"servers": [tiny("kept", description="New."), tiny(env={"A": "1"})]})
        await runtime.reload()
        await until(lambda: not alive())
        assert await offered(runtime) == ["tiny__echo", "kept__echo"]

    assert (len(pids("kept")), len(pids())) == (1, 2)


async def test_a_replaced_server_ends_once_its_running_call_has_finished(project):
    project.card("a", mcp_connect=[tiny()])

    async with Runtime() as runtime:
        running = asyncio.create_task(runtime.run("a", order("tiny__echo", do="wait")))
        await until((project.root / "waiting").exists)
        project.card("a", mcp_connect=[tiny(env={"A": "1"})])
        await runtime.reload()
        new = int(await use(runtime, "tiny__echo", do="pid"))
        project.write("go", "")

        assert [int((await running).text), new] == pids()
        await until(lambda: alive() == [new])


async def test_a_server_that_no_card_uses_any_more_ends_then(project):
    project.card("a", mcp_connect=[tiny()])

    async with Runtime() as runtime:
        await offered(runtime)
        project.card("a")
        await runtime.reload()
        await until(lambda: not alive())


async def test_a_new_server_that_fails_leaves_the_conversation_going(project):
    project.card("a", mcp_connect=[tiny()])

    async with Runtime() as runtime:
        session = runtime.session()
        await session.send("One")
        project.card("a", mcp_connect=[tiny(), tiny("new", does={"exit": 2})])
        await runtime.reload()

        assert (await session.send(order("tiny__echo", text="Two"))).text == "Two"
        assert await failures(runtime) == {"new": "the MCP server `new` exited with code 2"}
        assert session.history[0].text == "One"
