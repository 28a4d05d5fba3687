"""An MCP server on stdio with no library under it, so that its own start is no part of a measurement."""

import json
import sys

NUMBERS = {"type": "object", "properties": {"a": {"type": "integer"}, "b": {"type": "integer"}}}
RESULTS = {
    "initialize": lambda _: {
        "protocolVersion": "2025-11-25",
        "capabilities": {"tools": {}},
        "serverInfo": {"name": "adding", "version": "1"},
    },
    "ping": lambda _: {},
    "tools/list": lambda _: {"tools": [{"name": "add", "description": "Adds.", "inputSchema": NUMBERS}]},
    "tools/call": lambda params: {"content": [{"type": "text", "text": str(sum(params["arguments"].values()))}]},
}

for request in map(json.loads, sys.stdin):
    if "id" in request:
        known = RESULTS.get(request["method"])
        outcome = {"result": known(request.get("params"))} if known else {"error": {"code": -32601, "message": "No"}}
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **outcome}), flush=True)
