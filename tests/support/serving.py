"""A real server in the test's own event loop, and the ways to reach it."""

import asyncio
import json
import socket
from contextlib import asynccontextmanager
from dataclasses import dataclass

import httpx2

from cuecard import Runtime
from cuecard.concurrency import cancelled
from cuecard.serve.guard import Access
from cuecard.serve.http import listen, serving
from cuecard.serve.service import Service

TOKEN = "a-token-for-the-tests"
BEARER = {"Authorization": f"Bearer {TOKEN}"}
TOOLS = '''
import asyncio, pathlib

async def wait() -> str:
    """Waits until it is cancelled or there is a file named `go`."""
    pathlib.Path("waiting").touch()
    try:
        while not pathlib.Path("go").exists():
            await asyncio.sleep(0.01)
    except asyncio.CancelledError:
        pathlib.Path("cancelled").touch()
        raise
    return "went"

async def pay(amount: int) -> str:
    """Pays."""
    with open("paid", "a") as ledger:
        ledger.write(f"{amount};")
    return f"paid {amount}"
'''
WAIT, PAY = "***CALL_TOOL wait", '***CALL_TOOL pay {"amount": 5}'


def write_worker(project, **fields):
    """An offline agent that does as WAIT and PAY say. Paying needs a yes."""
    project.write(".fast-agent/agent-cards/tools.py", TOOLS)
    tools = ["tools.py:wait", "tools.py:pay"]
    project.card("worker", model="passthrough", function_tools=tools, permissions={"ask": ["pay"]}, **fields)


@dataclass
class Served:
    service: Service
    port: int
    http: httpx2.AsyncClient

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    async def post(self, path, **body):
        return await self.http.post(path, json=body)

    async def raw(self, path, **body):
        """Sends a request on a connection of its own, and reads nothing."""
        content = json.dumps(body)
        reader, writer = await asyncio.open_connection("127.0.0.1", self.port)
        head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {TOKEN}\r\n"
        writer.write(
            f"{head}Content-Type: application/json\r\nContent-Length: {len(content)}\r\n\r\n{content}".encode()
        )
        return reader, writer


@asynccontextmanager
async def served(*, hosts=(), origins=(), **options):
    async with Runtime(watch=True) as runtime:
        service = Service(runtime, **options)
        with listen("127.0.0.1", 0) as listener:
            port = listener.getsockname()[1]
            client = httpx2.AsyncClient(base_url=f"http://127.0.0.1:{port}", headers=BEARER, timeout=60)
            async with serving(service, listener, Access(TOKEN, hosts, origins)), client:
                yield Served(service, port, client)
                await service.drain(0)


@asynccontextmanager
async def piped(talk):
    """The client's ends of a stdio protocol."""
    ends = [await asyncio.open_connection(sock=each, limit=2**25) for each in socket.socketpair()]
    async with Runtime(watch=True) as runtime:
        talking = asyncio.create_task(talk(Service(runtime), *ends[0]))
        try:
            yield ends[1]
        finally:
            await cancelled(talking)
            for _, writer in ends:
                writer.close()


def sse(text):
    return [json.loads(line[6:]) for line in text.splitlines() if line.startswith("data: {")]
