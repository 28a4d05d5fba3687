"""An MCP server of the handshake generation that starts in milliseconds and misbehaves on request.

Its one argument is a JSON object of options. It adds its process id to the file `NAME.pids` in its working folder.
"""

import json
import os
import queue
import signal
import subprocess
import sys
import threading
import time
from itertools import count
from pathlib import Path

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="


def wait_for(path):
    while not Path(path).exists():
        time.sleep(0.01)


def leave_descendants(name):
    for detached in (False, True):
        child = subprocess.Popen(["sleep", "600"], start_new_session=detached)
        with open(f"{name}.pids", "a") as file:
            print(child.pid, file=file)


class Tiny:
    def __init__(self, options, send=None):
        self.options, self.send = options, send
        self.tools = list(options.get("tools", ["echo"]))
        self.answers, self.ids = {}, count()

    def reply(self, request):
        method, params = request["method"], request.get("params") or {}
        if method in self.options.get("ignores", ()):
            return None
        handler = getattr(self, method.replace("/", "_"), None)
        if handler is None or method in self.options.get("refuses", ()):
            code = -32603 if handler else -32601
            return {"jsonrpc": "2.0", "id": request["id"], "error": {"code": code, "message": f"no {method} here"}}
        return {"jsonrpc": "2.0", "id": request["id"], "result": handler(params)}

    def initialize(self, params):
        self.client = params
        return {
            "protocolVersion": "2025-11-25",
            "capabilities": {"tools": {"listChanged": True}},
            "serverInfo": {"name": "tiny", "version": "1"},
            "instructions": self.options.get("instructions", ""),
        }

    def ping(self, params):
        return {}

    def tools_list(self, params):
        start, size = int(params.get("cursor", 0)), self.options.get("page", 1000)
        tools = [{"name": name, "inputSchema": {"type": "object"}} for name in self.tools[start : start + size]]
        more = self.options.get("endless") or start + size < len(self.tools)
        return {"tools": tools, **({"nextCursor": str(start + size)} if more else {})}

    def tools_call(self, params):
        """Whatever the tool's name, the argument `do` says what happens."""
        arguments = dict(params.get("arguments") or {})
        result = getattr(self, "do_" + arguments.pop("do", "echo"))(params, **arguments)
        return result if isinstance(result, dict) else {"content": [{"type": "text", "text": str(result)}]}

    def do_echo(self, call, text=None):
        return call["name"] if text is None else text

    def do_result(self, call, result):
        return result

    def do_pid(self, call):
        return os.getpid()

    def do_facts(self, call):
        facts = {"env": dict(os.environ), "cwd": os.getcwd(), "argv": sys.argv[2:], "meta": call.get("_meta")}
        return json.dumps(facts | self.client)

    def do_wait(self, call, path="go", mark="waiting"):
        Path(mark).touch()
        wait_for(path)
        return os.getpid()

    def do_die(self, call, text=""):
        print(text, file=sys.stderr, flush=True)
        os._exit(7)

    def do_halve(self, call):
        return "cut \ud83d"

    def do_repeat(self, call, times):
        return "x" * times

    def do_flood(self, call, text):
        while True:
            sys.stdout.write(text * (2**20 // len(text)))

    def do_grow(self, call):
        self.tools.append("grown")
        self.send({"jsonrpc": "2.0", "method": "notifications/tools/list_changed"})
        return "grew"

    def do_ask(self, call, method, params, after=".", times=1):
        wait_for(after)
        for _ in range(times):
            number = next(self.ids)
            self.answers[number] = queue.Queue()
            self.send({"jsonrpc": "2.0", "id": number, "method": method, "params": params})
            answer = self.answers[number].get()
        return json.dumps(answer.get("result") or answer["error"])


def main(options):
    name, writing = options.get("name", "tiny"), threading.Lock()

    def send(message):
        if message:
            with writing:
                print(json.dumps(message), flush=True)

    with open(f"{name}.pids", "a") as file:
        print(os.getpid(), file=file)
    print("A banner on stdout.", flush=True)
    print(options.get("stderr", ""), file=sys.stderr, flush=True)
    if options.get("stubborn"):
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        leave_descendants(name)
    if "exit" in options and not Path("mended").exists():
        sys.exit(options["exit"])
    wait_for(options.get("waits_for", "."))
    server = Tiny(options, send)
    for line in sys.stdin:
        message = json.loads(line)
        method = message.get("method")
        if method == "server/discover" and options.get("strict"):
            sys.exit("expected initialize")
        if method == "notifications/cancelled":
            Path("cancelled").touch()
        elif method is None:
            server.answers[message["id"]].put(message)
        elif "id" in message:
            threading.Thread(target=lambda request: send(server.reply(request)), args=(message,), daemon=True).start()
    if options.get("stubborn"):
        time.sleep(600)
    os._exit(0)


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
