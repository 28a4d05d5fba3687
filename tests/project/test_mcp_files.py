import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cuecard.cards.files import File
from cuecard.cards.variables import Variables
from cuecard.project.mcp_files import read_mcp_servers
from support.project import REPOSITORY

WORKSPACE = REPOSITORY / "shop"
GIT = {"command": "git-mcp", "args": ["--read-only"]}


def read(content, name="plugin/.mcp.json", variables=None, **environ):
    text = content if isinstance(content, str) else json.dumps(content, indent="\t")
    problems = []
    file = File(WORKSPACE / name, text.encode())
    return read_mcp_servers(file, environ, variables or Variables(), WORKSPACE, problems), problems


def one(entry, **environ):
    servers, problems = read({"mcpServers": {"one": entry}}, **environ)
    assert problems == []
    return servers["one"]


@pytest.mark.parametrize(
    "content",
    [
        {"mcpServers": {"git": GIT | {"name": "Git for all", "timeout": 60, "descrption": "x", "autoApprove": []}}},
        {"git": GIT},
        {"servers": {"git": GIT | {"type": "stdio"}}, "inputs": []},
        {"mcp": {"servers": {"git": GIT}}, "editor.tabSize": 2},
        {"mcp": {"git": {"type": "local", "command": ["git-mcp", "--read-only"], "enabled": True}}},
        "model: x\nmcpServers:\n  git:\n    type: local\n    command: [git-mcp]\n    args: [--read-only]\n",
        '\ufeff// Ours\r\n{"mcpServers":{/* "x": {\r\n*/"git":{"command":"git-mcp","args":["--read-only",],},}} // end',
    ],
)
def test_every_programs_shape_gives_the_same_server(content):
    servers, problems = read(content)

    assert problems == []
    assert [(name, it.label, it.command, it.args) for name, it in servers.items()] == [
        ("git", "git", "git-mcp", ("--read-only",))
    ]


@pytest.mark.parametrize(
    ("entry", "kind"),
    [
        ({"url": "https://a.example/api"}, "http"),
        ({"type": "remote", "url": "https://a.example/sse"}, "sse"),
        ({"type": "streamable-http", "serverUrl": "https://a.example/sse"}, "http"),
        ({"transportType": "SSE", "url": "https://a.example/"}, "sse"),
    ],
)
def test_an_address_is_used_as_it_is_written(entry, kind):
    assert (one(entry).kind, one(entry).endpoint) == (kind, entry.get("url") or entry["serverUrl"])


@pytest.mark.parametrize(
    ("written", "value"),
    [
        *((form, "set") for form in ("${X}", "${X:-no}", "${env://X}", "${env:X}", "{env:X}", "${input:x}")),
        ("${Y:-else}", "else"),
        ("${env://Y:-else}", "else"),
        ("${workspaceFolder}/a", f"{WORKSPACE}/a"),
        ("${CLAUDE_PLUGIN_ROOT}/a", f"{WORKSPACE}/plugin/a"),
    ],
)
def test_every_form_of_variable_is_filled_in(written, value):
    server = one({"command": written, "args": [written], "environment": {"A": written}, "cwd": written}, X="set")

    assert (server.command, server.args, server.env, server.cwd) == (value, (value,), {"A": value}, value)


def test_an_input_comes_from_the_variable_of_its_name_or_its_default():
    inputs = [{"id": "shop-pin", "password": True}, {"id": "region", "default": "eu"}]
    args = ["${input:shop-pin}", "${input:region}", "${input:other-thing}"]
    variables = Variables()

    servers, _ = read({"inputs": inputs, "servers": {"a": GIT | {"args": args}}}, variables=variables, SHOP_PIN="1234")

    assert servers["a"].args[:2] == ("1234", "eu")
    assert variables.secrets == {"1234"}
    assert [each.message for each in variables.unset.values()] == ["the environment variable `OTHER_THING` is not set"]


def test_headers_may_be_a_list_and_are_secret():
    variables = Variables()
    entry = {"type": "remote", "url": "https://a.example", "headers": ["Authorization: Bearer a:b"]}

    servers, _ = read({"mcpServers": {"a": entry}}, variables=variables)

    assert (servers["a"].headers, variables.secrets) == ({"Authorization": "Bearer a:b"}, {"a:b"})


@pytest.mark.parametrize(
    ("entry", "tools"),
    [
        ({"name": "bash"}, ("execute",)),
        ({"name": "http"}, ("fetch",)),
        ({"name": "fs", "allowedTools": ["read_file", "ls"]}, ("read_text_file", "ls")),
        ({"name": "fs", "excludedTools": ["write_file", "modify_file", "search_*"]}, ("read_text_file", "ls")),
    ],
)
def test_a_builtin_server_stands_for_our_own_tools(entry, tools):
    assert one({"type": "builtin", **entry}).builtin_tools == tools


@pytest.mark.parametrize(
    ("entry", "reason"),
    [
        ("text", "a server must be a map"),
        ({}, "needs a `target` or a `command`"),
        ({"type": "ws", "url": "https://a.example"}, "`transport` cannot be"),
        (GIT | {"disabled": True}, "the file turns it off"),
        (GIT | {"alowedTools": ["log"]}, "unknown field `alowedTools`"),
        (GIT | {"cwd": "${command:pickFolder}"}, "cannot fill in `${command:pickFolder}`"),
        ({"type": "builtin", "name": "tea"}, "no such built-in server"),
    ],
)
def test_a_faulty_server_is_left_out_with_a_warning_and_the_others_stay(entry, reason):
    servers, [problem] = read({"mcpServers": {"good": GIT, "bad": entry}})

    assert (list(servers), problem.severity) == (["good"], "warning")
    assert problem.message.startswith("`bad` is left out: ")
    assert reason in problem.message
    assert problem.at.line >= 9


@pytest.mark.parametrize(("name", "severity"), [(".mcp.json", "warning"), ("given.json", "error")])
def test_a_broken_file_stops_only_those_who_asked_for_it(name, severity):
    servers, [problem] = read('/* One\ntwo */\n{"mcpServers": {"a": {"command": "x}}}', name)

    assert (servers, problem.severity, problem.at.line) == ({}, severity, 3)


@given(st.lists(st.text(st.characters(exclude_characters="{", exclude_categories=["Cs"]))), st.booleans())
def test_any_json_string_is_read_as_json_reads_it(args, ascii_only):
    text = json.dumps({"a": {"command": "x", "args": ["// /*", *args]}}, ensure_ascii=ascii_only, indent="\t")

    assert read(text)[0]["a"].args == ("// /*", *args)


KEYS = st.sampled_from(
    [
        "command",
        "args",
        "url",
        "type",
        "name",
        "headers",
        "env",
        "tools",
        "enabled",
        "options",
        "id",
        "default",
        "auth",
        "roots",
    ]
)
VALUES = st.sampled_from([None, True, 1, "", "builtin", "remote", "fs", "a: b", "${X}", "http://a"])
DATA = st.recursive(VALUES, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=4))


@given(st.dictionaries(KEYS, DATA, max_size=5), DATA)
def test_any_entry_is_read_or_explained(entry, inputs):
    servers, problems = read({"mcpServers": {"a": entry}, "inputs": inputs})

    assert servers or problems
    assert all(problem.severity == "warning" for problem in problems)
