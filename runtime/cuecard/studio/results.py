"""The verdicts of card tests and the cost of model calls, summed by card version, agent and model."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

from cuecard.journal.records import Record
from cuecard.journal.store import Journal

MOST_VERDICTS = 1_000
MOST_STEPS = 10_000
_BARS = 12

# What something is filed under in each chart, and what it adds there.
Fact = tuple[dict[str, str], dict[str, float]]


def summary(journal: Journal) -> dict[str, Any]:
    verdicts = [(each, each.data.get("model") or "unknown") for each in journal.latest(["tested"], MOST_VERDICTS)]
    latest: dict[tuple[str, ...], dict[str, Any]] = {}
    for record, model in verdicts:
        row = {**record.data, **_under(record, model), "session": record.session, "at": record.at}
        latest.setdefault((record.agent, record.data["test"], model), row)
    passes: list[Fact] = [
        (_under(record, model), {"tests": 1, "passed": record.data["verdict"] == "passed"})
        for record, model in verdicts
    ]
    return {
        "tests": sorted(latest.values(), key=lambda row: (row["verdict"] == "passed", row["agent"], row["test"])),
        "passes": _charts(passes),
        "spending": _charts(list(_spending(journal))),
    }


def _spending(journal: Journal) -> Iterator[Fact]:
    records = journal.latest(["step_started", "step_finished"], 2 * MOST_STEPS)
    models = {(each.turn, each.step): each.data["model"] for each in records if "model" in each.data}
    for record in records:
        if (usage := record.data.get("usage")) and (model := models.get((record.turn, record.step))):
            spent = {"tokens": usage["input_tokens"] + usage["output_tokens"]}
            yield _under(record, model), spent | ({} if usage["cost"] is None else {"cost": usage["cost"]})


def _under(record: Record, model: str) -> dict[str, str]:
    return {"version": record.snapshot[:8], "agent": record.agent, "model": model}


def _charts(facts: list[Fact]) -> dict[str, list[dict[str, Any]]]:
    """Each has bars for the names that were seen last."""
    sums: dict[str, dict[str, Counter[str]]] = defaultdict(lambda: defaultdict(Counter))
    for names, amounts in facts:
        for chart, name in names.items():
            sums[chart][name].update(amounts)
    return {chart: [{"name": name, **total} for name, total in bars.items()][:_BARS] for chart, bars in sums.items()}
