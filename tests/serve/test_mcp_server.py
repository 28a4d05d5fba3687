import asyncio
import json
import os
import subprocess
import sys
from contextlib import asynccontextmanager

import httpx2
import mcp_types
import pytest
from mcp import Client, MCPError, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client

from cuecard.serve.mcp import talk
from support.project import COMMAND, until
from support.serving import BEARER, PAY, WAIT, piped, served, write_worker

generations = pytest.mark.parametrize("mode", ["legacy", "auto"])


@asynccontextmanager
async def connected(server, mode, **options):
    async with (
        httpx2.AsyncClient(headers=BEARER, timeout=60) as http,
        Client(streamable_http_client(f"{server.url}/mcp", http_client=http), mode=mode, **options) as client,
    ):
        yield client


@generations
async def test_each_card_that_is_not_hidden_is_a_tool_with_its_schemas(project, mode):
    city = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
    project.card("echo", "A private prompt.", model="passthrough")
    project.card("typed", model="passthrough", description="Knows cities.", tool_input_schema=city, output_schema=city)
    project.card("hidden", model="passthrough", tool_only=True)

    async with served() as server, connected(server, mode) as client:
        tools = {tool.name: tool for tool in (await client.list_tools()).tools}
        typed = await client.call_tool("typed", {"city": "Oslo"})
        wrong = await client.call_tool("typed", {"city": 7})
        with pytest.raises(MCPError, match="no agent is named `hidden`; there are `echo`"):
            await client.call_tool("hidden", {"message": "Hi"})

    assert [tool.description for tool in tools.values()] == ["The agent echo.", "Knows cities."]
    assert (tools["typed"].input_schema, tools["typed"].output_schema) == (city, city)
    assert typed.structured_content == {"city": "Oslo"}
    assert wrong.is_error
    assert wrong.content[0].text == "invalid arguments for `typed`: city: 7 is not of type 'string'"


@generations
async def test_a_call_reports_progress_and_can_be_cancelled(project, mode):
    write_worker(project)
    told = []

    async def on_progress(progress, total, message):
        told.append((progress, message))

    async with served() as server, connected(server, mode) as client:
        call = asyncio.create_task(client.call_tool("worker", {"message": WAIT}, progress_callback=on_progress))
        await until(lambda: len(told) == 2 and (project.root / "waiting").exists())
        call.cancel()
        await until((project.root / "cancelled").exists)
        after = await client.call_tool("worker", {"message": "Still there?"})

    assert told == [(1, "worker is thinking"), (2, "worker calls wait")]
    assert after.content[0].text == "Still there?"


async def test_both_generations_hear_that_a_saved_card_changed_the_tools(project):
    project.card("first", model="passthrough")
    heard = []

    async def on_message(message):
        heard.append(message)

    async with (
        served() as server,
        connected(server, "legacy", message_handler=on_message) as old,
        connected(server, "auto") as new,
        new.listen(tools_list_changed=True) as changes,
    ):
        await old.list_tools()
        project.card("second", model="passthrough")
        await asyncio.wait_for(anext(aiter(changes)), 30)
        await until(lambda: any(isinstance(each, mcp_types.ToolListChangedNotification) for each in heard))

        assert old.server_capabilities.tools.list_changed
        assert [tool.name for tool in (await old.list_tools()).tools] == ["first", "second"]


@pytest.mark.parametrize(
    ("mode", "remember", "expected"),
    [("legacy", True, ["mine", "ok", "again"]), ("legacy", False, ["again"]), ("auto", True, ["again"])],
)
async def test_a_conversation_belongs_to_one_connection(project, model, mode, remember, expected):
    project.card("a")
    model.always("ok")

    async with served(remember=remember) as server, connected(server, mode) as one, connected(server, mode) as other:
        for client, message in ((one, "mine"), (other, "theirs"), (one, "again")):
            await client.call_tool("a", {"message": message})

    assert [request.texts for request in model.requests] == [["mine"], ["theirs"], expected]


@generations
@pytest.mark.parametrize(("action", "paid"), [("accept", True), ("decline", False)])
async def test_an_approval_goes_to_the_client_as_an_elicitation(project, mode, action, paid):
    write_worker(project)
    asked = []

    async def elicit(context, params):
        asked.append(params.message)
        return mcp_types.ElicitResult(action=action, content={"answer": "once"} if paid else None)

    async with served() as server, connected(server, mode, elicitation_callback=elicit) as client:
        result = await client.call_tool("worker", {"message": PAY})

    assert asked == ['Allow `pay`?\n\n{\n  "amount": 5\n}']
    assert (result.content[0].text == "paid 5") == (project.root / "paid").exists() == paid


@generations
async def test_an_approval_waits_in_the_journal_if_the_client_cannot_ask(project, mode):
    write_worker(project)

    async with served() as server, connected(server, mode) as client:
        result = await client.call_tool("worker", {"message": PAY})
        [approval] = server.service.runtime.approvals()
        assert not (project.root / "paid").exists()
        reply = await server.service.runtime.approve(approval.id)

    assert result.is_error
    assert f"cuecard approve {approval.id}" in result.content[0].text
    assert reply.text == "paid 5"


@pytest.mark.parametrize("mode", ["legacy", pytest.param("auto", marks=pytest.mark.slow)])
async def test_over_stdio_nothing_that_a_tool_prints_or_reads_touches_the_protocol(project, mode):
    project.write(
        ".fast-agent/agent-cards/noisy.py",
        '''
        import os, subprocess, sys
        print("imported")

        def shout() -> str:
            """Prints."""
            print("half a line", end="", flush=True)
            os.write(1, b"{")
            subprocess.run("cat; printf child", shell=True)
            return f"read {sys.stdin.read()!r}"
        ''',
    )
    project.card("a", model="passthrough", function_tools=["noisy.py:shout"])
    command = StdioServerParameters(
        command=COMMAND[0], args=[*COMMAND[1:], "serve", "--transport", "stdio"], env=dict(os.environ)
    )

    async with Client(command, mode=mode, read_timeout_seconds=60) as client:
        result = await client.call_tool("a", {"message": "***CALL_TOOL shout"})

    assert result.content[0].text == "read ''"


async def test_an_elicitation_has_no_secret_and_one_that_fails_leaves_the_approval_waiting(project):
    write_worker(project, api_key="sk-very-secret-key")
    asked = []

    async def elicit(context, params):
        asked.append(params.message)
        return mcp_types.ErrorData(code=mcp_types.INTERNAL_ERROR, message="no window")

    async with served() as server, connected(server, "legacy", elicitation_callback=elicit) as client:
        result = await client.call_tool("worker", {"message": '***CALL_TOOL pay {"amount": "sk-very-secret-key"}'})

    assert '"amount": "[secret]"' in asked[0]
    assert "cuecard approve" in result.content[0].text
    assert "very-secret" not in result.content[0].text


async def test_a_line_over_the_limit_is_refused_and_the_next_is_answered(project):
    async with piped(talk) as (reader, writer):
        writer.write(b"x" * (2**25 + 1) + b'\n{"jsonrpc": "2.0", "id": 1, "method": "ping"}\n')
        refusal, pong = [json.loads(await reader.readline()) for _ in "ab"]

    assert "32 MiB" in refusal["error"]["message"]
    assert pong["id"] == 1


@pytest.mark.slow
@generations
async def test_a_client_that_vanishes_has_its_call_cancelled(project, mode):
    write_worker(project)
    client = f"""
        import asyncio, sys, httpx2, mcp
        from mcp.client.streamable_http import streamable_http_client

        async def main():
            transport = streamable_http_client(sys.argv[1], http_client=httpx2.AsyncClient(headers={BEARER}))
            async with mcp.Client(transport, mode="{mode}") as client:
                await client.call_tool("worker", {{"message": "{WAIT}"}})

        asyncio.run(main())
        """

    async with served() as server:
        with subprocess.Popen([sys.executable, project.write("client.py", client), f"{server.url}/mcp"]) as process:
            try:
                await until((project.root / "waiting").exists)
            finally:
                process.kill()

        assert await until((project.root / "cancelled").exists)
