"""Saved sessions described for a person, as pieces of text and their roles."""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

from cuecard.diagnostics import counted
from cuecard.journal.records import SessionRow
from cuecard.journal.steps import Approval
from cuecard.journal.trace import TraceStep, TraceTurn
from cuecard.terminal.output import one_line
from cuecard.terminal.progress import spent

if TYPE_CHECKING:
    from cuecard.app.replay import Replay

Parts = Iterator[tuple[str, str]]
SHORT_ID = 8


def when(at: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(at))


def short(session: str) -> str:
    return session[:SHORT_ID] if len(session) >= 32 else session


def session_table(rows: Sequence[SessionRow], excerpts: Sequence[str] = ()) -> Parts:
    lines = [("ID", "UPDATED", "AGENT", "TURNS", "TOKENS", "COST", "STATUS", "ABOUT")]
    for row, about in zip(rows, excerpts or map(_about, rows), strict=True):
        cost = "-" if row.cost is None else f"${row.cost:.4f}"
        cells = (short(row.id), when(row.updated), one_line(row.agent, 24), str(row.turns), f"{row.tokens:,}", cost)
        lines.append((*cells, row.status, one_line(about, 100 if excerpts else 50)))
    widths = [max(len(line[column]) for line in lines) for column in range(8)]
    for number, line in enumerate(lines):
        text = "  ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)).rstrip()
        yield ("\n" if number else "") + text, "text" if number else "place"


def session_tree(rows: Iterable[SessionRow], current: str) -> Parts:
    """The session with all that it was forked from, and all their forks."""
    by_id = {row.id: row for row in rows}
    forks = defaultdict(list)
    for row in by_id.values():
        forks[row.forked_from].append(row)
    root = by_id[current]
    while root.forked_from in by_id:
        root = by_id[root.forked_from]
    waiting = [(root, 0)]
    while waiting:
        row, depth = waiting.pop()
        yield ("\n" if depth else "") + "  " * (depth - 1) + "└ " * bool(depth), "quiet"
        yield f"{short(row.id)}  {one_line(_about(row), 50)}", "place" if row.id == current else "text"
        yield f"  {counted(row.turns, 'turn')}{', this one' if row.id == current else ''}", "quiet"
        waiting += ((fork, depth + 1) for fork in forks[row.id])


def trace_lines(row: SessionRow, turns: Sequence[TraceTurn]) -> Parts:
    yield f"session {row.id}", "place"
    yield (
        "".join(
            f"  {each}"
            for each in (row.name, row.status, row.forked_from and f"forked from {short(row.forked_from)}")
            if each
        ),
        "quiet",
    )
    for number, turn in enumerate(turns, 1):
        yield f"\n\nturn {number}  {turn.agent}", "place"
        yield f"  {when(turn.at)}  {turn.seconds:.1f}s  {spent(turn.usage)}  cards {turn.snapshot[:SHORT_ID]}", "quiet"
        yield f"\n> {one_line(turn.input, 400) or '/compact'}", "text"
        for step in turn.steps:
            yield f"\n  {'  ' * step.depth}{step.path}  ", "quiet"
            yield one_line(f"{step.name} {step.arguments}", 80), "text"
            yield f"  {step_facts(step)}", "quiet"
            if step.output and (step.failed or step.kind != "model"):
                yield (
                    f"  {'✗' if step.failed else '→'} {one_line(step.output, 80)}",
                    "error" if step.failed else "quiet",
                )
        yield f"\n{one_line(turn.output, 400) or f'({turn.status})'}", "error" if turn.status == "failed" else "text"


def step_facts(step: TraceStep) -> str:
    return ", ".join(
        filter(
            None,
            (
                "not ended" if step.seconds is None else f"{step.seconds:.2f}s",
                spent(step.usage) if step.usage else None,
            ),
        )
    )


def approval_lines(approval: Approval) -> Parts:
    question = approval.question
    yield f"{approval.id}  {question.agent}: {question.text}", "place"
    yield f"  session {short(approval.session)}", "quiet"
    yield "".join(f"\n    {line}" for line in question.detail.splitlines()), "text"


def replay_lines(report: "Replay") -> Parts:
    from cuecard.app.replay import diff

    if report.parted_at:
        yield "the runs part at turn {}, step {}".format(*report.parted_at), "place"
        yield from _coloured(report.difference)
    else:
        yield "every model request is as it was recorded", "place"
    for number, (then, now) in enumerate(report.answers, 1):
        if then != now:
            yield from _coloured(diff(f"answer {number}", then, now))
    yield f"\n\n{counted(report.calls_reused, 'model call')} saved ({spent(report.saved)})", "help"
    yield f"; {report.calls_made:,} made ({spent(report.spent)})", "text"
    if report.tools_withheld:
        yield f"\n{counted(report.tools_withheld, 'new tool call')} not run; --live-tools runs tools", "warning"
    yield f"\nthe replay is session {short(report.session)}", "quiet"


def _coloured(diff: str) -> Parts:
    for line in diff.splitlines():
        yield f"\n{line}", {"-": "bad", "+": "good"}.get(line[:1], "quiet")


def _about(row: SessionRow) -> str:
    return f"{row.name}: {row.title}" if row.name else row.title
