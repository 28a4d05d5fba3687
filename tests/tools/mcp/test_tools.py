import json
import re
import shlex

import pytest

from cuecard import CardError, Runtime
from support.mcp_servers import alive, failures, offered, order, pids, tiny, use
from support.scripted import call, calls
from support.tiny_server import PIXEL


async def test_a_card_calls_the_tools_of_its_own_and_of_configured_servers(project):
    project.config(mcp={"servers": {"shared": tiny("shared"), "unused": tiny("unused")}})
    project.card("a", servers=["shared"], mcp_connect=[tiny()])

    async with Runtime() as runtime:
        assert pids() == []
        assert await offered(runtime) == ["shared__echo", "tiny__echo"]
        assert await use(runtime, "shared__echo", text="Grüße") == "Grüße"

    assert (len(pids()), len(pids("shared")), pids("unused")) == (1, 1, [])


async def test_mcp_connect_may_be_a_map_of_targets(project):
    server = tiny()
    target = shlex.join([server["command"], *server["args"]])
    project.card("a", mcp_connect={"short": target, "long": {"target": target}})

    async with Runtime() as runtime:
        assert await offered(runtime) == ["short__echo", "long__echo"]

    assert len(pids()) == 1


@pytest.mark.parametrize(
    ("target", "name"),
    [
        ("https://example.com", "example_com"),
        ("https://docs.internal.example.com/mcp", "docs_intee_com"),
        ("http://localhost:8000/v1/mcp", "localhost_8000_v1_mcp"),
        ("http://127.0.0.1:9/sse", "127_0_0_1_9_sse"),
        ("@modelcontextprotocol/server-everything@1.2 stdio", "server-everything"),
        ("npx -y some_pkg@latest", "some_pkg"),
        ("uvx --from git+x mcp-server-git==1.0", "mcp-server-git"),
        ("'/opt/My Server.py' --fast", "my-server-py"),
        ("+++", "mcp-server"),
    ],
)
def test_a_server_without_a_name_is_named_after_its_target(project, target, name):
    project.card("a", mcp_connect=[{"target": target}])

    snapshot = Runtime().snapshot

    assert list(snapshot.servers_of(snapshot.entries["a"])) == [name]


async def test_servers_start_at_the_same_time(project):
    first, second = tiny("first", does={"waits_for": "second.pids"}), tiny("second", does={"waits_for": "first.pids"})
    project.card("a", mcp_connect=[first, second])

    async with Runtime() as runtime:
        assert await offered(runtime) == ["first__echo", "second__echo"]


async def test_the_server_of_a_child_is_the_childs_alone_and_starts_when_it_is_called(project):
    project.card("boss", agents=["kid", "twin"], default=True)
    project.card("kid", mcp_connect=[tiny()])
    project.card("twin", mcp_connect=[tiny() | {"name": "other"}])

    async with Runtime() as runtime:
        assert await offered(runtime) == ["agent__kid", "agent__twin"]
        assert pids() == []
        kids = await use(runtime, "agent__kid", message=order("tiny__echo", do="pid"))
        twins = await use(runtime, "agent__twin", message=order("other__echo", do="pid"))

    assert [int(kids)] == [int(twins)] == pids()


@pytest.mark.parametrize(
    ("filters", "settings", "expected"),
    [
        ({}, {}, ["read_a", "read_b", "write"]),
        ({"tiny": ["read_*"]}, {}, ["read_a", "read_b"]),
        ({"tiny": []}, {}, []),
        ({}, {"allowed_tools": ["write", "read_b"]}, ["read_b", "write"]),
        ({"tiny": ["*_a", "write"]}, {"excluded_tools": ["write"]}, ["read_a"]),
    ],
)
async def test_filters_choose_among_the_tools_of_every_page(project, filters, settings, expected):
    server = tiny(does={"tools": ["read_a", "read_b", "write"], "page": 2}, **settings)
    project.card("a", mcp_connect=[server], tools=filters)

    async with Runtime() as runtime:
        assert await offered(runtime) == [f"tiny__{name}" for name in expected]
        assert ("no tool is named" in await use(runtime, "tiny__write")) == ("write" not in expected)


async def test_odd_and_long_names_are_cleaned_and_the_server_is_called_by_its_own(project):
    names = ["files.read/v2", "files_read_v2", "x" * 60 + "1", "x" * 60 + "2"]
    project.card("a", mcp_connect=[tiny(does={"tools": names}) | {"name": "My Search (web)"}])

    async with Runtime() as runtime:
        cleaned = await offered(runtime)
        assert [await use(runtime, name) for name in cleaned] == names
    async with Runtime() as runtime:
        assert await offered(runtime) == cleaned

    assert all(re.fullmatch(r"[A-Za-z_][\w-]{0,63}", name) for name in cleaned)


async def test_a_server_gets_its_own_variables_and_no_provider_key(project, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-not-for-servers")
    monkeypatch.setenv("COLOUR", "teal")
    monkeypatch.setenv("PROGRAM", tiny()["command"])
    project.write(".env", "ANTHROPIC_API_KEY=sk-nor-this-one")
    project.write("inner/.keep", "")
    identity = {"name": "kiosk", "version": "2"}
    server = tiny(args=["${COLOUR}"], env={"TINT": "${COLOUR}"}, cwd="inner", implementation=identity)
    project.card("a", mcp_connect=[server | {"command": "${PROGRAM}"}], request_params={"mcp_metadata": {"team": "x"}})

    async with Runtime() as runtime:
        facts = json.loads(await use(runtime, "tiny__echo", do="facts"))

    assert set(facts["env"]) <= {"HOME", "LOGNAME", "PATH", "SHELL", "TERM", "USER", "LC_CTYPE", "TINT"}
    assert (facts["env"]["TINT"], facts["argv"], facts["cwd"]) == ("teal", ["teal"], str(project.root / "inner"))
    assert (facts["meta"]["team"], facts["clientInfo"]) == ("x", identity)


@pytest.mark.parametrize("configured", [False, True])
async def test_an_unset_variable_is_named_and_the_server_is_not_started(project, configured):
    server = tiny(env={"A": "${NOT_SET_ANYWHERE}"})
    project.config(mcp={"servers": [server] if configured else []})
    project.card("a", **({"servers": ["tiny"]} if configured else {"mcp_connect": [server]}))

    async with Runtime() as runtime:
        with pytest.raises(CardError, match="`NOT_SET_ANYWHERE` is not set"):
            await runtime.run("a", "Hi")

    assert pids() == []


async def test_secrets_that_a_server_repeats_reach_neither_events_nor_the_journal(project, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "from-the-environment")
    env = {"A": "${SHOP_TOKEN}", "B_API_KEY": "written-in-the-card"}
    cut = tiny("cut", does={"exit": 1, "stderr": "from-the-environment " + "x" * 1985})
    project.card("a", mcp_connect=[tiny(env=env), tiny("bad", does={"exit": 1, "stderr": "${SHOP_TOKEN}"}), cut])
    events = []

    async with Runtime() as runtime:
        runtime.subscribe(events.append)
        await use(runtime, "tiny__echo", do="facts")

    shown = "".join(event.to_json() for event in events)
    stored = b"".join(path.read_bytes() for path in project.root.glob(".fast-agent/cuecard.db*")).decode("latin-1")
    for text in (shown, stored):
        assert "[secret" in text
        assert "the-environment" not in text
        assert "written-in-the-card" not in text
    assert "environment xxx" not in shown


@pytest.mark.parametrize(
    ("result", "text"),
    [
        ({"content": [], "structuredContent": {"city": "Köln"}}, '{"city": "Köln"}'),
        ({"content": [{"type": "resource", "resource": {"uri": "a://b", "text": "inside"}}]}, "inside"),
        (
            {"content": [{"type": "resource", "resource": {"uri": "a://b", "mimeType": "text/csv", "blob": "YQ=="}}]},
            "a",
        ),
        ({"content": [{"type": "resource_link", "uri": "a://b", "name": "b"}]}, "[resource a://b]"),
        ({"content": [{"type": "audio", "mimeType": "audio/wav", "data": "YQ=="}]}, "audio/wav, which cannot be shown"),
        ({"content": [{"type": "text", "text": "No such city"}], "isError": True}, "No such city"),
        ({"content": [], "isError": True}, "`echo` of the MCP server `tiny` failed and gave no reason"),
        ({"content": "not a list"}, "the MCP server `tiny` failed in `echo`"),
    ],
)
async def test_every_kind_of_result_becomes_text(project, result, text):
    project.card("a", mcp_connect=[tiny()])

    async with Runtime() as runtime:
        assert text in await use(runtime, "tiny__echo", do="result", result=result)


async def test_text_that_was_cut_inside_a_character_still_arrives(project):
    project.card("a", mcp_connect=[tiny(read_timeout_seconds=20)])

    async with Runtime() as runtime:
        assert await use(runtime, "tiny__echo", do="halve") == "cut \ufffd"


async def test_a_model_gets_instructions_images_and_the_results_of_parallel_calls(project, model):
    servers = [
        tiny(does={"instructions": "Be brief."}),
        tiny("shy", does={"instructions": "No"}, include_instructions=False),
    ]
    project.card("a", "{{serverInstructions}}", model=model.name, mcp_connect=servers)
    image = {"content": [{"type": "image", "mimeType": "image/png", "data": PIXEL}]}
    meeting = [("tiny__echo", {"do": "wait", "mark": own, "path": other}) for own, other in ("ab", "ba")]
    model.will(calls(*meeting), call("tiny__echo", do="result", result=image), "Done")

    async with Runtime() as runtime:
        await runtime.run("a", "Go")

    assert model.requests[0].instructions.strip() == '<mcp_server name="tiny">\nBe brief.\n</mcp_server>'
    assert model.requests[1].results == [str(pids()[0])] * 2
    assert f"data:image/png;base64,{PIXEL}" in json.dumps(model.requests[2].messages)


async def test_a_tool_that_the_server_adds_is_offered_in_the_next_turn(project):
    project.card("a", mcp_connect=[tiny()])

    async with Runtime() as runtime:
        await use(runtime, "tiny__echo", do="grow")
        assert await offered(runtime) == ["tiny__echo", "tiny__grown"]


async def test_a_server_that_exits_on_anything_but_the_handshake_gets_the_handshake(project):
    project.card("a", mcp_connect=[tiny(does={"strict": True})])

    async with Runtime() as runtime:
        assert await offered(runtime) == ["tiny__echo"]
        assert len(alive()) == 1


async def test_a_server_of_the_wrong_generation_is_refused(project):
    project.card("a", mcp_connect=[tiny(protocol_mode="modern")])

    async with Runtime() as runtime:
        assert "it speaks MCP 2025-11-25, and `protocol_mode` is `modern`" in (await failures(runtime))["tiny"]


def test_a_server_from_another_programs_file_starts_only_when_a_flag_names_it(project):
    project.write(".mcp.json", json.dumps({"mcpServers": {"unused": tiny("unused"), "odd": {"type": "ws"}}}))
    project.write("desktop.json", json.dumps({"mcpServers": {"tiny": tiny()}}))

    done = project.run("go", "--mcp-config", "desktop.json", "--servers", "tiny", "-m", order("tiny__echo", text="Hi"))

    assert (done.returncode, done.stdout, pids("unused")) == (0, "Hi\n", [])
