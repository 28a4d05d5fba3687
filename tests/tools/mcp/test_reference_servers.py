"""The protocol's reference servers, from npm."""

import asyncio
import json
import shutil
import socket
import subprocess

import pytest

from cuecard import Runtime
from cuecard.app.servers import Servers
from support.mcp_servers import order, use

pytestmark = pytest.mark.slow


@pytest.fixture(params=["stdio", "streamableHttp", "sse"])
def everything(request, npm_programs, tmp_path):
    program = npm_programs / "mcp-server-everything"
    if request.param == "stdio":
        yield {"target": f"{program} stdio"}
        return
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    # Left to itself it listens on every interface, and one of its tools prints its environment.
    (tmp_path / "loopback.cjs").write_text(
        "const {Server} = require('net'), {listen} = Server.prototype;"
        "Server.prototype.listen = function (port, done) { return listen.call(this, port, '127.0.0.1', done) }"
    )
    command = [shutil.which("node"), "-r", tmp_path / "loopback.cjs", program, request.param]
    pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, env={"PORT": str(port)}, text=True, **pipes) as process:
        try:
            next(line for line in process.stderr if str(port) in line)
            yield {"target": f"http://127.0.0.1:{port}/{'sse' if request.param == 'sse' else 'mcp'}"}
        finally:
            process.kill()


async def test_a_card_uses_all_that_the_everything_server_has(project, everything):
    project.card("a", mcp_connect={"all": everything | {"roots": ["."]}})

    async def ask(question):
        return json.dumps({"name": "Ada"})

    async with Runtime(ask=ask) as runtime:
        servers = Servers(runtime, session := runtime.session())
        assert await use(runtime, "all__get-sum", a=2, b=3) == "The sum of 2 and 3 is 5."
        assert "Sing" in await use(runtime, "all__trigger-sampling-request", prompt="Sing")
        assert "Name: Ada" in await use(runtime, "all__trigger-elicitation-request")
        assert project.root.as_uri() in await use(runtime, "all__get-roots-list")

        slow = order("all__trigger-long-running-operation", duration=0.2, steps=2)
        assert "1/2\n" in [event.text async for event in session.stream(slow) if event.type == "tool_progressed"]
        await session.send(order("all__get-tiny-image"))
        assert [each.media_type for each in session.history[-2].attachments] == ["image/png"]

        document = next(each for each in await servers.resources() if each.uri.endswith("architecture.md"))
        assert "Architecture" in await use(runtime, "all__read_resource", uri=document.uri)
        assert "args-prompt" in [prompt.name for prompt in await servers.prompts()]
        assert "Oslo" in (await servers.prompt("all", "args-prompt", {"city": "Oslo"}))[0].text


@pytest.mark.parametrize("roots", [False, True])
async def test_the_filesystem_server_keeps_to_its_argument_or_to_the_roots(project, npm_programs, roots):
    project.write("notes/a.txt", "Milk")
    project.write("private.txt", "No")
    program = npm_programs / "mcp-server-filesystem"
    project.card("a", mcp_connect=[{"target": str(program), "roots": "notes"} if roots else f"{program} notes"])

    async with Runtime() as runtime, asyncio.timeout(30):
        while "notes" not in await use(runtime, "mcp-server-filesystem__list_allowed_directories"):
            pass  # It asks for its roots after it has said that it is ready.
        read = "mcp-server-filesystem__read_text_file"
        assert await use(runtime, read, path=str(project.root / "notes/a.txt")) == "Milk"
        assert "Access denied" in await use(runtime, read, path=str(project.root / "private.txt"))
