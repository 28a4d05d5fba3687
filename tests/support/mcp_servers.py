"""MCP servers for cards to name, and short ways to use them."""

import json
import socket
import sys
import threading
import time
import uuid
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import psutil

from support.tiny_server import Tiny

HERE = Path(__file__).parent


def tiny(name="tiny", /, *, does=None, **settings):
    """Settings for a tiny_server.py with the options `does`."""
    options = json.dumps({"name": name, **(does or {})})
    args = ["-IS", str(HERE / "tiny_server.py"), options, *settings.pop("args", ())]
    return {"name": name, "command": sys.executable, "args": args, **settings}


def pids(name="tiny"):
    path = Path(f"{name}.pids")
    return [int(line) for line in path.read_text().split()] if path.exists() else []


def alive(name="tiny"):
    running = []
    for pid in pids(name):
        with suppress(psutil.NoSuchProcess):
            running += [pid] if psutil.Process(pid).status() != psutil.STATUS_ZOMBIE else []
    return running


def order(tool, /, **arguments):
    """The message that makes the passthrough model call a tool and answer with its result."""
    return f"***CALL_TOOL {tool} {json.dumps(arguments)}"


async def use(runtime, tool, /, **arguments):
    return (await runtime.run(None, order(tool, **arguments))).text


async def offered(runtime, agent=None):
    tools, _ = await runtime.session(agent).tools()
    return [tool.name for tool in tools]


async def failures(runtime, agent=None):
    return (await runtime.session(agent).tools())[1]


class TinyHttp(ThreadingHTTPServer):
    """The tiny server over streamable HTTP, with sessions."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.tiny, self.sessions, self.requests = Tiny({}), set(), []
        self.status_for_lost_session, self.status, self.drops_calls = 404, None, False
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    @property
    def calls(self):
        return [body for _, _, body in self.requests if body["method"] == "tools/call"]

    def close(self):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server, session = self.server, self.headers["Mcp-Session-Id"]
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if body["method"] == "initialize":
            server.sessions.add(session := uuid.uuid4().hex)
        if server.status:
            return self._answer(server.status, {})
        if session not in server.sessions:
            return self._answer(server.status_for_lost_session, {"error": "No valid session ID"})
        server.requests.append((self.path, self.headers, body))
        if "id" not in body:
            return self._answer(202, {})
        if server.drops_calls and body["method"] == "tools/call":
            return None
        return self._answer(200, server.tiny.reply(body), session)

    def do_GET(self):
        self._answer(self.server.status or 405, {})

    def _answer(self, status, body, session=""):
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Mcp-Session-Id", session)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *args):
        pass


@contextmanager
def serving(app_at, port=0):
    """Runs the ASGI app that `app_at(url)` makes on loopback, and gives that URL."""
    import uvicorn
    from sse_starlette.sse import AppStatus

    AppStatus.disable_automatic_graceful_drain()  # Or the first server to stop ends the streams of all later ones.
    with socket.create_server(("127.0.0.1", port)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        config = uvicorn.Config(app_at(url), log_config=None, log_level="critical", timeout_graceful_shutdown=0)
        server = uvicorn.Server(config)
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        while thread.is_alive() and not server.started:
            time.sleep(0.01)
        try:
            yield url
        finally:
            server.should_exit = True
            thread.join(30)
