"""What every benchmark here shares: taking a time, and printing a table."""

import compileall
import re
import statistics
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

# pip does this for an installed package, as for every peer, but not for one that runs from a checkout.
compileall.compile_dir(Path(__file__).parents[1] / "runtime", quiet=1)


def median_seconds(work: Callable[[], object], runs: int = 5) -> float:
    times = []
    for _ in range(runs):
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return statistics.median(times)


def duration(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 1 else f"{seconds * 1000:.{1 if seconds < 0.1 else 0}f} ms"


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """In Markdown, with columns that also line up in a terminal."""
    cells = [list(header), *([str(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join("| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in cells)


def write_between_markers(page: Path, name: str, text: str) -> None:
    """Replaces what stands between `<!-- name -->` and `<!-- /name -->`."""
    start, end = f"<!-- {name} -->", f"<!-- /{name} -->"
    new, found = re.subn(f"(?s){start}.*?{end}", lambda _: f"{start}\n{text}\n{end}", page.read_text())
    if not found:
        raise SystemExit(f"{page} has no {start} ... {end}")
    page.write_text(new)
