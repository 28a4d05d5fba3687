import asyncio
import json
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from cuecard import Runtime
from cuecard.telemetry import exporting
from support.scripted import call, fail


async def traced(*messages):
    provider, spans = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(spans))
    async with Runtime() as runtime:
        with exporting(runtime, provider):
            await asyncio.gather(*(runtime.run("a", each) for each in messages), return_exceptions=True)
    return spans.get_finished_spans()


def tree(spans, parent=None):
    children = (each for each in spans if (each.parent and each.parent.span_id) == parent)
    return [(each.name, *tree(spans, each.context.span_id)) for each in children]


@pytest.fixture
def collector():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            server.received.append((self.path, self.headers, ExportTraceServiceRequest.FromString(body)))
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.received, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


async def test_turns_at_the_same_time_each_make_a_tree_that_holds_no_content(project, model):
    project.card("a", "", type="chain", sequence=["boss"])
    project.card("boss", "Lead.", agents=["kid"])
    project.card("kid", "Work.")
    model.always(lambda r: "private answer" if r.results else call("agent__kid", message="private task"), to="Lead.")
    model.always("private result", to="Work.")

    spans = await traced("private one", "private two")

    chat = ("chat scripted",)
    assert tree(spans) == [("invoke_agent a", ("invoke_agent boss", chat, ("execute_tool agent__kid", chat), chat))] * 2
    assert len({(each.context.trace_id, each.attributes["gen_ai.conversation.id"]) for each in spans}) == 2
    assert spans[0].attributes.items() >= {
        ("gen_ai.operation.name", "chat"),
        ("gen_ai.provider.name", "generic"),
        ("gen_ai.request.model", "scripted"),
        ("gen_ai.usage.input_tokens", 10),
    }
    assert not any("private" in each.to_json() for each in spans)


async def test_a_failure_ends_every_span_and_tells_only_its_kind(project, model):
    project.card("a")
    model.will(fail(500, "private cause", retry_after="0"), fail(400, "private cause"))

    spans = await traced("Hi")

    assert [(each.name, each.attributes["error.type"], each.status.is_ok) for each in spans] == [
        ("chat scripted", "model_error", False),
        ("invoke_agent a", "run_error", False),
    ]
    assert [each.name for each in spans[0].events] == ["cuecard.model_retried"]
    assert not any("private" in each.to_json() for each in spans)


async def test_content_is_exported_when_asked_for_but_never_a_secret(project, mailer, monkeypatch):
    monkeypatch.setenv("MAIL_TOKEN", "t0p-s3cret-value")
    project.config(otel={"capture_content": True})
    project.card("a", model="passthrough", function_tools="mail.py:send")

    spans = await traced('***CALL_TOOL send {"to": "ada"}')

    assert spans[1].attributes["gen_ai.tool.call.arguments"] == '{"to": "ada"}'
    [answer] = json.loads(spans[-1].attributes["gen_ai.output.messages"])
    assert answer["parts"][0]["content"].endswith("outbox [secret]")
    assert not any("s3cret" in each.to_json() for each in spans)


def test_a_command_exports_to_the_collector_before_it_exits(project, collector, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url)
    project.config(otel={"enabled": True, "headers": {"x-team": "cards"}})

    done = project.run("go", "--model", "passthrough", "-m", "Hi")

    [(path, headers, request)] = collector.received
    [sent] = request.resource_spans
    assert (done.stdout, path, headers["x-team"]) == ("Hi\n", "/v1/traces", "cards")
    assert {each.key: each.value.string_value for each in sent.resource.attributes}["service.name"] == "cuecard"
    assert [span.name for span in sent.scope_spans[0].spans] == ["chat passthrough", "invoke_agent agent"]


def test_unless_it_is_enabled_nothing_is_exported_or_even_imported(project, collector, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url)
    command = [sys.executable, "-X", "importtime", "-m", "cuecard", "go", "--model", "passthrough", "-m", "Hi"]

    done = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL, timeout=120)

    assert (done.stdout, collector.received) == ("Hi\n", [])
    assert "opentelemetry" not in done.stderr
