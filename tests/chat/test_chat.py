import json
import re
import shlex
import stat

from support.project import AGENTS, COMMAND
from support.scripted import Raw, chunk, stream
from support.terminal import CTRL_C, CTRL_D, CTRL_G, DOWN, ENTER, ESC, TAB, UP

TOOLS = """
import asyncio, os

async def wait():
    print("a tool's noise")
    open("waiting", "w").close()
    while not os.path.exists("go"):
        await asyncio.sleep(0.01)
    return "waited"
"""
WAIT = "***CALL_TOOL wait"


def with_waiting_tool(project, name="helper", **fields):
    project.write(f"{AGENTS}/tools.py", TOOLS)
    project.card(name, function_tools=["tools.py:wait"], **fields)


def begin_waiting(project, terminal):
    """What is typed before the tool has started would reach the model with the first message."""
    (project.root / "waiting").unlink(missing_ok=True)
    terminal.enter(WAIT)
    terminal.until((project.root / "waiting").exists)
    terminal.sees("Esc cancels")


def test_a_reload_is_one_line_that_leaves_the_typing_alone(project, chat):
    project.card("triage", "Old.")
    terminal = chat()
    terminal.type("half a sen")
    project.card("triage", "New.")
    terminal.sees("↻ triage: instruction")
    project.card("triage", "Newer.", agents=["ghost"])
    terminal.sees("held back: .fast-agent/agent-cards/triage.md", "triage.md:2:", "1 held back")
    terminal.type("tence")
    terminal.prompt_is("❯ half a sentence")
    terminal.type(CTRL_C)
    terminal.enter("/card", then="New.")
    terminal.type(CTRL_D)
    assert terminal.exit_status() == 0


def test_text_typed_during_a_turn_steers_it_and_a_cancel_gives_it_back(project, chat):
    with_waiting_tool(project)
    terminal = chat()
    for key in (CTRL_C, ESC):
        begin_waiting(project, terminal)
        terminal.enter("keep this")
        terminal.sees("queued keep this", "a tool's noise")
        terminal.type(key)
        terminal.prompt_is("❯ keep this")
        terminal.idle()
        terminal.type(CTRL_C)
    begin_waiting(project, terminal)
    terminal.enter("steer left")
    terminal.sees("queued steer left")
    project.write("go", "")
    terminal.sees("✓ wait")
    terminal.idle()
    terminal.enter("/history", then="you")
    assert terminal.text.count("cancelled") == 2
    assert re.search(r"tool +waited\n\d+ you +steer left\n\d+ helper +steer left", terminal.text)


def test_children_show_as_a_tree(project, chat):
    with_waiting_tool(project, "kid")
    project.card("boss", agents=["kid"], default=True)
    terminal = chat()
    terminal.enter(f"***CALL_TOOL agent__kid {json.dumps({'message': WAIT})}")
    terminal.until(lambda: re.search(r"@kid .*\ds\n  └ [⠀-⣿] wait", terminal.text))
    project.write("go", "")
    terminal.until(lambda: re.search(r"✓ @kid .*\n  └ ✓ wait [\d.]+s\n  waited\n\nwaited", terminal.text))


def test_mentions_switch_and_attach_and_a_slip_reaches_no_one(project, chat):
    project.card("first", default=True)
    project.card("second")
    project.write("my notes.txt", "inside the file")
    terminal = chat()
    terminal.enter("@secnod hello", then="did you mean `second`?")
    terminal.prompt_is("❯ @secnod hello")
    terminal.type(CTRL_C, "@sec", TAB)
    terminal.prompt_is("❯ @second")
    terminal.type(" read @my", TAB)
    terminal.prompt_is('❯ @second read @"my notes.txt"')
    terminal.type(ENTER)
    terminal.sees("inside the file", "second · passthrough")
    terminal.enter("@first", then="talking to first")
    terminal.enter("/history", then="nothing yet")


def test_templates_are_live_and_retry_replaces_the_last_turn(project, chat):
    project.card("helper")
    terminal = chat()
    project.write(".fast-agent/prompts/review.md", "---\ndescription: Look it over\n---\nReview $1 for $2: @a.txt")
    terminal.enter("/help", then="Look it over")
    terminal.enter('/review "the plan" gaps', then="Review the plan for gaps")
    project.write("a.txt", "alpha")
    terminal.enter("see @a.txt", then="alpha")
    project.write("a.txt", "beta")
    terminal.enter("/retry", then="- alpha\n+ beta")
    terminal.enter("/clear", then="4 messages forgotten")
    for line, shown in {"/agents": "ROLE", "/tools": "no tools", "/usage": "0 out", "/model playback": "uses"}.items():
        terminal.enter(line, then=shown)
    terminal.enter("/reload", then="nothing has changed")
    project.write(".fast-agent/skills/knit/SKILL.md", "---\nname: knit\ndescription: Make socks\n---\nPurl.")
    terminal.enter("/skills", then="knit  Make socks")


def test_programs_borrow_the_terminal_and_ctrl_c_ends_only_them(project, chat):
    project.card("helper")
    terminal = chat(EDITOR="echo More. >>")
    terminal.enter("!echo $((6*7)); exec cat")
    terminal.sees("42")
    terminal.type(CTRL_C)
    terminal.sees("interrupted")
    terminal.enter("/edit", then="↻ helper: instruction")
    terminal.type("Say. ", CTRL_G)
    terminal.prompt_is("❯ Say. More.")


def test_a_question_does_not_take_the_keys_from_a_draft(project, chat):
    project.card("helper", human_input=True)
    terminal = chat()
    terminal.type('***CALL_TOOL __human_input {"question": "Which colour?"}', ENTER, "a draft")
    terminal.sees("helper asks: Which colour?", "a question waits")
    terminal.type(" goes on", TAB, "teal", ENTER)
    terminal.until(lambda: "teal" in terminal.lines)
    terminal.prompt_is("❯ a draft goes on")


def test_choices_and_forms_are_answered_in_the_chat(project, start):
    project.card("helper")
    script = """
    import asyncio, sys
    from cuecard.chat.commands import command
    from cuecard.cli.main import run
    from cuecard.messages import Question

    COLOURS = [{"const": "r", "title": "Red"}, {"const": "b", "title": "Blue"}]
    FORM = {"required": ["size"], "properties": {
        "size": {"type": "integer", "maximum": 9},
        "fast": {"type": "boolean", "default": False},
        "tags": {"type": "array", "items": {"anyOf": COLOURS}},
    }}

    @command("ask", "ask")
    async def ask(chat, _):
        choice = Question("helper", "Run it?", "make clean", "bash", ("once", "always", "no"))
        answers = await asyncio.gather(*map(chat.runtime.ask, (choice, Question("helper", "Order?", form=FORM))))
        chat.screen.show([("got " + " ".join(answers), "text")])

    run(sys.argv[1:])
    """
    terminal = start("--model", "passthrough", command=[COMMAND[0], str(project.write("asking.py", script))])
    terminal.idle()
    terminal.type("/ask", ENTER, "1", ENTER)
    terminal.sees("make clean", "then Enter")
    steps = {
        "": "number from 1 to 3",
        DOWN * 2: "size",
        "12": "maximum of 9",
        "3": "fast",
        " ": "tags",
        "2, red": "send",
    }
    for keys, shown in steps.items():
        terminal.type(keys, ENTER)
        terminal.sees(shown)
        terminal.prompt_is("?")
    terminal.enter("send")
    terminal.sees('got always {"size": 3, "fast": false, "tags": ["b", "r"]}')


def test_typed_lines_are_kept_privately_and_not_under_noenv(project, chat):
    project.card("helper")
    typed = project.root / ".fast-agent/cuecard.db-typed"
    chat("--noenv").enter("forget me", then="forget me")
    assert not typed.exists()
    chat(OPENAI_API_KEY="sk-very-secret").enter("key sk-very-secret", then="key [secret]")
    terminal = chat()
    terminal.type(UP)
    terminal.prompt_is("❯ key [secret]")
    assert stat.S_IMODE(typed.stat().st_mode) == 0o600


def test_the_start_offers_an_agent_and_a_model(project, start):
    project.card("first")
    project.card("second")
    terminal = start()
    for option, answer in (("none of these\n?", "2"), ("2. no\n?", "yes")):
        terminal.sees(option)
        terminal.enter(answer)
    terminal.sees("error[no-model]", "second · passthrough")


def test_a_broken_start_agent_exits_with_its_diagnostic(project, start):
    project.card("only", agents=["ghost"])
    terminal = start()
    assert terminal.exit_status() == 2
    assert "only.md:2:" in terminal.text


def test_a_narrow_terminal_without_colour_can_be_resized(project, chat):
    project.card("helper")
    terminal = chat(columns=40, NO_COLOR="1")
    terminal.enter("`code` and\\\rmore", then="code and\nmore")
    terminal.resize(70, 20)
    terminal.enter("**a** " + "b" * 60, then="\na " + "b" * 60)
    assert not re.search(r"\x1b\[[\d;]*[349]\d[;m]", terminal.raw)


def test_a_dumb_terminal_gets_no_escape_codes(project, chat):
    with_waiting_tool(project)
    terminal = chat(TERM="dumb")
    terminal.enter(WAIT)
    terminal.sees("a tool's noise")
    terminal.type(CTRL_C)
    terminal.prompt_is("helper>")
    terminal.enter("hello", then="\nhello")
    terminal.type(CTRL_D)
    assert terminal.exit_status() == 0
    assert ESC not in terminal.raw


def test_a_pipe_gets_the_answers_alone(project, chat):
    project.card("helper")
    terminal = chat(command=["/bin/sh", "-c", f'{shlex.join(COMMAND)} "$@" | tee log', "sh"])
    terminal.enter("**hello**", then="\n**hello**")
    terminal.enter("/quit")
    assert terminal.exit_status() == 0
    assert (project.root / "log").read_text() == "**hello**\n"


def test_reasoning_folds_and_a_failed_turn_can_be_tried_again(project, model, start):
    project.card("helper")
    answer = stream({"reasoning_content": "hidden thoughts"}, {"content": "# Whole"})
    model.will(Raw([chunk({"content": "voided"})]), answer)
    terminal = start()
    terminal.idle()
    terminal.enter("hello", then="\nWhole")
    assert "voided" not in terminal.text
    assert "hidden thoughts" not in terminal.text
    terminal.sees("thought for", "↑10 ↓5")
    terminal.enter("/reasoning", then="hidden thoughts")
    terminal.enter("again", then="script ended")
    model.will("Mended")
    terminal.enter("/retry", then="Mended")
    assert model.requests[-1].texts == ["hello", "# Whole", "again"]


def test_the_members_of_a_workflow_are_drawn_and_its_answer_is_shown_once(project, chat):
    project.card("step")
    project.write(f"{AGENTS}/line.yaml", "type: chain\nsequence: [step, step]\ndefault: true")
    terminal = chat()
    terminal.enter("onward", then="\nonward")
    assert (terminal.text.count("✓ @step"), terminal.lines.count("onward")) == (2, 1)
