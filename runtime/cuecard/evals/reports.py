"""Results for programs to read: JSON and JUnit XML."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from cuecard.diagnostics import Diagnostic, printable, short_path
from cuecard.evals.runner import Result


def as_json(results: Sequence[Result], problems: Sequence[Diagnostic]) -> str:
    tests = [
        {
            "card": result.test.card,
            "name": result.test.name,
            "file": short_path(result.test.at.file),
            "line": result.test.at.line,
            **{name: getattr(result, name) for name in ("model", "status", "reasons", "answer", "steps", "played")},
            "usage": asdict(result.usage),
            "spent": asdict(result.spent),
            "seconds": round(result.seconds, 3),
            "session": result.session,
        }
        for result in results
    ]
    counts = dict.fromkeys(("passed", "failed", "error", "stale"), 0) | Counter(each.status for each in results)
    return json.dumps({"counts": counts, "tests": tests, "diagnostics": [each.as_json() for each in problems]})


def as_junit(results: Sequence[Result], problems: Sequence[Diagnostic]) -> str:
    root = Element("testsuites", name="cuecard")
    suites: dict[str, Element] = {}

    def add(group: str, name: str, **facts: str) -> Element:
        if group not in suites:
            suites[group] = SubElement(root, "testsuite", name=group)
        return SubElement(suites[group], "testcase", facts, classname=group, name=name)

    for result in results:
        test = result.test
        group = f"{test.card} [{result.model}]" if result.model else test.card
        case = add(
            group, test.name, file=short_path(test.at.file), line=str(test.at.line), time=f"{result.seconds:.3f}"
        )
        if result.reasons:
            tag = "failure" if result.status == "failed" else "error"
            SubElement(case, tag, message=result.reasons[0], type=result.status).text = "\n".join(result.reasons)
        if result.answer:
            SubElement(case, "system-out").text = result.answer
    for problem in problems:  # A card that does not load must not look like a card with no failures.
        case = add("files", str(problem.at or problem.code))
        SubElement(case, "error", message=problem.message, type=problem.code).text = str(problem)
    for element in (root, *suites.values()):
        for count, tag in {"tests": "testcase", "failures": "failure", "errors": "error"}.items():
            element.set(count, str(len(element.findall(f".//{tag}"))))
    indent(root)
    # XML cannot hold control characters or these two, even escaped.
    text = re.sub("[\ufffe\uffff]", "\ufffd", printable(tostring(root, encoding="unicode")))
    return text.encode("ascii", "xmlcharrefreplace").decode()
