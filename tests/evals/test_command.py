import json
from xml.etree import ElementTree

from support.project import AGENTS

CASES = [{"name": "echoes", "input": "Hi", "expect": "hi"}, {"name": "shouts", "input": "<\x1b[2J&", "expect": "HEY"}]


def test_a_failure_is_explained_on_the_screen_and_in_junit_xml(project):
    project.card("a", model="passthrough", tests=CASES)

    done = project.run("test", "--format", "junit", "-o", "reports/cards.xml")

    assert done.returncode == 1
    assert "✓ a: echoes" in done.stdout
    assert "a.md:3:" in done.stdout
    assert "the answer does not contain `HEY`" in done.stdout
    assert done.stdout.endswith("1 passed, 1 failed\n")
    assert "\x1b" not in done.stdout
    root = ElementTree.parse(project.root / "reports/cards.xml").getroot()
    assert (root.get("tests"), root.get("failures"), root.get("errors")) == ("2", "1", "0")
    assert root.find("testsuite/testcase[@name='shouts']/failure").text == "the answer does not contain `HEY`"


def test_a_broken_card_fails_the_run_although_the_other_tests_pass(project):
    project.card("a", model="passthrough", tests=CASES)
    project.write(f"{AGENTS}/b.md", "---\ntools: [\n---\n")

    done = project.run("test", "-k", "ECHO", "--format", "json")

    report = json.loads(done.stdout)
    assert done.returncode == 2
    assert [(each["name"], each["status"]) for each in report["tests"]] == [("echoes", "passed")]
    assert [each["code"] for each in report["diagnostics"]] == ["yaml-syntax"]


def test_no_tests_is_not_a_pass(project):
    project.card("a")

    done = project.run("test")

    assert done.returncode == 2
    assert "there are no tests to run" in done.stderr


def test_models_stand_side_by_side(project):
    project.card("a", tests=[{"name": "echoes", "input": "Hello", "expect": "hello"}])

    done = project.run("test", "--model", "passthrough,playback")

    assert [line.split() for line in done.stdout.splitlines()[:3]] == [
        ["passthrough", "playback"],
        ["a:", "echoes", "✓", "passed", "✗", "failed"],
        ["passed", "1/1", "0/1"],
    ]
