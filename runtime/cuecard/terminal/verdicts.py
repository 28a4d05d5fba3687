"""The results of card tests, for a person."""

from collections import Counter
from collections.abc import Iterator, Sequence

from cuecard.diagnostics import counted
from cuecard.evals.runner import Result
from cuecard.messages import Usage
from cuecard.terminal.output import one_line
from cuecard.terminal.progress import spent

Parts = Iterator[tuple[str, str]]

_MARKS = {"passed": ("✓", "help"), "failed": ("✗", "error"), "error": ("!", "error"), "stale": ("?", "warning")}
_NAME_WIDTH = 72


def verdicts(results: Sequence[Result], standing: Sequence[Result], errors: int) -> Parts:
    """A table of what has just run, why each failure failed, and totals that take in the `standing` results."""
    models = list(dict.fromkeys(each.model for each in results))
    yield from _comparison(results, models) if len(models) > 1 else _table(results)
    for result in (each for each in results if each.reasons):
        yield from _explained(result)
    if earlier := list(dict.fromkeys(each.test.id for each in standing if each.reasons)):
        yield f"\nstill failing: {one_line(', '.join(earlier), 300)}\n", "error"
    yield "\n" * bool(results), "text"
    yield from _totals(results, standing, errors)


def _label(result: Result) -> str:
    return one_line(result.test.id, _NAME_WIDTH)


def _table(results: Sequence[Result]) -> Parts:
    width = max((len(_label(each)) for each in results), default=0)
    for result in results:
        yield _MARKS[result.status]
        yield f" {_label(result):<{width}}", "text"
        cost = f"  ${result.usage.cost:.4f}" if result.usage.cost else ""
        yield (
            f"  {counted(result.steps, 'step'):>8}  {'played' if result.played else f'{result.seconds:5.1f}s'}{cost}\n",
            "quiet",
        )


def _comparison(results: Sequence[Result], models: Sequence[str | None]) -> Parts:
    rows: dict[str, list[Result]] = {}
    for result in results:
        rows.setdefault(result.test.id, []).append(result)
    width, cell = max(len("tokens"), *(len(_label(each)) for each in results)), max(10, *(len(str(m)) for m in models))
    yield " " * width + "".join(f"  {model:<{cell}}" for model in models).rstrip() + "\n", "place"
    for row in rows.values():
        yield f"{_label(row[0]):<{width}}", "text"
        for result in row:
            mark, role = _MARKS[result.status]
            yield f"  {mark} {result.status}".ljust(0 if result is row[-1] else cell + 2), role
        yield "\n", "text"
    columns = [[each for each in results if each.model == model] for model in models]
    usages = [sum((each.usage for each in column), Usage()) for column in columns]
    totals = {
        "passed": [f"{sum(each.status == 'passed' for each in column)}/{len(column)}" for column in columns],
        "tokens": [f"{usage.input_tokens + usage.output_tokens:,}" for usage in usages],
        "cost": ["unknown" if usage.cost is None else f"${usage.cost:.4f}" for usage in usages],
    }
    for name, cells in totals.items():
        yield f"{name:<{width}}" + "".join(f"  {each:<{cell}}" for each in cells).rstrip() + "\n", "place"


def _explained(result: Result) -> Parts:
    yield f"\n{result.test.at}: ", "place"
    yield result.status, _MARKS[result.status][1]
    yield f": {_label(result)}" + (f" [{result.model}]" if result.model else ""), "message"
    for reason in result.reasons:
        yield "\n  " + reason[:2000].replace("\n", "\n  "), "text"
    if result.answer is not None:
        yield f"\n  answer: {one_line(result.answer, 500)}", "quiet"
    yield "\n", "text"


def _totals(results: Sequence[Result], standing: Sequence[Result], errors: int) -> Parts:
    counts: Counter[str] = Counter(each.status for each in (*results, *standing))
    words = {"passed": "passed", "failed": "failed", "error": "with no verdict", "stale": "stale"}
    told = [f"{counts[status]:,} {words[status]}" for status in _MARKS if counts[status]] or ["no tests"]
    told += [f"{counted(errors, 'error')} in the files"] * bool(errors)
    yield ", ".join(told), "help" if set(counts) == {"passed"} and not errors else "error"
    paid, played = sum((each.spent for each in results), Usage()), sum(each.played for each in results)
    notes = [f"{len(standing):,} unchanged"] * bool(standing) + [f"{played:,} played"] * bool(played)
    notes += [spent(paid)] * bool(paid.input_tokens)
    yield "".join(f"; {note}" for note in notes), "quiet"
