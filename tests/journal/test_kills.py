"""kill -9 at seeded random moments of a nested workflow."""

import random
import signal
from collections import Counter

import pytest

from support.project import AGENTS
from support.scripted import call

COUNT = "def count(mark):\n    with open('marks', 'a') as file:\n        print(mark, file=file)\n    return mark\n"


def answer(request):
    who, topic = request.instructions, request.texts[0][:3]
    if len(request.results) == (1 if who.startswith("lead") else 2):
        return f"{who[:2]}{who[-1]}"
    if who.startswith("lead"):
        return call("agent__worker", message=f"{who[-1]}{topic[:2]}")
    return call("count", mark=f"{topic}{len(request.results)}")


@pytest.mark.parametrize("kills", [4, pytest.param(200, marks=pytest.mark.slow)])
def test_no_finished_step_is_lost_or_repeated(project, model, kills):
    project.card("flow", type="chain", sequence=["both", "lead3"], default=True)
    project.card("both", type="parallel", fan_out=["lead1", "lead2"], include_request=False)
    for name in ("lead1", "lead2", "lead3"):
        project.card(name, name, agents=["worker"])
    project.card("worker", "worker", function_tools="t.py:count")
    project.write(f"{AGENTS}/t.py", COUNT)
    model.always(answer)
    moments, marks = random.Random(8), project.root / "marks"

    while kills > 0:
        marks.write_text("")
        model.requests.clear()
        arguments, seen, killed = ("-m", "Go"), set(), 0
        while True:
            run = project.start("go", "--json", *arguments)
            # The first event comes before the turn is in the journal.
            lines = [run.stdout.readline() for _ in range(moments.randint(2, 70))]
            for _ in range(moments.randint(0, 20_000)):
                pass  # So that the kill does not always land right after an event.
            run.send_signal(signal.SIGKILL if kills > 0 else signal.SIGCONT)
            run.communicate()
            asked = [(each.instructions, *map(str, each.texts)) for each in model.requests]
            if run.returncode == 0:
                break
            assert run.returncode == -signal.SIGKILL, lines
            kills, killed, arguments, seen = kills - 1, killed + 1, ("--resume",), seen | set(asked)

        assert project.run("go", "--resume").stdout == "le3\n"
        assert set(Counter(marks.read_text().split()).values()) <= {1}
        # A kill can cost only what was in flight, which is at most one step in each of two branches.
        assert len(marks.read_text().split()) >= 6 - 2 * killed
        assert len(set(asked)) == 15
        assert len(asked) <= 15 + 2 * killed
        finished = project.run("sessions", "export").stdout.count('"kind":"step_finished"')
        assert finished == 24
