import asyncio
import gc
import os
import shutil
import subprocess
import sys

import pytest

from cuecard import CardError, Runtime
from support.project import AGENTS, CONFIG, TOOLS, until
from support.scripted import call


def errors(report):
    return [(each.code, each.at.file.name) for each in report.diagnostics if each.severity == "error"]


def instruction(runtime, name):
    entry = runtime.snapshot.entries.get(name)
    return entry and entry.template.render({})


async def tool_result(runtime, agent="boss", tool="answer"):
    return (await runtime.run(agent, f"***CALL_TOOL {tool}")).text


async def test_an_edited_model_serves_the_next_turn_also_of_a_child_and_history_stays(project, model):
    project.card("boss", agents=["kid"], default=True)
    project.card("kid", "Kid.", model="generic.old")
    model.will("First", call("agent__kid", message="x"), "From kid", "Second")

    async with Runtime(watch=True) as runtime:
        session = runtime.session()
        await session.send("One")
        project.card("kid", "Kid.", model="generic.new")
        project.card("boss", agents=["kid"], default=True, model="generic.newer")
        await session.send("Two")

    assert [request.model for request in model.requests] == ["scripted", "newer", "new", "newer"]
    assert model.requests[1].texts == ["One", "First", "Two"]


async def test_a_running_turn_ends_on_the_cards_and_the_code_it_began_with(project, model):
    def write(version):
        project.card("boss", f"Boss {version}.", agents=["kid"], function_tools=["t.py:answer"], default=True)
        project.card("kid", f"Kid {version}.")
        project.write(f"{AGENTS}/t.py", "def answer():\n    import late\n    return late.VALUE\n")
        project.write(f"{AGENTS}/late.py", f"VALUE = '{version}'\n")

    write("old")
    gate = model.gate(call("agent__kid", message="x"))
    model.will(gate, "Meanwhile", "From kid", call("answer"), "Done")

    async with Runtime(watch=True) as runtime:
        session = runtime.session()
        running = asyncio.create_task(session.send("Go"))
        await until(gate.reached.is_set)
        write("new")
        await runtime.run("boss", "Hello")
        gate.opened.set()
        await running

    assert [each.instructions for each in model.requests] == [
        "Boss old.",
        "Boss new.",
        "Kid old.",
        "Boss old.",
        "Boss old.",
    ]
    assert model.requests[-1].last == "old"
    assert session.history[-1].text == "Done"


BREAKAGES = {
    "bad YAML": (f"{AGENTS}/kid.md", "---\nname: [kid\n---\nNew.", "yaml-syntax"),
    "empty file": (f"{AGENTS}/kid.md", "", "empty-card"),
    "lost fence": (f"{AGENTS}/kid.md", "--\nname: kid\n---\nNew.", "no-front-matter"),
    "cycle": (f"{AGENTS}/kid.md", "---\nagents: [boss]\n---\nNew.", "cycle"),
    "second default": (f"{AGENTS}/kid.md", "---\ndefault: true\n---\nNew.", "two-defaults"),
    "unknown model": (f"{AGENTS}/kid.md", "---\nmodel: nothing-known\n---\nNew.", "unknown-model"),
    "taken name": (f"{AGENTS}/aaa.md", "---\nname: kid\n---\nNew.", "duplicate-name"),
    "child removed": (f"{AGENTS}/kid.md", None, "unknown-agent"),
    "child renamed": (f"{AGENTS}/kid.md", "---\nname: other\n---\nNew.", "unknown-agent"),
    "include removed": ("style.md", None, "missing-file"),
    "Python syntax": (f"{AGENTS}/t.py", "def answer(:\n", "python-syntax"),
    "Python raises": (f"{AGENTS}/t.py", "1 / 0\ndef answer(): pass\n", "python-error"),
    "Python exits": (f"{AGENTS}/t.py", "raise SystemExit(3)\ndef answer(): pass\n", "python-error"),
    "function removed": (f"{AGENTS}/t.py", "def other(): pass\n", "unknown-function"),
    "sibling raises": (f"{AGENTS}/value.py", "import not_installed\n", "python-error"),
    "sibling removed": (f"{AGENTS}/value.py", None, "missing-file"),
    "empty config": (CONFIG, "", "empty-config"),
    "bad config": (CONFIG, "default_model: [", "yaml-syntax"),
    "server removed": (CONFIG, "default_model: passthrough", "unknown-server"),
}


@pytest.mark.parametrize(("name", "content", "code"), BREAKAGES.values(), ids=BREAKAGES)
async def test_a_breaking_edit_is_held_back_while_other_edits_go_live(project, name, content, code):
    project.config(default_model="passthrough", mcp={"servers": {"docs": {"command": "unused"}}})
    project.card("boss", "{{file:style.md}}", agents=["kid"], function_tools=["t.py:answer"], default=True)
    project.card("kid", "Old.")
    project.card("reader", servers=["docs"])
    project.card("bystander", "Old.")
    project.write("style.md", "Be brief.")
    project.write(f"{AGENTS}/t.py", "from value import VALUE\ndef answer():\n    return VALUE\n")
    project.write(f"{AGENTS}/value.py", "VALUE = 'good'\n")
    path = project.root / name
    original = path.read_bytes() if path.exists() else None

    async with Runtime() as runtime:
        project.write(name, content) if content is not None else path.unlink()
        project.card("bystander", "New.")
        report = await runtime.reload()

        assert [found for found, _ in errors(report)] == [code]
        assert report.changes == ("bystander: instruction",)
        assert len(report.held_back) == 1
        assert (instruction(runtime, "kid"), await tool_result(runtime)) == ("Old.", "good")

        project.write(name, original) if original is not None else path.unlink()
        report = await runtime.reload()
        assert (errors(report), report.held_back) == ([], ())
        assert runtime.snapshot.digest == Runtime().snapshot.digest


async def test_what_waited_for_a_missing_card_goes_live_with_it(project):
    project.card("boss", "Old.")
    async with Runtime() as runtime:
        project.card("boss", "New.", agents=["kid"])
        assert errors(await runtime.reload()) == [("unknown-agent", "boss.md")]
        project.card("kid")
        assert (await runtime.reload()).changes == ("boss: instruction, +agent kid", "kid: added")


async def test_a_card_that_is_moved_and_broken_at_once_keeps_running(project):
    old = project.card("old", "Good.", name="helper")
    async with Runtime() as runtime:
        old.unlink()
        project.write(f"{AGENTS}/new.md", "---\nname: helper\nmodel: [\n---\n")
        await runtime.reload()
        assert instruction(runtime, "helper") == "Good."


@pytest.mark.parametrize("how", ["file", "field"])
async def test_a_conversation_follows_its_agent_through_a_rename(project, model, how):
    path = project.card("greeter", "Greet.")
    model.will("Hi", "Again")

    async with Runtime(watch=True) as runtime:
        session = runtime.session()
        await session.send("One")
        path.rename(path.with_name("host.md")) if how == "file" else project.card("greeter", "Greet.", name="host")
        await session.send("Two")

    assert session.agent == "host"
    assert model.requests[1].texts == ["One", "Hi", "Two"]


async def test_no_one_stands_in_for_a_deleted_agent_and_its_conversation_waits_for_it(project, model):
    path = project.card("greeter", "Greet.", default=True)
    project.card("other")
    model.will("Hi", "Back")

    async with Runtime(watch=True) as runtime:
        session = runtime.session()
        await session.send("One")
        path.unlink()
        with pytest.raises(CardError, match="no card is named `greeter`"):
            await session.send("Lost?")
        assert list(runtime.snapshot.cards) == ["other"]
        project.card("greeter", "Greet again.")
        await session.send("Two")

    assert model.requests[1].texts == ["One", "Hi", "Two"]


async def test_everything_that_a_card_depends_on_is_tracked(project, model, monkeypatch):
    monkeypatch.delenv("FAST_AGENT_MODEL")
    project.card("boss", "A{{file_silent:notes/later.md}}", messages="../../seed.txt", description="${TOPIC:-none}")
    project.write("seed.txt", "Old seed")
    project.config(default_model="generic.old")
    model.always("ok")

    async with Runtime(watch=True) as runtime:
        await runtime.run("boss", "x")
        project.write("notes/later.md", "B")
        project.write("seed.txt", "New seed")
        project.config(default_model="generic.new")
        project.write(".fast-agent/fast-agent.secrets.yaml", "generic:\n  api_key: from-secrets\n")
        project.write(".env", "TOPIC=cats\n")
        project.card("helper", folder=TOOLS)
        await runtime.run("boss", "x")

    request = model.requests[-1]
    assert (request.instructions, request.texts[0], request.model) == ("AB", "New seed", "new")
    assert (request.headers["authorization"], list(request.tools)) == ("Bearer from-secrets", ["agent__helper"])
    assert runtime.snapshot.cards["boss"].description == "cats"


async def test_a_message_sent_after_a_save_always_sees_it(project):
    project.card("boss", function_tools=["t.py:answer"], model="passthrough")
    project.write(f"{AGENTS}/t.py", "def answer(): pass")
    async with Runtime(watch=True) as runtime:
        for number in range(100, 140):  # The same size each time, and often within one tick of the clock.
            project.write(f"{AGENTS}/t.py", f"def answer(): return {number}")
            assert await tool_result(runtime) == str(number)


async def test_equal_content_is_no_change(project):
    path = project.card("boss")
    async with Runtime() as runtime:
        before = runtime.snapshot
        path.write_bytes(path.read_bytes())
        assert (await runtime.reload()).changes == ()
        assert runtime.snapshot is before
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
        assert (await runtime.reload()).changes == ()
        assert runtime.snapshot.digest == before.digest


async def test_an_edit_reads_only_the_cards_that_it_touches_and_keeps_the_state_of_tools(project):
    project.card("boss", "Old.", function_tools=["t.py:answer"], model="passthrough")
    project.card("other")
    project.write(f"{AGENTS}/t.py", "calls = []\ndef answer():\n    calls.append(1)\n    return len(calls)\n")
    async with Runtime() as runtime:
        other = runtime.snapshot.entries["other"]
        await tool_result(runtime)
        project.card("boss", "New.", function_tools=["t.py:answer"], model="passthrough")
        await runtime.reload()
        assert runtime.snapshot.entries["other"] is other
        assert await tool_result(runtime) == "2"


async def test_old_versions_of_code_are_unloaded(project):
    project.card("boss", function_tools=["t.py:answer"], model="passthrough")
    project.write(f"{AGENTS}/t.py", "def answer(): pass")
    async with Runtime() as runtime:
        counts = []
        for number in range(12):
            project.write(f"{AGENTS}/t.py", f"def answer(): return {number}")
            await runtime.reload()
            await tool_result(runtime)
            if number in (1, 11):
                gc.collect()
                counts.append(sum(name.startswith("cuecard_code_") for name in sys.modules))
    assert counts[1] <= counts[0]


def card(text):
    return f"---\n---\n{text}\n"


def in_place(path, text):
    path.write_text(card(text))


def by_rename(path, text):
    path.with_name(".saving").write_text(card(text))
    path.with_name(".saving").replace(path)


def by_backup(path, text):
    path.rename(path.with_name("boss.md~"))
    in_place(path, text)


def by_new_folder(path, text):
    shutil.rmtree(path.parent.parent)
    path.parent.mkdir(parents=True)
    in_place(path, text)


def by_swapping_folders(path, text):
    new = path.parent.with_name("new")
    new.mkdir()
    in_place(new / path.name, text)
    path.parent.rename(path.parent.with_name(f"old {text}"))
    new.rename(path.parent)


def through_a_link(path, text):
    target = path.parents[2] / "elsewhere" / "real.md"
    target.parent.mkdir(exist_ok=True)
    by_rename(target, text)
    if not path.is_symlink():
        path.unlink()
        path.symlink_to(target)


def by_moving_a_link(path, text):
    target = path.parents[2] / text
    target.mkdir()
    in_place(target / path.name, text)
    path.parent.unlink() if path.parent.is_symlink() else shutil.rmtree(path.parent)
    path.parent.symlink_to(target)


@pytest.mark.parametrize(
    "save", [in_place, by_rename, by_backup, by_new_folder, by_swapping_folders, through_a_link, by_moving_a_link]
)
async def test_every_way_of_saving_goes_live_by_itself_and_again(project, save):
    path = project.card("boss", "Zero")
    async with Runtime(watch=True) as runtime:
        events = []
        runtime.subscribe(events.append)
        for text in ("One", "Two", "Three"):
            save(path, text)
            await until(lambda text=text: instruction(runtime, "boss") == text)
        await until(lambda: events[-1].snapshot == runtime.snapshot.digest)


async def test_a_broken_save_is_one_event_and_its_mending_another(project):
    path = project.card("boss", "Old.")
    async with Runtime(watch=True) as runtime:
        events = []
        runtime.subscribe(events.append)
        path.write_text("")
        await until(lambda: events)
        project.card("boss", "Old.")
        await until(lambda: len(events) == 2)

    assert [(errors(event), event.held_back) for event in events] == [
        ([("empty-card", "boss.md")], (f"{AGENTS}/boss.md",)),
        ([], ()),
    ]


async def test_a_git_checkout_of_hundreds_of_files_ends_as_a_fresh_load(project):
    def git(*arguments):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
        subprocess.run(["git", *identity, *arguments], check=True, capture_output=True, env=os.environ | {"HOME": "."})

    git("init", "-b", "one")
    for branch, numbers in (("one", range(300)), ("two", range(100, 400))):
        git("checkout", "-B", branch)
        shutil.rmtree(project.root / AGENTS, ignore_errors=True)
        for number in numbers:
            project.card(f"card{number}", branch, agents=[f"card{number + 1}"] if number != numbers[-1] else [])
        git("add", "-A")
        git("commit", "-m", branch)

    async with Runtime(watch=True) as runtime:
        await asyncio.to_thread(git, "checkout", "one")
        expected = Runtime().snapshot.digest
        await until(lambda: runtime.snapshot.digest == expected)
        assert len(runtime.snapshot.cards) == 300


async def test_a_glob_finds_a_card_in_a_new_folder(project):
    project.card("first", folder="agents")
    async with Runtime(["agents/**/*.md"], watch=True) as runtime:
        project.card("second", folder="agents/team/new")
        await until(lambda: "second" in runtime.snapshot.cards)
        assert runtime.diagnostics == []
