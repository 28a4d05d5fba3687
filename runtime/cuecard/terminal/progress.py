"""A run's events as lines of a log."""

import json
import sys

from cuecard.diagnostics import counted
from cuecard.events import (
    Compacted,
    Event,
    GuardrailTripped,
    HandedOff,
    MemberStarted,
    ModelRetried,
    ServerFailed,
    StepEvent,
    ToolFinished,
    ToolStarted,
    TurnFinished,
)
from cuecard.messages import Usage
from cuecard.terminal.output import one_line, write_parts


def log_trouble(event: Event) -> None:
    """Only what should be known even under `--quiet`."""
    if isinstance(event, ServerFailed):
        text = f": `{event.agent}` goes on without some tools: {event.error}"
        write_parts([("warning", "warning"), (text, "text")], sys.stderr)


def log_progress(event: Event) -> None:
    log_trouble(event)
    match event:
        case ToolStarted():
            arguments = one_line(json.dumps(event.arguments, ensure_ascii=False), 100)
            parts = [(f"{_indent(event)}{event.agent} → {event.tool} ", "text"), (arguments, "quiet")]
        case ToolFinished(failed=True):
            parts = [(f"{_indent(event)}✗ {event.tool}", "error"), (f" {one_line(event.output, 600)}", "text")]
        case ToolFinished():
            parts = [(f"{_indent(event)}✓ {event.tool} {event.seconds:.1f}s", "quiet")]
        case MemberStarted():
            parts = [(f"{_indent(event)}{event.agent} → {event.member}", "text")]
        case HandedOff():
            parts = [(f"{event.agent} passes the conversation to {event.to}", "text")]
        case GuardrailTripped():
            parts = [(f"guardrail: {event.check} on the {event.stage} of {event.agent}, {event.action}", "warning")]
        case Compacted():
            parts = [(f"{event.agent}: {counted(event.messages, 'message')} summarised", "quiet")]
        case ModelRetried():
            parts = [("retry", "warning"), (f": {event.error}; trying `{event.model}` in {event.delay:.1f}s", "text")]
        case TurnFinished() if event.usage.input_tokens:
            parts = [("\n".join(f"{agent}: {spent(usage)}" for agent, usage in event.usage_by_agent.items()), "quiet")]
        case _:
            return
    write_parts(parts, sys.stderr)


def spent(usage: Usage) -> str:
    cached = f" ({usage.cache_read_tokens:,} cached)" if usage.cache_read_tokens else ""
    cost = "" if usage.cost is None else f", ${usage.cost:.4f}"
    return f"{counted(usage.input_tokens, 'token')} in{cached}, {usage.output_tokens:,} out{cost}"


def _indent(event: StepEvent) -> str:
    # A step's path is the agent, then a round and a call for each level.
    return "  " * (event.step.count("/") // 2 - 1)
