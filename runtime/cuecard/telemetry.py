"""Turns events into OpenTelemetry spans, named and described as the GenAI conventions say."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar

from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk import resources
from opentelemetry.sdk import trace as sdk
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.sampling import ParentBasedTraceIdRatio
from opentelemetry.trace import Span, SpanKind, StatusCode, TracerProvider

from cuecard import __version__, events
from cuecard.app import Runtime
from cuecard.messages import Usage
from cuecard.project.config import Otel

# Where the conventions name a provider otherwise than cuecard or litellm does.
_PROVIDERS = {
    "azure": "azure.ai.openai",
    "bedrock": "aws.bedrock",
    "gemini": "gcp.gemini",
    "google": "gcp.gemini",
    "googleoai": "gcp.gemini",
    "mistral": "mistral_ai",
    "responses": "openai",
    "codexresponses": "openai",
    "vertex_ai": "gcp.vertex_ai",
    "xai": "x_ai",
}


@contextmanager
def exporting(runtime: Runtime, provider: TracerProvider | None = None) -> Iterator[None]:
    """Traces every turn in the block, to your own provider or else to the collector that the config names."""
    settings = runtime.snapshot.settings
    config = settings.config.otel or Otel()
    settings.variables.require(config)
    own = None if provider else _provider(config)
    tracer = trace.get_tracer("cuecard", __version__, provider or own)
    # A step's event does not say whose it is, but it is emitted in the task of its turn, or one started from there.
    current: ContextVar[_Trace | None] = ContextVar("trace", default=None)

    def listen(event: events.Event) -> None:
        if isinstance(event, events.TurnStarted):
            current.set(_Trace(tracer, event, config.capture_content))
        elif turn := current.get():
            turn.read(event)

    stop = runtime.subscribe(listen)
    try:
        yield
    finally:
        stop()
        if own:
            own.shutdown()


def _provider(config: Otel) -> sdk.TracerProvider:
    """What the config leaves out, the SDK takes from the OTEL_* variables."""
    resource = resources.Resource.create()
    if config.service_name or str(resource.attributes[resources.SERVICE_NAME]).startswith("unknown_service"):
        resource = resource.merge(resources.Resource({resources.SERVICE_NAME: config.service_name or "cuecard"}))
    sampler = None if config.sample_rate is None else ParentBasedTraceIdRatio(config.sample_rate)
    provider = sdk.TracerProvider(sampler, resource, shutdown_on_exit=False)
    exporter = OTLPSpanExporter(config.otlp_endpoint, headers=config.headers or None)
    provider.add_span_processor(BatchSpanProcessor(exporter))
    return provider


class _Trace:
    """The spans of one turn that are still open, by the path of their step."""

    def __init__(self, tracer: trace.Tracer, event: events.TurnStarted, with_content: bool) -> None:
        self._tracer, self._session, self._with_content = tracer, event.session, with_content
        self._open: dict[str, Span] = {}
        facts = {"gen_ai.agent.name": event.agent, "cuecard.snapshot": event.snapshot}
        turn = self._start("", "invoke_agent", event.agent, facts)
        self._content(turn, "gen_ai.input.messages", [_message("user", event.text)])

    def read(self, event: events.Event) -> None:
        match event:
            case events.ModelStarted():
                provider, model = _split(event.model)
                facts = {"gen_ai.provider.name": provider, "gen_ai.request.model": model}
                self._start(event.step, "chat", model, facts | {"gen_ai.agent.name": event.agent}, SpanKind.CLIENT)
            case events.ModelFinished() if span := self._open.get(event.step):
                span.set_attributes({"gen_ai.response.model": _split(event.model)[1], **_usage(event.usage)})
                self._content(span, "gen_ai.output.messages", [_message("assistant", event.text, finish_reason="stop")])
                self._end(event.step)
            case events.ToolStarted():
                facts = {"gen_ai.tool.name": event.tool, "gen_ai.tool.type": "function"}
                span = self._start(event.step, "execute_tool", event.tool, facts | {"gen_ai.agent.name": event.agent})
                self._content(span, "gen_ai.tool.call.arguments", event.arguments)
            case events.ToolFinished() if span := self._open.get(event.step):
                if not event.failed:
                    self._content(span, "gen_ai.tool.call.result", event.output)
                self._end(event.step, "tool_error" if event.failed else "", event.output)
            case events.MemberStarted():
                self._start(event.step, "invoke_agent", event.member, {"gen_ai.agent.name": event.member})
            case events.MemberFinished():
                self._end(event.step, "run_error" if event.failed else "")
            case events.TurnFinished() if span := self._open.get(""):
                span.set_attributes(_usage(event.usage))
                self._content(span, "gen_ai.output.messages", [_message("assistant", event.text, finish_reason="stop")])
                self._end("")
            case events.TurnFailed():
                kind = "interrupted" if event.interrupted else "waiting" if event.waiting else "run_error"
                self._end("", kind, event.error)
            case events.ModelRetried() | events.HandedOff() | events.GuardrailTripped() | events.ServerFailed():
                facts = event.model_dump(exclude={"type", "step", *(() if self._with_content else ("error",))})
                if span := self._around(event.step):
                    span.add_event(f"cuecard.{event.type}", facts)

    def _start(
        self, step: str, operation: str, subject: str, facts: Mapping[str, str], kind: SpanKind = SpanKind.INTERNAL
    ) -> Span:
        parent = self._around(step)
        facts = {"gen_ai.operation.name": operation, "gen_ai.conversation.id": self._session, **facts}
        context = trace.set_span_in_context(parent) if parent else None
        span = self._open[step] = self._tracer.start_span(f"{operation} {subject}", context, kind, facts)
        span.set_attributes({"cuecard.step": step} if step else {})
        return span

    def _end(self, step: str, error: str = "", detail: str = "") -> None:
        """A model call that fails has no event of its own: it is what is still open under a step that ends."""
        for path in [path for path in reversed(self._open) if not step or f"{path}/".startswith(f"{step}/")]:
            span = self._open.pop(path)
            if kind := error if path == step else error if error == "interrupted" else "model_error":
                span.set_attribute("error.type", kind)
                span.set_status(StatusCode.ERROR, detail if error and self._with_content else None)
            span.end()

    def _around(self, step: str) -> Span | None:
        while step and step not in self._open:
            step = step.rpartition("/")[0]
        return self._open.get(step)

    def _content(self, span: Span, name: str, value: object) -> None:
        if self._with_content:
            span.set_attribute(name, value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))


def _split(name: str) -> tuple[str, str]:
    """`provider.model` or `provider/model`, where the model may hold either mark."""
    found = re.fullmatch(r"(\w+)[./](.+)", name)
    return (_PROVIDERS.get(found[1], found[1]), found[2]) if found else ("cuecard", name)


def _usage(usage: Usage) -> dict[str, float]:
    counts = {
        "gen_ai.usage.input_tokens": usage.input_tokens,
        "gen_ai.usage.output_tokens": usage.output_tokens,
        "gen_ai.usage.cache_read.input_tokens": usage.cache_read_tokens or None,
        "gen_ai.usage.cache_creation.input_tokens": usage.cache_write_tokens or None,
        "cuecard.usage.cost": usage.cost,
    }
    return {name: count for name, count in counts.items() if count is not None}


def _message(role: str, text: str, **more: str) -> dict[str, object]:
    return {"role": role, "parts": [{"type": "text", "content": text}], **more}
