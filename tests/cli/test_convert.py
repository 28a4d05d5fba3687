from hypothesis import given, settings
from hypothesis import strategies as st

from cuecard import Runtime
from cuecard.cards.dialects.native import card_text
from support.project import AGENTS

FILES = {
    ".claude/agents/a.md": "name: ../x y\ndescription: Use: ${HOME}\ntools: Read, Bash(git:*), mcp__db__get",
    ".github/agents/b.agent.md": "model: [GPT-5, opus]\nmcp-servers: {own: {command: x, env: {K: $A_TOKEN}}}",
    ".opencode/agent/deep/c.md": "mode: subagent\npermission: {edit: deny, db_*: deny, task: {b: ask}}",
    ".gemini/agents/d.md": "tools: [ask_user]\ntimeout_mins: 2\nmax_turns: 3",
}
FOLDERS = [".claude/agents", ".github/agents", ".opencode/agent", ".gemini/agents"]


def behaviour(runtime):
    snapshot = runtime.snapshot
    return {
        name: (
            entry.card.model_dump(exclude={"instruction", "servers"}),
            entry.template.render({"env": "filled in"}),
            snapshot.servers_of(entry),
        )
        for name, entry in snapshot.entries.items()
    }


def test_converted_cards_behave_as_their_sources_do_and_hold_no_secret(project, monkeypatch):
    monkeypatch.setenv("A_TOKEN", "very-secret-value")
    project.config(mcp={"servers": {"db": {"command": "unused"}}})
    for path, fields in FILES.items():
        project.write(path, f"---\n{fields}\n---\nSay {{{{env}}}} ${{HOME}}.\n".encode())

    result = project.run("convert", *FOLDERS)

    assert (result.returncode, result.stdout.count("wrote")) == (0, 4)
    converted = Runtime()
    assert behaviour(converted) == behaviour(Runtime(FOLDERS))
    assert [each for each in converted.diagnostics if each.code != "no-effect"] == []
    assert not any(entry.foreign for entry in converted.snapshot.entries.values())
    written = sorted((project.root / AGENTS).iterdir())
    assert [path.name for path in written] == ["b.md", "c.md", "d.md", "x_y.md"]
    assert not any("very-secret" in path.read_text() for path in written)


def test_what_a_card_may_not_have_is_left_out_and_said(project):
    project.write(".claude/agents/a.md", "---\ntools: Agent(b, gone), mcp__gone__x\nmodel: sonet\n---\nA")
    project.write(".claude/agents/b.md", "---\ntools: Agent(a)\n---\nB")
    project.write(".claude/agents/broken.md", "---\nname: c\n")

    result = project.run("convert", ".claude/agents")

    assert result.returncode == 1
    assert all(part in result.stderr for part in ("`gone`", "`sonet`", "cycle", "never closed"))
    assert {name: card.agents for name, card in Runtime().snapshot.cards.items()} == {"a": ("b",), "b": ()}


def test_nothing_is_overwritten_without_force_and_a_source_never_is(project):
    source = project.write("theirs/a.md", "---\ntools: Read\n---\nNew")
    project.write("theirs/b.md", "---\ntools: Read\n---\nOther")
    mine = project.card("a", "Mine")

    refused = project.run("convert", "theirs")
    assert (refused.returncode, list(mine.parent.iterdir())) == (2, [mine])
    assert "--force" in refused.stderr
    assert "Mine" in mine.read_text()

    assert project.run("convert", "theirs", "-o", "theirs", "--force").returncode == 2
    assert "tools: Read" in source.read_text()
    assert project.run("convert", "theirs", "--force").returncode == 0
    assert "New" in mine.read_text()


SCRAPS = [
    "{{",
    "}}",
    "{",
    "\\",
    "env",
    "file:x",
    "${X}",
    "$",
    "\n",
    "---",
    "USER",
    ": ",
    " #",
    "\x85",
    "\x1b",
    "é",
    "'",
]
TEXT = st.lists(st.sampled_from(SCRAPS), max_size=8).map(lambda scraps: f"{''.join(scraps)}.".strip())


@settings(max_examples=150)
@given(description=TEXT, body=TEXT)
def test_any_text_reads_back_from_a_written_card_as_it_was(project, description, body):
    project.write(f"{AGENTS}/a.md", card_text({"type": "agent", "description": description}, body).encode())
    entry = Runtime().snapshot.entries["a"]
    assert (entry.card.description, entry.template.render({"env": "filled in"})) == (description, body)
