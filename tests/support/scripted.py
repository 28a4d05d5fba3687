"""A model server on loopback that speaks OpenAI's chat API and does what a test tells it to."""

import json
import threading
from collections import deque
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count

_call_numbers = count(1)


@dataclass
class Request:
    path: str
    headers: dict
    body: dict

    @property
    def model(self):
        return self.body["model"]

    @property
    def instructions(self):
        return next((each["content"] for each in self.body["messages"] if each["role"] == "system"), "")

    @property
    def messages(self):
        return [each for each in self.body["messages"] if each["role"] != "system"]

    @property
    def texts(self):
        return [each.get("content") for each in self.messages]

    @property
    def last(self):
        return self.texts[-1]

    @property
    def results(self):
        return [each["content"] for each in self.messages if each["role"] == "tool"]

    @property
    def tools(self):
        return {each["function"]["name"]: each["function"] for each in self.body.get("tools", ())}


@dataclass
class Raw:
    """A response as it goes over the wire. `events` may be a generator that waits between them."""

    events: object = ()
    status: int = 200
    headers: dict = field(default_factory=dict)
    body: object = None


def chunk(delta, finish=None):
    choice = {"index": 0, "delta": delta, "finish_reason": finish}
    return {"id": "reply", "object": "chat.completion.chunk", "created": 1, "model": "scripted", "choices": [choice]}


def stream(*deltas, finish="stop"):
    usage = {**chunk({}), "choices": [], "usage": {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}}
    return Raw([*map(chunk, deltas), chunk({}, finish), usage, "[DONE]"])


def say(*pieces, finish="stop"):
    return stream(*({"content": piece} for piece in pieces), finish=finish)


def call(tool, /, **arguments):
    return calls((tool, arguments))


def calls(*wanted):
    """Each is a tool's name and its arguments, as a dict or as the text that the model would write."""
    fragments = [
        {
            "index": index,
            "id": f"call_{next(_call_numbers)}",
            "type": "function",
            "function": {"name": name, "arguments": arguments if isinstance(arguments, str) else json.dumps(arguments)},
        }
        for index, (name, arguments) in enumerate(wanted)
    ]
    return stream({"tool_calls": fragments}, finish="tool_calls")


def fail(status, message="scripted failure", **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    return Raw(status=status, headers=headers, body={"error": {"message": message, "type": "error"}})


class Gate:
    """A reply that waits until the test lets it go."""

    def __init__(self, reply):
        self.reply, self.reached, self.opened = reply, threading.Event(), threading.Event()

    def __call__(self, request):
        self.reached.set()
        self.opened.wait(60)
        return self.reply(request) if callable(self.reply) else self.reply


class ScriptedModel:
    """A reply is text, a Raw, or a function from the Request to either."""

    name = "generic.scripted"

    def __init__(self):
        self.requests = []
        self._script, self._by_instruction, self._gates = deque(), {}, []
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.model = self
        self.root = f"http://127.0.0.1:{self._server.server_port}"
        self.url = f"{self.root}/v1"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def will(self, *replies):
        """Replies for the next requests, in order."""
        self._script += replies

    def always(self, reply, to=""):
        """The reply to every request whose instructions start with `to`. Without `to` it comes after `will`."""
        self._by_instruction[to] = reply

    def gate(self, reply):
        self._gates.append(Gate(reply))
        return self._gates[-1]

    def sent_to(self, instructions):
        return [request for request in self.requests if request.instructions.startswith(instructions)]

    def answer(self, request):
        self.requests.append(request)
        matching = (reply for to, reply in self._by_instruction.items() if to and request.instructions.startswith(to))
        reply = next(matching, None)
        if reply is None:
            reply = self._script.popleft() if self._script else self._by_instruction.get("", fail(400, "script ended"))
        reply = reply(request) if callable(reply) else reply
        return say(reply) if isinstance(reply, str) else reply

    def close(self):
        for gate in self._gates:
            gate.opened.set()
        self._server.shutdown()
        self._server.server_close()


class _Server(ThreadingHTTPServer):
    request_queue_size = 512

    def handle_error(self, request, client_address):
        pass  # Clients hang up on purpose.


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        reply = self.server.model.answer(Request(self.path, {k.lower(): v for k, v in self.headers.items()}, body))
        self.send_response(reply.status)
        kind = "text/event-stream" if reply.body is None else "application/json"
        for name, value in {"Content-Type": kind, **reply.headers}.items():
            self.send_header(name, value)
        self.end_headers()
        if reply.body is not None:
            self.wfile.write(json.dumps(reply.body).encode())
        for event in reply.events:
            name = f"event: {event['type']}\n" if isinstance(event, dict) and "type" in event else ""
            self.wfile.write(f"{name}data: {event if isinstance(event, str) else json.dumps(event)}\n\n".encode())

    def log_message(self, *args):
        pass
