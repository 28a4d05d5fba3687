"""Random edits, breakages, renames and deletions, with turns running through them."""

import asyncio
import shutil
import tempfile
from graphlib import TopologicalSorter
from itertools import count
from pathlib import Path

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from cuecard import Runtime
from cuecard.diagnostics import errors_in
from support import turnstile
from support.project import Project

NAMES = st.sampled_from("abcd")
FILES = st.sampled_from(["a", "b", "c", "d", "spare"])
# It holds the turn between two model calls, and then tells which version of the code it is.
TOOL = """\
async def pause():
    import support.turnstile
    await support.turnstile.wait()
    return "code {version}"
"""


class Edits(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.project = Project(Path(tempfile.mkdtemp()).resolve())
        self.versions = count()
        self.write_code(broken=False)
        self.project.card("main", folder="cards", function_tools=["t.py:pause"], default=True)
        self.write_card("a", None, [], False)
        self.runner = asyncio.Runner()
        self.runtime = self.runner.run(self.load(watch=True).__aenter__())
        self.session = self.runtime.session()
        self.sent, self.turn = [], None

    def load(self, **options):
        return Runtime(["cards"], workspace=self.project.root, noenv=True, model="passthrough", **options)

    def path(self, file):
        return self.project.root / "cards" / f"{file}.md"

    @rule(file=FILES, name=st.none() | NAMES, children=st.lists(NAMES, max_size=2), default=st.booleans())
    def write_card(self, file, name, children, default):
        body = f"Version {next(self.versions)} {{{{file_silent:shared.md}}}}"
        self.project.card(file, body, folder="cards", name=name, agents=children, default=default and file == "d")

    @rule(
        file=FILES, text=st.sampled_from(["", "---\nname: a\n", "---\nagents: [\n---\n", "---\nuse_history: 7\n---\n"])
    )
    def break_card(self, file, text):
        self.path(file).write_text(text)

    @rule(file=FILES)
    def delete(self, file):
        self.path(file).unlink(missing_ok=True)

    @rule(old=FILES, new=FILES)
    def rename(self, old, new):
        if self.path(old).exists():
            self.path(old).replace(self.path(new))

    @rule()
    def write_include(self):
        self.project.write("shared.md", str(next(self.versions)))

    @rule(broken=st.booleans())
    def write_code(self, broken):
        self.project.write("cards/t.py", "def pause(:" if broken else TOOL.format(version=next(self.versions)))

    @rule()
    def reload(self):
        report = self.runner.run(self.runtime.reload())
        fresh = self.load()
        if not errors_in(fresh.diagnostics) and not any(each.code == "empty-card" for each in report.diagnostics):
            assert report.held_back == ()
            assert self.runtime.snapshot.digest == fresh.snapshot.digest

    @precondition(lambda self: not self.turn)
    @rule()
    def begin_turn(self):
        async def begin():
            self.turn = asyncio.create_task(self.session.send("***CALL_TOOL pause"))
            await turnstile.reached(self.turn)

        began = []
        stop = self.runtime.subscribe(
            lambda event: event.type == "turn_started" and began.append(self.runtime.snapshot)
        )
        self.runner.run(begin())
        stop()
        self.began_on = began[0]

    @precondition(lambda self: self.turn)
    @rule()
    def end_turn(self):
        async def end():
            turnstile.release()
            return await self.turn

        reply, self.turn = self.runner.run(end()), None
        source = self.began_on.entries["main"].code["t.py:pause"].modules["t"].text
        assert f'"{reply.text}"' in source
        assert reply.snapshot == self.began_on.digest
        self.sent.append(reply.text)
        assert [each.text for each in self.session.history if each.role == "tool"] == self.sent

    @invariant()
    def the_live_cards_are_wholly_valid(self):
        entries = self.runtime.snapshot.entries
        graph = {name: entry.card.agents for name, entry in entries.items()}
        assert set(TopologicalSorter(graph).static_order()) == set(entries)
        assert [entry.name for entry in entries.values() if entry.card.default] == ["main"]
        assert not any(entry.errors for entry in entries.values())

    def teardown(self):
        self.runner.run(self.runtime.__aexit__())
        self.runner.close()
        shutil.rmtree(self.project.root)


TestEdits = Edits.TestCase
TestEdits.settings = settings(max_examples=40, stateful_step_count=40)
