import asyncio
import os
import sys
from contextlib import asynccontextmanager

import pytest
from acp import RequestError, connect_to_agent, schema, spawn_agent_process

from cuecard.serve.acp import talk
from cuecard.serve.acp_updates import VOID
from support.project import COMMAND, until
from support.scripted import Raw, call, chunk, fail, say
from support.serving import PAY, WAIT, piped, write_worker


class Editor:
    def __init__(self, choice="once"):
        self.updates, self.asked, self.choice = [], [], choice

    async def session_update(self, session_id, update, **_):
        self.updates.append(update)

    async def request_permission(self, session_id, tool_call, options, **_):
        self.asked.append((tool_call, [each.kind for each in options]))
        return schema.RequestPermissionResponse(outcome=schema.AllowedOutcome(option_id=self.choice))

    @property
    def shown(self):
        """Each message's text, and each change of a tool call's status."""
        shown, last = [], None
        for each in self.updates:
            if not each.session_update.endswith("message_chunk"):
                shown.append(getattr(each, "status", None) or each.session_update)
            elif each.message_id == last:
                shown[-1] += each.content.text
            else:
                shown.append(each.content.text)
            last = getattr(each, "message_id", None) or object()
        return shown

    async def begin(self, agent, **options):
        self.agent = agent
        await agent.initialize(protocol_version=1)
        self.session = await agent.new_session(cwd=os.getcwd(), **options)
        self.id = self.session.session_id

    async def say(self, text, *more):
        prompt = [schema.TextContentBlock(text=text), *more]
        return (await self.agent.prompt(session_id=self.id, prompt=prompt)).stop_reason


@asynccontextmanager
async def editing(choice="once", **options):
    async with piped(talk) as (reader, writer):
        editor = Editor(choice)
        await editor.begin(connect_to_agent(editor, writer, reader), **options)
        try:
            yield editor
        finally:
            await editor.agent.close()


async def test_an_editor_runs_the_command_and_sends_a_file(project):
    project.card("a", model="passthrough")
    file = schema.TextResourceContents(uri="file:///a.py", text="x = 1")
    editor = Editor()

    async with spawn_agent_process(editor, *COMMAND, "serve", "--transport", "acp", env=os.environ) as (agent, _):
        await editor.begin(agent)
        stop = await editor.say("Look", schema.EmbeddedResourceContentBlock(resource=file))

    assert (stop, editor.shown) == ("end_turn", ['Look\n<file name="file:///a.py">\nx = 1\n</file>'])


async def test_remarks_calls_and_the_answer_show_in_order_and_again_when_the_session_is_loaded(project, model):
    project.card("boss", "Lead.", agents=["kid"])
    project.card("kid", "Assist.", tool_only=True)
    model.always("From the kid.", to="Assist.")
    model.will(
        Raw([chunk({"content": "Let me ask."}), *call("agent__kid", message="Hi").events]), say("Do", "ne."), "Yes."
    )

    async with editing() as first:
        await first.say("Go")
    async with editing() as later:
        await later.agent.load_session(cwd=os.getcwd(), session_id=first.id)
        later.id = first.id
        await later.say("Sure?")
        with pytest.raises(RequestError, match="no such session"):
            await later.agent.load_session(cwd=os.getcwd(), session_id="unknown")

    assert first.shown == ["Let me ask.", "in_progress", "completed", "Done."]
    assert later.shown == ["Go", *first.shown, "Yes."]
    assert model.requests[-1].texts[0] == "Go"


async def test_text_that_a_retry_took_back_is_marked_void_and_a_failure_is_an_error(project, model):
    project.card("a")
    model.will(Raw([chunk({"content": "Yes"})]), "No", fail(400, "no such luck"))

    async with editing() as editor:
        await editor.say("Well?")
        with pytest.raises(RequestError, match="no such luck"):
            await editor.say("And?")

    assert editor.shown == [f"Yes{VOID}", "No"]


@pytest.mark.parametrize(("choice", "asked", "paid"), [("once", 2, "5;5;"), ("always", 1, "5;5;"), ("no", 2, "")])
async def test_a_permission_is_asked_beside_its_call(project, choice, asked, paid):
    write_worker(project)
    ledger = project.write("paid", "")

    async with editing(choice) as editor:
        await editor.say(PAY)
        await editor.say(PAY)

    tool_call, kinds = editor.asked[0]
    assert (len(editor.asked), ledger.read_text()) == (asked, paid)
    assert tool_call.tool_call_id == editor.updates[0].tool_call_id
    assert kinds == ["allow_once", "allow_always", "reject_once"]


async def test_an_open_question_ends_the_turn_and_the_next_message_answers_it(project):
    project.card("a", model="passthrough", human_input=True)

    async with editing() as editor:
        await editor.say('***CALL_TOOL __human_input {"question": "Which colour?"}')
        assert editor.shown[-1] == "Which colour?"
        await editor.say("Green")

    assert editor.shown[-2:] == ["completed", "Green"]


async def test_agents_are_modes_and_a_turn_can_be_cancelled(project):
    project.card("a", model="passthrough")
    project.card("hidden", tool_only=True)
    write_worker(project)

    async with editing() as editor:
        with pytest.raises(RequestError, match="no agent is named"):
            await editor.agent.set_session_mode(session_id=editor.id, mode_id="hidden")
        await editor.agent.set_session_mode(session_id=editor.id, mode_id="worker")
        turn = asyncio.create_task(editor.say(WAIT))
        await until((project.root / "waiting").exists)
        await editor.agent.cancel(session_id=editor.id)

        assert await turn == "cancelled"
    assert [mode.id for mode in editor.session.modes.available_modes] == ["a", "worker"]


@pytest.mark.slow
async def test_the_editors_mcp_servers_are_the_agents(project):
    project.card("a", model="passthrough")
    program = project.write(
        "lib.py",
        """
        import os
        from mcp.server.mcpserver import MCPServer

        server = MCPServer("lib")
        server.tool("word")(lambda: os.environ["WORD"])
        server.run()
        """,
    )
    env = [schema.EnvVariable(name="WORD", value="shelf")]
    server = schema.McpServerStdio(name="lib", command=sys.executable, args=[str(program)], env=env)

    async with editing(mcp_servers=[server]) as editor:
        await editor.say("***CALL_TOOL lib__word")

    assert editor.shown[-1] == "shelf"


async def test_an_agent_with_file_tools_is_not_lent_to_an_editor_in_another_folder(project):
    project.card("a", model="passthrough", shell=True)

    async with editing() as editor:
        with pytest.raises(RequestError, match="start cuecard there"):
            await editor.agent.new_session(cwd=str(project.root.parent))
