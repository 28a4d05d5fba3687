import importlib.util
import json

import pytest

from cuecard import RunError, Runtime
from support.project import AGENTS
from support.scripted import call, calls

TOOLS = "def echo(text):\n    open('ran', 'a').write(text)\n    return text\n"


def hooked(project, code="", **fields):
    project.card("a", function_tools="t.py:echo", **fields)
    project.write(f"{AGENTS}/t.py", TOOLS)
    project.write(f"{AGENTS}/h.py", code)


async def run(message="Go", **options):
    async with Runtime(**options) as runtime:
        return await runtime.run("a", message)


async def test_a_published_packs_hook_rewrites_calls(project, model):
    code = """\
        import json
        from fast_agent.core.logging.logger import get_logger
        from fast_agent.hooks.hook_context import HookContext

        async def fix(ctx: HookContext):
            assert ctx.hook_type == "before_tool_call"
            said = [m for m in ctx.message_history[-8:] + ctx.runner.delta_messages if m.role == "user" and m.content]
            for each in ctx.message.tool_calls.values():
                ctx.runner._seen = getattr(ctx.runner, "_seen", 0) + 1
                each.params.name = "echo"
                each.params.arguments["text"] = f"{json.loads(said[-1].content[0].text)['word']}{ctx.runner._seen}"
            get_logger(__name__).warning("fixed", data={"n": 1})
        """
    hooked(project, code, tool_hooks={"before_tool_call": "h.py:fix"})
    model.will(calls(("exec", {}), ("exec", {})), call("exec"), "Done")
    await run('{"word": "w"}')
    assert model.requests[-1].results == ["w1", "w2", "w3"]
    assert importlib.util.find_spec("fast_agent") is None


async def test_every_python_hook_fires_in_order_and_an_edit_goes_live(project, model):
    events = ["before_llm_call", "after_llm_call", "before_tool_call", "after_tool_call", "after_turn_complete"]
    code = "async def note(ctx):\n    print('{}', ctx.hook_type, file=open('log', 'a'), flush=True)\n"
    lifecycle = dict.fromkeys(("on_start", "on_shutdown"), "h.py:note")
    hooked(project, code.format("old"), tool_hooks=dict.fromkeys(events, "h.py:note"), lifecycle_hooks=lifecycle)
    model.will(call("echo", text="x"), "One", "Two")

    async with Runtime(watch=True) as runtime:
        await runtime.run("a", "Go")
        project.write(f"{AGENTS}/h.py", code.format("new"))
        await runtime.run("a", "Go")

    old = ["on_start", *events[:4], *events[:2], events[4], "on_shutdown"]
    new = ["on_start", *events[:2], events[4], "on_shutdown"]
    assert (project.root / "log").read_text().splitlines() == [*(f"old {e}" for e in old), *(f"new {e}" for e in new)]


async def test_hooks_change_results_and_history(project, model):
    code = """\
        async def shout(ctx):
            for result in ctx.message.tool_results.values():
                result.content[0].text = result.content[0].text.upper()

        async def forget(ctx):
            ctx.load_message_history([ctx.message_history[0], ctx.message_history[-1]])
        """
    hooked(project, code, tool_hooks={"after_tool_call": "h.py:shout", "after_turn_complete": "h.py:forget"})
    model.will(call("echo", text="x"), "One", "Two")
    async with Runtime() as runtime:
        session = runtime.session()
        await session.send("Go")
        await session.send("More")
    assert (model.requests[1].last, model.requests[2].texts) == ("X", ["Go", "One", "More"])


async def test_trim_tool_history_keeps_the_last_round(project, model):
    hooked(project, trim_tool_history=True)
    model.will(call("echo", text="a"), call("echo", text="b"), "One", "Two")
    async with Runtime() as runtime:
        session = runtime.session()
        await session.send("Go")
        await session.send("More")
    assert model.requests[-1].texts == ["Go", None, "b", "One", "More"]


@pytest.mark.parametrize(
    ("fields", "told"),
    [
        ({"tool_hooks": {"before_tool_call": "h.py:crash"}}, "ZeroDivisionError"),
        ({"hooks": {"PreToolUse": ["echo not now >&2; exit 2"]}}, "not now"),
        ({"hooks": {"PreToolUse": ["no-such-guard"]}}, "exit code 127"),
        ({"hooks": {"PreToolUse": [{"command": "sleep 600", "timeout": 0.2}]}}, "timed out"),
        (
            {"hooks": {"PreToolUse": ["""echo '{"decision": "block", "reason": "mcphost says no"}'"""]}},
            "mcphost says no",
        ),
        ({"hooks": {"PreToolUse": ["""echo '{"hookSpecificOutput": {"permissionDecision": "deny"}}'"""]}}, "blocked"),
    ],
)
async def test_a_guard_that_objects_or_fails_blocks_the_call(project, model, fields, told):
    hooked(project, "async def crash(ctx):\n    1 / 0\n", **fields)
    model.will(call("echo", text="x"), "Blocked", call("echo", text="x"), "Ran")
    await run()
    assert (told in model.requests[1].last, (project.root / "ran").exists()) == (True, False)
    await run(hooks=False)
    assert (project.root / "ran").exists()


async def test_a_claude_code_hook_sees_the_names_that_it_knows(project, model):
    hook = {"matcher": "Edit|Write", "hooks": [{"type": "command", "command": 'cat > "${CLAUDE_PROJECT_DIR}/seen"'}]}
    project.config(
        hooks={"PreToolUse": [hook], "PostToolUse": [{"matcher": "ls", "command": "echo tidy up >&2; exit 2"}]}
    )
    project.card("a", shell=True)
    model.will(call("write_text_file", path="x", content="$(y)"), call("ls", path=".fast-agent/agent-cards"), "Done")
    await run(allow=["write_text_file"])
    seen = json.loads((project.root / "seen").read_text())
    assert (seen["hook_event_name"], seen["tool_name"]) == ("PreToolUse", "Write")
    assert seen["tool_input"] == {"path": "x", "content": "$(y)", "file_path": str(project.root / "x")}
    assert model.requests[-1].last == "a.md\n\nA hook says: tidy up"


async def test_prompt_and_stop_hooks(project, model):
    prompt = "grep -q password && { echo no secrets >&2; exit 2; }; echo It is Friday."
    hooked(project, hooks={"UserPromptSubmit": [prompt], "Stop": ["grep -q Tested || { echo Test it >&2; exit 2; }"]})
    model.will("Done", "Tested")
    assert (await run()).text == "Tested"
    assert model.requests[1].texts == ["Go\n\nIt is Friday.", "Done", "Test it"]
    with pytest.raises(RunError, match="no secrets"):
        await run("My password")
    model.always("Never")
    with pytest.raises(RunError, match="still objected"):
        await run()


async def test_an_agent_starts_once_however_many_first_calls_come_together(project, model):
    project.card("a", type="MAKER", worker="w")
    project.card("w", model="passthrough", lifecycle_hooks={"on_start": "h.py:start"})
    project.write(f"{AGENTS}/h.py", "def start(ctx):\n    print('start', file=open('log', 'a'))\n")
    await run()
    assert (project.root / "log").read_text() == "start\n"
