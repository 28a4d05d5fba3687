"""The examples in the manual, and the tests of the example cards."""

import json
import re
import shlex
import shutil

from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from cuecard import Runtime
from cuecard.evals.runner import Runner
from cuecard.evals.suite import load_suite
from support.project import AGENTS, CONFIG, REPOSITORY
from support.scripted import call, calls


def examples(page):
    return dict(re.findall(r"(?s)```(\w+)\n(.*?)```", (REPOSITORY / "docs" / page).read_text()))


async def test_the_cases_in_the_manual_pass(project, model, run_tests):
    for kind, name in {"markdown": "weather.md", "yaml": "weather.test.yaml", "csv": "cities.csv"}.items():
        project.write(f"{AGENTS}/{name}", examples("testing.md")[kind])
    project.write(f"{AGENTS}/weather.py", "def forecast(city: str) -> str:\n    raise NotImplementedError")
    project.card("grader", "Grade.", tool_only=True)
    model.always('{"reason": "It owns up.", "passed": true}', to="Grade.")
    model.always(lambda r: r.results[0] if r.results else call("forecast", city=r.last.split()[-1].rstrip("?")))

    assert [each.status for each in await run_tests()] == ["passed"] * 4


def test_the_batch_in_the_manual_runs(project):
    project.write("reviews.csv", examples("batch.md")["csv"])

    done = project.run(*shlex.split(examples("batch.md")["sh"])[1:], "--model", "passthrough")

    first, _ = map(json.loads, (project.root / "results.jsonl").read_text().splitlines())
    assert (done.returncode, first["output"]) == (0, "Good or bad? Arrived broken, and late.")


async def test_a_turn_lies_under_the_span_of_the_application(project):
    project.card("a", model="passthrough")
    project.write(CONFIG, examples("telemetry.md")["yaml"])
    exec(examples("telemetry.md")["python"], example := {})
    provider, spans = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(spans))

    with provider.get_tracer("shop").start_as_current_span("request") as request:
        await example["answer"]("Hi", provider)

    assert spans.get_finished_spans()[1].parent == request.context
    assert Runtime().diagnostics == []


async def test_the_example_cards_have_tests_that_a_right_answer_passes(project, model):
    shutil.copytree(REPOSITORY / "cards", project.root / "cards")

    def answering(*wanted):
        return lambda request: " ".join(request.results) if request.results else calls(*wanted)

    def maintainer(request):
        why = request.texts[0].startswith("Why")
        return answering(("historian", {"question": "Why?"}) if why else ("surveyor", {"message": "Size?"}))(request)

    commits = ("recent_commits", {"path": "src/prices.py"}), ("show_commit", {"commit": "4f9c2ab"})
    model.always(maintainer, to="You help")
    model.always(answering(*commits), to="Your message is JSON")
    model.always(answering(("count_lines", {"folder": "src"})), to="Measure")
    model.always(lambda r: "stats.py:2 divides by zero" if "stats" in r.last else "Nothing.", to="You review")

    async with Runtime(["cards/agents"], ["cards/tools"]) as runtime:
        suite = load_suite(runtime.live.registry)
        results = await Runner(runtime).run([test for test in suite.tests if test.card != "librarian"])  # Needs Node.

    assert suite.problems == []
    assert [each.reasons for each in results] == [[]] * 6
