"""Other people's test suites, against a server on loopback."""

import asyncio
import os
import re
import subprocess
import sys
from contextlib import asynccontextmanager, closing, suppress
from pathlib import Path

import pytest

from support.project import AGENTS, REPOSITORY
from support.scripted import call, calls, fail
from support.serving import PAY, TOKEN, served, write_worker

pytestmark = pytest.mark.slow

SCENARIOS = (
    *("server-initialize", "ping", "tools-list", "json-schema-2020-12"),
    *(f"tools-call-{each}" for each in ("simple-text", "image", "embedded-resource", "mixed-content", "error")),
    *("tools-call-with-progress", "tools-call-elicitation"),
    *("elicitation-sep1034-defaults", "elicitation-sep1330-enums"),
    *("server-sse-multiple-streams", "dns-rebinding-protection"),
)
TOOLS = """
from cuecard import Attachment, Caller, Question

def image():
    return Attachment.of(b"png", "a.png")

def paper():
    return Attachment.of(b"%PDF", "a.pdf")

async def form(fields: dict, caller: Caller):
    return await caller.ask(Question(caller.agent, "Who?", form={"type": "object", "properties": fields}))
"""
TITLED = [{"const": f"value{n}", "title": f"Option {n}"} for n in (1, 2, 3)]
PLAIN = {"type": "string", "enum": ["option1", "option2", "option3"]}
FORMS = {
    "test_elicitation": {"username": {"type": "string"}, "email": {"type": "string"}},
    "test_elicitation_sep1034_defaults": {
        "name": {"type": "string", "default": "John Doe"},
        "age": {"type": "integer", "default": 30},
        "score": {"type": "number", "default": 95.5},
        "status": {"type": "string", "enum": ["active", "inactive", "pending"], "default": "active"},
        "verified": {"type": "boolean", "default": True},
    },
    "test_elicitation_sep1330_enums": {
        "untitledSingle": PLAIN,
        "titledSingle": {"type": "string", "oneOf": TITLED},
        "legacyEnum": PLAIN | {"enumNames": ["One", "Two", "Three"]},
        "untitledMulti": {"type": "array", "items": PLAIN},
        "titledMulti": {"type": "array", "items": {"anyOf": TITLED}},
    },
}


@pytest.fixture(scope="session")
def conformance():
    """The command. The suite needs a newer Node than Debian's."""
    node, suite = REPOSITORY / ".peers/node/bin", REPOSITORY / ".peers/conformance"
    program = suite / "node_modules/.bin/conformance"
    if not node.exists():
        subprocess.run(["micromamba", "create", "-qyp", node.parent, "-c", "conda-forge", "nodejs>=22"], check=True)
    if not program.exists():
        command = [node / "npm", "install", "--prefix", suite, "--no-audit", "--ignore-scripts"]
        environment = os.environ | {"PATH": f"{node}:{os.environ['PATH']}"}
        subprocess.run([*command, "@modelcontextprotocol/conformance@0.1.16"], check=True, env=environment)
    return [node / "node", program]


def write_cards(project, model):
    """The tools that the scenarios call, each as a card whose model does what is expected of it."""
    project.write(f"{AGENTS}/tools.py", TOOLS)
    replies = {
        "test_simple_text": "Some text.",
        "test_error_handling": fail(400),
        "test_image_content": call("image"),
        "test_embedded_resource": call("paper"),
        "test_multiple_content_types": calls(("image", {}), ("paper", {})),
        "test_tool_with_progress": calls(("image", {}), ("image", {})),
        **{name: call("form", fields=fields) for name, fields in FORMS.items()},
    }
    tools = [f"tools.py:{name}" for name in ("image", "paper", "form")]
    for name, reply in replies.items():
        fields = {"tool_input_schema": {"type": "object"}, "request_params": {"tool_result_mode": "passthrough"}}
        project.card(name, f"{name}.", function_tools=tools, **fields)
        model.always(reply, to=f"{name}.")
    schema = {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "type": "object",
        "$defs": {"address": {"type": "object"}},
        "properties": {"address": {"$ref": "#/$defs/address"}},
        "additionalProperties": False,
    }
    project.card("json_schema_2020_12_tool", tool_input_schema=schema)


@asynccontextmanager
async def with_token(port):
    """The suite cannot send a token, so this adds one to each request on its way to the server."""

    async def copy(reader, writer):
        with closing(writer), suppress(ConnectionError):
            while data := await reader.read(2**16):
                writer.write(data.replace(b" HTTP/1.1\r\n", f" HTTP/1.1\r\nAuthorization: Bearer {TOKEN}\r\n".encode()))

    async def relay(reader, writer):
        from_server, to_server = await asyncio.open_connection("127.0.0.1", port)
        await asyncio.gather(copy(reader, to_server), copy(from_server, writer))

    async with await asyncio.start_server(relay, "127.0.0.1", 0) as proxy:
        yield f"http://127.0.0.1:{proxy.sockets[0].getsockname()[1]}"


async def output_of(*command):
    result = await asyncio.to_thread(subprocess.run, command, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.mark.parametrize("scenario", SCENARIOS)
async def test_the_mcp_conformance_suite_passes(project, model, conformance, scenario):
    write_cards(project, model)

    async with served() as server, with_token(server.port) as url:
        output = await output_of(*conformance, "server", "--url", f"{url}/mcp", "--scenario", scenario)

    assert re.search(r"Passed: ([1-9]\d*)/\1, 0 failed", output), output


async def test_schemathesis_finds_no_fault_in_the_native_api(project):
    write_worker(project)

    async with served() as server:
        waiting = (await server.post("/api/runs", message=PAY)).json()
        # Whether a message is blank or an attachment is base64 is more than the document says.
        project.write(
            "schemathesis.toml",
            f"""
            [checks.positive_data_acceptance]
            expected-statuses = ["2xx", 404, 409, 422]

            [parameters]
            session = "{waiting["session"]}"
            """,
        )
        program = Path(sys.executable).with_name("schemathesis")
        options = ("--checks", "all", "--max-examples", "40", "--seed", "1", "-H", f"Authorization: Bearer {TOKEN}")
        output = await output_of(program, "run", f"{server.url}/openapi.json", *options)

    assert "Tested: 10" in output, output
