"""Everything that MCP has, against a server of the SDK, on each protocol generation and transport."""

import asyncio
import json
import sys

import pytest

from cuecard import Runtime, ToolError
from cuecard.app.servers import Servers
from support.mcp_servers import HERE, offered, order, serving, use
from support.project import until
from support.sdk_server import build

pytestmark = pytest.mark.filterwarnings("ignore::mcp.shared.exceptions.MCPDeprecationWarning")


@pytest.fixture(
    params=[
        "legacy http",
        "modern http",
        "legacy sse",
        pytest.param("legacy stdio", marks=pytest.mark.slow),
        pytest.param("modern stdio", marks=pytest.mark.slow),
    ]
)
def library(request):
    mode, transport = request.param.split()
    settings = {"name": "lib", "protocol_mode": mode}
    if transport == "stdio":
        yield settings | {"command": sys.executable, "args": [str(HERE / "sdk_server.py")]}
        return
    with serving(lambda url: build().sse_app() if transport == "sse" else build().streamable_http_app()) as url:
        yield settings | {"url": f"{url}/sse" if transport == "sse" else url}


async def test_tools_report_progress_are_cancelled_and_change(project, library):
    project.card("a", mcp_connect=[library])

    async with Runtime() as runtime:
        assert await use(runtime, "lib__add", a=2, b=3) == "5"
        events = [event async for event in runtime.session().stream(order("lib__count"))]
        assert [event.text for event in events if event.type == "tool_progressed"] == ["1/2 halfway\n"]

        session = runtime.session()
        stream = session.stream(order("lib__linger"))
        while (await anext(stream)).type != "tool_progressed":
            pass
        await stream.aclose()
        await until((project.root / "cancelled").exists)

        await use(runtime, "lib__grow")
        async with asyncio.timeout(30):
            while "lib__grown" not in await offered(runtime):
                await asyncio.sleep(0.01)


async def test_the_server_gets_a_models_reply_a_persons_answer_and_its_roots(project, model, library):
    roots = ["src", {"uri": "file:///home/x", "name": "x", "server_uri_alias": "file:///mnt"}]
    project.card("a", mcp_connect=[library | {"roots": roots, "sampling": {"model": model.name}}])
    model.will("Short.")
    questions = []

    async def ask(question):
        questions.append(question)
        return json.dumps({"guests": 4})

    async with Runtime(ask=ask) as runtime:
        events = [event async for event in runtime.session().stream(order("lib__summarise", text="Long"))]
        assert await use(runtime, "lib__book") == "A table for 4"
        assert await use(runtime, "lib__folders") == f"None={project.root.as_uri()}/src x=file:///mnt"

    [request], [question] = model.requests, questions
    assert (request.instructions, request.texts, request.body["max_tokens"]) == ("Summarise.", ["Long"], 50)
    assert events[-1].text == "Long: Short."
    assert "a/1/lib__summarise:0/model:1" in [event.step for event in events if event.type == "model_finished"]
    assert (question.agent, question.text) == ("a", "How many guests? (from the MCP server `lib`)")
    assert list(question.form["properties"]) == ["guests"]


async def test_a_model_lists_and_reads_only_the_resources_that_the_card_allows(project, library):
    project.card("a", mcp_connect=[library], tools={"lib": []}, resources={"lib": ["notes://public/*"]})

    async with Runtime() as runtime:
        assert await offered(runtime) == ["lib__list_resources", "lib__read_resource"]
        assert (await use(runtime, "lib__list_resources")).splitlines() == [
            "notes://public/hours hours: When we open.",
            "notes://public/logo logo",
            "notes://public/shelf/{number} shelf",
        ]
        assert await use(runtime, "lib__read_resource", uri="notes://public/shelf/7") == "Shelf 7."
        for uri in ("private/salaries", "public/../private/salaries", "public/%2e%2e/private/salaries"):
            assert "do not allow" in await use(runtime, "lib__read_resource", uri=f"notes://{uri}")
        assert "`lib` failed in reading" in await use(runtime, "lib__read_resource", uri="notes://public/none")


async def test_a_person_uses_the_prompts_and_resources_that_the_card_allows(project, library):
    project.card("a", mcp_connect=[library], prompts={"lib": ["rev*"]})

    async with Runtime() as runtime:
        servers = Servers(runtime, session := runtime.session())
        [prompt] = await servers.prompts()
        reply = await session.send(await servers.prompt("lib", "review", {"title": "Emma"}))
        hours, logo = [await servers.resource("lib", f"notes://public/{name}") for name in ("hours", "logo")]
        with pytest.raises(ToolError, match="`prompts` do not allow `greet`"):
            await servers.prompt("lib", "greet")
        assert len(await servers.resources()) == 4

    assert (prompt.name, prompt.arguments, prompt.required) == ("review", ("title", "tone"), ("title",))
    assert reply.text == "Write a kind review of Emma."
    assert hours.text == '<resource server="lib" uri="notes://public/hours">\nNine to five.\n</resource>'
    assert [each.media_type for each in logo.attachments] == ["image/gif"]
