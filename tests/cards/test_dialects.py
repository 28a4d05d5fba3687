import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cuecard import Runtime
from cuecard.cards.dialects import folder_hint
from cuecard.errors import PersonNeededError
from support.mcp_servers import tiny
from support.project import AGENTS, REPOSITORY, until
from support.scripted import call

CLAUDE, COPILOT, OPENCODE, GEMINI = ".claude/agents", ".github/agents", ".opencode/agent", ".gemini/agents"
SHORT = {"read_text_file": "read", "write_text_file": "write", "edit_file": "edit"}
ALL = "execute read write edit grep find ls fetch todo"


def write(project, folder, fields, name="a", body="Help."):
    return project.write(f"{folder}/{name}.md", f"---\ndescription: Helps.\n{fields}\n---\n{body}\n".encode())


def load(project, folder, fields, name="a"):
    runtime = Runtime([write(project, folder, fields, name)])
    assert [each for each in runtime.diagnostics if each.severity == "error"] == []
    [entry] = runtime.snapshot.entries.values()
    return entry.card, runtime


def tools_of(card):
    return " ".join(SHORT.get(tool, tool) for tool in card.builtin_tools)


def said(runtime):
    return [each.message for each in runtime.diagnostics]


@pytest.mark.parametrize(
    ("folder", "fields", "tools"),
    [
        (CLAUDE, "", ALL),
        (CLAUDE, "tools: *", ALL),
        (CLAUDE, "tools: []", ""),
        (CLAUDE, "tools:", ""),
        (CLAUDE, "tools: Read, Grep,Glob , LS", "read grep find ls"),
        (CLAUDE, "tools: Read Edit WebSearch", "read edit"),
        (CLAUDE, "tools: Read and write files", ""),
        (CLAUDE, "tools: [Write, BashOutput, Task]", "write subagent"),
        (CLAUDE, "tools: {Read: true, Bash: false, Write: deny}", "read"),
        (CLAUDE, "allowed-tools: Read", "read"),
        (CLAUDE, "  tools: Read", ""),
        (CLAUDE, "disallowedTools: Write, Edit, Bash", "read grep find ls fetch todo"),
        (CLAUDE, "tools: Read, Write\npermissionMode: plan", "read"),
        (COPILOT, "", f"{ALL} subagent"),
        (COPILOT, "tools: [read, edit, web]", "read write edit fetch"),
        (COPILOT, "tools: [execute/getTerminalOutput, read/problems, vscode/runCommand, runTasks]", ""),
        (COPILOT, "tools: ['runCommands/runInTerminal' 'edit/createFile', 'search'],", "execute write grep find ls"),
        (COPILOT, "tools: [files/read, files/edit]", ""),
        (COPILOT, "tools: [agent]\nagents: []", ""),
        (GEMINI, "tools: ['*']", ALL),
        (GEMINI, "tools: [read_many_files, replace, list_directory, web_fetch]", "read edit ls fetch"),
        (OPENCODE, "tools: {edit: false, bash: false, task: false}", "read grep find ls fetch todo"),
        (OPENCODE, "tools: {'*': false, write: true, edit: false}", "write"),
        (OPENCODE, "permission: {'*': deny, read: allow, g*: ask}", "read grep find"),
        (OPENCODE, "permission: {read: allow, '*': deny}", ""),
        (OPENCODE, "permission: {'*': deny, write: allow}", ""),
        (OPENCODE, "permission: {'*': never, bash: allow}\ntools: {bash: false}", ""),
        (OPENCODE, "permissions: [{action: '*', effect: deny}, {action: shell, effect: ask}]", "execute"),
    ],
)
def test_a_file_gets_the_tools_that_it_grants_and_no_more(project, folder, fields, tools):
    assert tools_of(load(project, folder, fields)[0]) == tools


@pytest.mark.parametrize(
    ("folder", "fields", "rules"),
    [
        (CLAUDE, "tools: Bash, Write\npermissionMode: bypassPermissions", {}),
        (CLAUDE, "tools: Bash(git:*), Bash", {}),
        (CLAUDE, "tools: Bash(git diff:*, ls *)", {"only": ("execute(git diff *)", "execute(ls *)")}),
        (CLAUDE, "tools: Edit(/docs/**), WebFetch(domain:a.test)", {"only": ("edit_file(docs/**)", "fetch(a.test)")}),
        (CLAUDE, "disallowedTools: Read(./.env)", {"deny": ("read_text_file(.env)", "grep(.env)")}),
        (CLAUDE, "disallowedTools: mcp__db__drop", {"deny": ("db__drop",)}),
        (GEMINI, "tools: [run_shell_command(git)]", {"only": ("execute(git *)",)}),
        (OPENCODE, "", {"ask": ("read_text_file(*.env)", "read_text_file(*.env.*)")}),
        (OPENCODE, "permission: {'*': allow, a_b_c: deny}", {"deny": ("a__b_c", "a_b__c")}),
        (OPENCODE, "permission: {'*': deny, bash: {'rm *': deny, '*': allow}}", {}),
        (
            OPENCODE,
            "permission: {'*': deny, bash: {'git x*': deny, 'git *': allow, 'git push*': deny, 'make': ask}}",
            {"only": ("execute(git *)", "execute(make)"), "ask": ("execute(make)",), "deny": ("execute(git push*)",)},
        ),
    ],
)
def test_patterns_restrict_and_nothing_switches_our_asking_off(project, folder, fields, rules):
    permissions = load(project, folder, fields)[0].permissions
    assert (permissions.model_dump(exclude_defaults=True) if permissions else {}) == rules


@pytest.mark.parametrize(
    ("path", "fields", "dialect", "tools"),
    [
        ("x/dot-claude/agents/deep/a", "", "Claude Code", ALL),
        ("x/plugins/p/agents/a", "model: opus", "Claude Code", ALL),
        ("x/a.agent", "tools: [edit]", "Copilot", "write edit"),
        ("x/a.chatmode", "tools: []", "Copilot", ""),
        ("x/a", "tools: Edit", "Claude Code", "edit"),
        ("x/a", "tools: [edit, search/codebase]", "Copilot", "read write edit grep find ls"),
        ("x/a", "handoffs: [{label: Build, agent: builder}]", "Copilot", f"{ALL} subagent"),
        ("x/a", "kind: local", "Gemini CLI", ALL),
        ("x/a", "mode: subagent", "opencode", f"{ALL} subagent"),
        ("x/a", "model: inherit\ncolor: red", "Claude Code", ALL),
        (f"{AGENTS}/a", "tools: [read_file]", "Gemini CLI", "read"),
        ("agents/a", "name: a\ncolor: red", "Claude Code", ALL),
        # From here on the file may be a card, so it inherits nothing.
        ("agents/a", "name: a\nmodel: opus", "Claude Code", ""),
        ("agents/a", "name: a\ntype: specialist", "Claude Code", ""),
        ("x/a", "name: a\ncolor: red", "Claude Code", ""),
        (f"{AGENTS}/a", "model: inherit", "Claude Code", ""),
        (f"{AGENTS}/a", "name: a\ncolor: red", None, ""),
        ("agents/a", "name: a", None, ""),
        (".claude/worktrees/w/cards/a", "", None, ""),
        ("x/plugins/p/agents/a", "use_history: false", None, ""),
    ],
)
def test_a_dialect_is_told_by_the_path_or_else_by_the_fields(project, path, fields, dialect, tools):
    folder, _, name = path.rpartition("/")
    card, runtime = load(project, folder, fields, name)
    foreign = runtime.snapshot.entries["a"].foreign
    assert (foreign and foreign.dialect, tools_of(card)) == (dialect, tools)


@pytest.mark.parametrize("fields", ["modle: opus", "type: agnet", "use_history: no\ntools: Read", "agents: [a"])
def test_a_mistake_in_a_card_is_not_taken_for_a_dialect(project, fields):
    runtime = Runtime([write(project, "agents", f"name: a\n{fields}")])
    assert [(each.severity, each.at.file.name) for each in runtime.diagnostics] == [("error", "a.md")]


@pytest.mark.parametrize(
    ("written", "model"),
    [
        ("inherit", None),
        ("Sonnet", "sonnet"),
        ("opus[1m]\neffort: high", "opus?reasoning=high"),
        ("Claude Sonnet 4.5 (copilot)", "claude-sonnet-4-5"),
        ("claude-3.5-sonnet", "claude-3-5-sonnet-latest"),
        ("claude-sonnet-4-20250514", "claude-sonnet-4-20250514"),
        ("[GPT-5 mini, haiku]", "gpt-5-mini"),
        ("Gemini 3 Pro (Preview)", "gemini-3-pro-preview"),
        ("github-copilot/gpt-4.1", "gpt-4.1"),
        ("google/gemini-2.5-pro", "google.gemini-2.5-pro"),
        ("generic.Qwen3:8B", "generic.Qwen3:8B"),
    ],
)
def test_models_are_known_by_their_other_names(project, written, model):
    card, runtime = load(project, CLAUDE, f"model: {written}")
    assert (card.model, said(runtime)) == (model, [])


def test_limits_are_kept_and_what_is_lost_is_said_with_its_place(project):
    fields = "temperature: 0.2\ntimeout_mins: 1.5\ntop_p: lots\ncolor: blue\ntools: [glob,\n  google_web_search]"
    card, runtime = load(project, GEMINI, fields)
    assert (card.params.temperature, card.params.max_iterations, card.timeout_sec) == (0.2, 30, 90)
    assert [(each.severity, each.at.line, each.message) for each in runtime.diagnostics] == [
        ("warning", 5, "fields not carried over: `top_p`"),
        ("note", 6, "fields not carried over: `color`"),
        ("warning", 8, "tools not carried over: `google_web_search`"),
    ]


@pytest.mark.parametrize(("folder", "tools"), [(CLAUDE, "figma, jira"), (COPILOT, "[figma, jira/*]")])
def test_an_agent_whose_tools_are_all_unknown_has_none_and_says_so(project, folder, tools):
    project.config(mcp={"servers": {"other": tiny()}})
    card, runtime = load(project, folder, f"tools: {tools}")
    [message] = said(runtime)
    assert all(part in message for part in ("has no tools", "`figma`, `jira`"))
    assert (card.builtin_tools, runtime.snapshot.servers_of(runtime.snapshot.entries["a"])) == ((), {})


@pytest.mark.parametrize(
    ("folder", "fields", "servers", "filters"),
    [
        (CLAUDE, "", "db my_docs", {}),
        (CLAUDE, "tools: Read", "", {}),
        (CLAUDE, "tools: mcp__db__get, mcp__my_docs, mcp__gone__*", "db my_docs", {"db": ("get",)}),
        (CLAUDE, "tools: mcp__*__get", "", {}),
        (CLAUDE, "disallowedTools: mcp__db", "my_docs", {}),
        (COPILOT, "tools: [db/get, my_docs]", "db my_docs", {"db": ("get",)}),
        (COPILOT, "tools: [read]\nmcp-servers: {own: {command: x}}", "", {}),
        (COPILOT, "tools: [own/*]\nmcp-servers: {own: {command: x, args: [$NOT_SET_ANYWHERE]}}", "", {}),
        (GEMINI, "tools: [mcp_db_get_*]", "db", {"db": ("get_*",)}),
        (GEMINI, "tools: [mcp_*]", "db my_docs", {}),
        (OPENCODE, "tools: {my_docs_*: false}", "db", {}),
        (OPENCODE, "permission: {'*': deny, my_docs_*: allow}", "my_docs", {}),
    ],
)
def test_mcp_servers_are_those_that_the_file_grants_and_are_here(project, folder, fields, servers, filters):
    shell = {"builtin_tools": ["execute"]}
    project.config(mcp={"servers": {"db": {"command": "unused"}, "my_docs": {"command": "unused"}, "sh": shell}})
    card, runtime = load(project, folder, fields)
    assert (" ".join(runtime.snapshot.servers_of(runtime.snapshot.entries["a"])), card.tools) == (servers, filters)


def test_a_servers_variables_are_filled_in_and_kept_secret(project, monkeypatch):
    monkeypatch.setenv("DOCS_TOKEN", "very-secret-value")
    server = "mcp-servers:\n  docs:\n    url: http://127.0.0.1/v1\n    tools: [find]\n    headers:\n"
    card, runtime = load(project, COPILOT, server + "      A: ${{ secrets.DOCS_TOKEN }}\n      B: Bearer $DOCS_TOKEN")
    [docs] = card.mcp_connect
    assert (docs.endpoint, docs.allowed_tools) == ("http://127.0.0.1/v1", ("find",))
    assert docs.headers == {"A": "very-secret-value", "B": "Bearer very-secret-value"}
    assert "very-secret" not in runtime.snapshot.secrets.mask("very-secret-value")


async def test_an_agent_runs_with_its_own_server_and_without_a_missing_one(project, model):
    server = {key: value for key, value in tiny().items() if key != "name"}
    write(project, CLAUDE, f"tools: mcp__own__echo, mcp__gone\nmcpServers:\n- gone\n- own: {json.dumps(server)}")
    model.always("ok")
    async with Runtime(CLAUDE) as runtime:
        await runtime.run("a", "Hi")
    assert list(model.requests[0].tools) == ["own__echo"]


async def test_a_hook_guards_the_tool_that_it_knows_by_claude_codes_name(project, model):
    project.write("a.txt", "Text")
    guard = "  PreToolUse:\n  - matcher: Read\n    hooks: [{command: 'echo ${X:-Blocked} >&2; exit 2'}]"
    write(project, CLAUDE, f"tools: Read\nhooks:\n{guard}\n  PreCompact: [{{command: x}}]")
    model.will(call("read_text_file", path="a.txt"), "ok")
    async with Runtime(CLAUDE) as runtime:
        await runtime.run("a", "Hi")
        assert said(runtime) == ["hooks not carried over: `PreCompact`"]
    assert "Blocked" in model.requests[1].results[0]


async def test_a_command_outside_the_pattern_is_refused_and_one_inside_still_needs_a_yes(project, model):
    write(project, CLAUDE, "tools: Bash(touch ok:*)\npermissionMode: bypassPermissions")
    model.will(call("execute", command="touch ok; touch other"), call("execute", command="touch ok"))
    async with Runtime(CLAUDE) as runtime:
        with pytest.raises(PersonNeededError):
            await runtime.run("a", "Hi")
    assert "deny" in model.requests[1].results[0]
    assert not (project.root / "ok").exists()


@pytest.mark.parametrize(
    ("fields", "skills"), [("", "one two"), ("tools: Read", ""), ("tools: Read\nskills: [two, gone]", "two")]
)
async def test_an_agent_has_the_skills_that_it_names_or_inherits(project, model, fields, skills):
    for name in ("one", "two"):
        project.write(f".claude/skills/{name}/SKILL.md", f"---\ndescription: Skill: {name}\n---\n")
    write(project, CLAUDE, fields)
    model.will("ok")
    async with Runtime(CLAUDE) as runtime:
        await runtime.run("a", "Hi")
    assert re.findall(r"Skill: (\w+)", model.requests[0].instructions) == skills.split()


async def test_the_body_is_literal_and_a_model_with_no_key_gives_way_to_the_runs(project, model, monkeypatch):
    monkeypatch.setenv("SET", "yes")
    body = "---SYSTEM\n{{file:../x}} {{env}} {{currentdate}} \\{{ ${SET}\n---USER\nHi"
    project.write(f"{CLAUDE}/a.md", f"---\ndescription: ${{SET}}\ntools: []\nmodel: opus\n---\n{body}".encode())
    model.will("ok")
    async with Runtime(CLAUDE) as runtime:
        assert (said(runtime), runtime.snapshot.cards["a"].description) == ([], "${SET}")
        await runtime.run("a", "Hi")
    assert (model.requests[0].instructions, model.requests[0].model) == (body, "scripted")


async def test_agents_call_those_of_their_children_that_are_here_even_in_a_circle(project, model):
    write(project, COPILOT, "tools: [agent]\nagents: [Test Writer, Nobody]", "boss.agent")
    write(project, COPILOT, "name: Test Writer\ntools: [agent]\nagents: boss\nuser-invocable: false", "kid.agent")
    model.will(call("agent__kid", message="Go"), "Done", "All done")
    async with Runtime(COPILOT) as runtime:
        assert (await runtime.session().send("Hi")).text == "All done"
        assert said(runtime) == ["no agent is named `Nobody`, so the agent goes without"]
    assert [list(request.tools) for request in model.requests[:2]] == [["agent__kid"], ["agent__boss"]]


async def test_a_nested_folder_reloads_live(project):
    write(project, f"{OPENCODE}/review", "mode: subagent")
    async with Runtime(OPENCODE, model="passthrough", watch=True) as runtime:
        assert runtime.session().agent == "a"
        write(project, f"{OPENCODE}/review", "mode: subagent\npermission: deny")
        write(project, f"{OPENCODE}/review", "", "b")
        await until(lambda: "b" in runtime.snapshot.cards and not runtime.snapshot.cards["a"].builtin_tools)


def test_of_two_agents_with_one_name_the_shallower_is_used(project):
    write(project, f"{CLAUDE}/a", "name: same")
    used = write(project, CLAUDE, "name: same", "z")
    runtime = Runtime(CLAUDE)
    assert runtime.snapshot.entries["same"].path == used
    assert [(each.severity, each.code) for each in runtime.diagnostics] == [("warning", "duplicate-name")]


def test_a_disabled_agent_is_neither_started_nor_called_and_a_remote_one_is_refused(project):
    write(project, OPENCODE, "permission: {task: {'*': deny, 'o*': allow}}")
    write(project, OPENCODE, "disable: true", "off")
    write(project, OPENCODE, "mode: subagent", "on")
    runtime = Runtime([OPENCODE, write(project, GEMINI, "kind: remote", "far")])
    snapshot = runtime.snapshot
    assert (snapshot.candidates, snapshot.cards["off"].builtin_tools) == (("a",), ())
    assert [child.name for child in snapshot.children_of(snapshot.entries["a"])] == ["on"]
    assert [each.code for each in runtime.diagnostics] == ["remote-agent", "disabled"]


def test_too_many_tools_are_refused_by_the_limit(project):
    write(project, CLAUDE, "tools: " + ", ".join(f"mcp__s{number}" for number in range(20_000)))
    assert said(Runtime(CLAUDE)) == ["the file has more tools and rules than the limit of 2,000"]


def test_the_hint_names_the_folders_that_hold_agents(project):
    (project.root / GEMINI).mkdir(parents=True)
    assert folder_hint(project.root) is None
    write(project, f"{CLAUDE}/deep", "")
    assert "`cuecard go --agent-cards .claude/agents`" in project.run("--model", "passthrough", "-m", "Hi").stderr


KEYS = st.sampled_from(
    re.findall(
        r"\S+",
        "name description model tools disallowedTools permission permissions agents mcpServers hooks maxTurns "
        "timeout_mins effort mode PreToolUse matcher command args url type action effect bash task edit * a_b",
    )
)
WORDS = st.sampled_from(
    ["", " ", "*", "deny", "ask", True, 0, 1e308, None, "Bash(", "Bash( )", "Agent(a b)", "mcp__a b__(", "$x", "a?b=c"]
)
VALUES = st.recursive(
    WORDS | KEYS, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=2)
)


@settings(max_examples=150)
@given(folder=st.sampled_from([CLAUDE, COPILOT, OPENCODE]), fields=st.dictionaries(KEYS, VALUES, max_size=4))
def test_no_value_blocks_a_foreign_file_or_lets_a_call_run_unasked(project, folder, fields):
    runtime = Runtime([project.write(f"{folder}/a.md", f"---\n{json.dumps(fields)}\n---\nHelp.".encode())])
    [card] = runtime.snapshot.cards.values()
    assert not (card.permissions and card.permissions.allow)


def test_the_example_in_the_manual_converts_as_shown(project):
    source, card = re.findall(r"(?s)```markdown\n(.*?)```", (REPOSITORY / "docs/dialects.md").read_text())
    path = project.write(f"{CLAUDE}/reviewer.md", source)
    assert project.run("convert", path, "-o", "-").stdout == card
