"""A session as one HTML page that loads nothing and runs nothing."""

from collections.abc import Sequence
from html import escape

from cuecard.journal.records import SessionRow
from cuecard.journal.trace import TraceStep, TraceTurn
from cuecard.terminal.progress import spent
from cuecard.terminal.sessions import SHORT_ID, step_facts, when

_HEAD = """<!doctype html>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<style>
:root { color-scheme: light dark; --line: #8884; --quiet: #888 }
body { font: 16px/1.5 system-ui, sans-serif; max-width: 52rem; margin: 2rem auto; padding: 0 1rem }
h1 { font-size: 1.4rem; margin-bottom: 0 }
section { border-top: 1px solid var(--line); margin-top: 1.5rem; padding-top: 1rem }
small, summary span { color: var(--quiet) }
.said, .answer, pre { white-space: pre-wrap; overflow-wrap: anywhere }
.said { background: #8882; border-radius: .5rem; padding: .6rem .9rem }
details { font: 13px/1.7 ui-monospace, monospace; border-left: 2px solid var(--line); padding-left: .6rem }
summary { cursor: pointer }
.failed { color: #d33 }
</style>"""


def session_page(row: SessionRow, turns: Sequence[TraceTurn]) -> str:
    title = escape(row.name or row.title[:80] or row.id)
    heading = f"<title>{title}</title>\n<h1>{title}</h1>\n<small>session {escape(row.id)}</small>"
    return "\n".join((_HEAD, heading, *map(_turn, turns), ""))


def _turn(turn: TraceTurn) -> str:
    facts = (turn.agent, when(turn.at), f"{turn.seconds:.1f}s", spent(turn.usage), f"cards {turn.snapshot[:SHORT_ID]}")
    return (
        f'<section><small>{escape(" · ".join(facts))}</small>\n<p class="said">{escape(turn.input or "/compact")}</p>\n'
        + "\n".join(map(_step, turn.steps))
        + f'\n<p class="answer {escape(turn.status)}">{escape(turn.output or turn.status)}</p></section>'
    )


def _step(step: TraceStep) -> str:
    body = "".join(f"<pre>{escape(text)}</pre>" for text in (step.arguments, step.output) if text)
    return (
        f'<details style="margin-left: {step.depth * 1.2:g}rem"><summary class="{"failed" * step.failed}">'
        f"{escape(step.name)} <span>{escape(step.path)} · {escape(step_facts(step))}</span></summary>{body}</details>"
    )
