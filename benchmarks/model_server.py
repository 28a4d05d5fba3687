"""A model on loopback that answers at once. The first user message names the work, such as `steps 200`."""

import json
import re
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

LAST_WORD = "FINISHED"


class ModelServer(ThreadingHTTPServer):
    request_queue_size = 512

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        # When each request came, by `time.perf_counter`, and the results of tools that the latest one held.
        self.arrivals, self.results = [], []
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def deltas(self, request):
        messages = request["messages"]
        asked = re.search(r"(steps|children|chunks|mcp) (\d+)", str(next(m for m in messages if m["role"] == "user")))
        work, size = (asked[1], int(asked[2])) if asked else ("answer", 0)
        self.results = [str(each["content"]) for each in messages if each["role"] == "tool"]
        done = len(self.results)
        if work in ("steps", "mcp") and done < size:
            return [_calls(request, "add", {"a": done, "b": 1}, [done])]
        if work == "children" and not done:
            return [_calls(request, "child", {"message": "Hello"}, range(size))]
        words = (f"word{n}" + (".\n\n" if n % 50 == 49 else " ") for n in range(size if work == "chunks" else 0))
        return [{"content": word} for word in (*words, LAST_WORD)]

    def handle_error(self, request, client_address):
        pass  # A client that exits does not say goodbye.


def _calls(request, tool, arguments, numbers):
    name = next(each["function"]["name"] for each in request["tools"] if each["function"]["name"].endswith(tool))
    function = {"name": name, "arguments": json.dumps(arguments)}
    calls = [{"index": i, "id": f"call_{n}", "type": "function", "function": function} for i, n in enumerate(numbers)]
    return {"tool_calls": calls}


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        self.server.arrivals.append(time.perf_counter())
        deltas = self.server.deltas(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        finish = "tool_calls" if "tool_calls" in deltas[0] else "stop"
        deltas[0]["role"] = "assistant"
        chunks = [{"choices": [{"index": 0, "delta": delta, "finish_reason": None}]} for delta in deltas]
        chunks.append({"choices": [{"index": 0, "delta": {}, "finish_reason": finish}]})
        chunks.append({"choices": [], "usage": {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}})
        about = {"id": "reply", "object": "chat.completion.chunk", "created": 1, "model": "scripted"}
        body = "".join(f"data: {json.dumps(about | chunk)}\n\n" for chunk in chunks) + "data: [DONE]\n\n"
        head = f"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nContent-Length: {len(body)}\r\n\r\n"
        self.wfile.write((head + body).encode())

    def log_message(self, *args):
        pass
