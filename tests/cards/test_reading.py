import io
import json
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from ruamel.yaml import YAML

from cuecard import CardError, Runtime
from cuecard.cards.json_schema import violations
from cuecard.cli.schemas import card_schema, generated_files
from support.project import AGENTS, REPOSITORY

CLEAN = "---\nname: my card\ntype: agent\nuse_history: false\nagents: [kid]\n---\nLine one.\n\n  Line two.\n"


def the_card(name="card"):
    runtime = Runtime()
    assert [each for each in runtime.diagnostics if each.severity == "error"] == []
    return runtime.snapshot.cards[name]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.md", "\ufeff" + CLEAN),
        ("a.md", CLEAN.replace("\n", "\r\n")),
        ("a.md", "#!/usr/bin/env -S cuecard run\n" + CLEAN),
        ("a.md", "\n  \n" + CLEAN.replace("---\n", "---  \n\n") + "\n\n"),
        ("a.MD", CLEAN.replace("name", "Name").replace("agent\n", "Agent\n").replace("false", "No")),
        ("a.markdown", CLEAN.replace("Line one", "---SYSTEM\nLine one").replace("[kid]", "kid")),
        ("a.md", '+++\nname = "my card"\nuse_history = false\nagents = ["kid"]\n+++\nLine one.\n\n  Line two.'),
        (
            "a.yaml",
            "---\nname: my card\nuse_history: off\nagents:\n- kid\ninstruction: |\n  Line one.\n\n    Line two.\n---\n",
        ),
        (
            "a.yml",
            json.dumps(
                {
                    "name": "my card",
                    "useHistory": False,
                    "agents": ["kid"],
                    "model": None,
                    "instruction": "Line one.\n\n  Line two.",
                }
            ),
        ),
    ],
    ids=["BOM", "CRLF", "script", "blank lines", "letter case", "shorthand", "TOML", "YAML", "JSON"],
)
def test_a_card_reads_the_same_however_it_was_saved(project, name, text):
    project.card("kid")
    project.write(f"{AGENTS}/{name}", text.encode())
    card = the_card("my_card")
    assert (card.type, card.use_history, card.agents, card.instruction) == (
        "agent",
        False,
        ("kid",),
        "Line one.\n\n  Line two.",
    )


def test_an_accent_is_one_letter_however_it_is_spelt(project):
    project.card("cafe\u0301")
    project.card("card", agents=["caf\u00e9"])
    assert the_card().agents == (Runtime().session("cafe\u0301").agent,)


def test_text_fields_mean_the_text_as_typed(project):
    project.write(
        f"{AGENTS}/a.yaml",
        "name: no\nmodel: 4.10\ndescription: 2026-13-45\nmcp_connect: [{command: x, args: [010, True]}]",
    )
    card = the_card("no")
    assert (card.model, card.description, card.mcp_connect[0].args) == ("4.10", "2026-13-45", ("010", "True"))


def test_yaml_1_2_and_merges_are_read(project):
    project.write(
        f"{AGENTS}/card.yaml",
        'description: "\\ud83d\\ude00"\nx-base: &base {top_k: 1, top_p: 1}\nrequest_params: {<<: *base, top_k: 2}',
    )
    card = the_card()
    assert (card.description, card.params.top_k, card.params.top_p) == ("😀", 2, 1)


@pytest.mark.parametrize(
    ("written", "value"),
    [
        ("${SET}-${env://SET}", "yes-yes"),
        ("${UNSET:a:b} ${UNSET:-c} ${env://UNSET:-d}", "a:b c d"),
        ("x${EMPTY:a}${EMPTY:-b}", "xb"),
        ("${TRICKY}", "${SET}"),
    ],
)
def test_variables_are_expanded_in_fields_and_not_in_the_body(project, monkeypatch, written, value):
    for name, text in {"SET": "yes", "EMPTY": "", "TRICKY": "${SET}"}.items():
        monkeypatch.setenv(name, text)
    project.card("card", "${SET}", description=written, max_parallel="${UNSET:-3}")
    card = the_card()
    assert (card.description, card.instruction, card.max_parallel) == (value, "${SET}", 3)


async def test_an_unset_variable_is_an_error_only_for_the_card_that_needs_it(project):
    project.card("needy", api_key="${NOT_SET_ANYWHERE}")
    project.card("fine")
    async with Runtime(model="passthrough") as runtime:
        assert (await runtime.run("fine", "Hi")).text == "Hi"
        with pytest.raises(CardError, match=r"needy.md:2:11: error.*`NOT_SET_ANYWHERE` is not set"):
            await runtime.run("needy", "Hi")


async def prompt_of(model, **options):
    model.will("ok")
    async with Runtime(**options) as runtime:
        await runtime.run("card", "Hi")
    return model.requests[-1].instructions


async def test_placeholders_are_filled_in_once(project, model):
    body = (
        r"{{agentName}} {{modelName}} {{file:a.md}} {{file:b.md}}{{file_silent:no.md}} \{{env\}} {{ env }} {{other}}!"
    )
    project.card("card", body)
    project.write("a.md", "\ufeff{{agentName}} {{file:a.md}}")
    project.write(f"{AGENTS}/b.md", "beside")
    assert await prompt_of(model) == "card scripted {{agentName}} {{file:a.md}} beside {{env}} {{ env }} {{other}}!"


async def test_a_packs_include_follows_the_environment_folder(project, model):
    project.card("card", "{{file:.fast-agent/shared/style.md}}", folder="../elsewhere/agent-cards")
    project.write("../elsewhere/shared/style.md", "Be brief.")
    assert await prompt_of(model, env="../elsewhere") == "Be brief."


async def test_a_card_without_an_instruction_reads_agents_md(project, model):
    project.card("card", "")
    project.write("AGENTS.md", "Use tabs.")
    assert "Use tabs." in await prompt_of(model)


@pytest.mark.parametrize("path", ["../private.md", "link.md", "linked/private.md", "/etc/hostname", "~/.profile"])
def test_an_include_cannot_leave_the_workspace(project, path):
    private = project.write("../private.md", "Private")
    (project.root / "link.md").symlink_to(private)
    (project.root / "linked").symlink_to(private.parent)
    project.card("loud", f"{{{{file:{path}}}}}")
    project.card("silent", f"[{{{{file_silent:{path}}}}}]")
    runtime = Runtime()
    assert list(runtime.snapshot.cards) == ["silent"]
    assert runtime.snapshot.entries["silent"].template.render({}) == "[]"


async def test_a_url_is_fetched_on_first_use_and_once(project, model):
    project.write("site/rules.txt", "Rules {{env}}")
    fetched = []

    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *args):
            fetched.append(self.path)

    with HTTPServer(("127.0.0.1", 0), partial(Handler, directory="site")) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        project.card("card", f"{{{{url:http://127.0.0.1:{server.server_port}/rules.txt}}}}")
        project.card("lost", f"{{{{url:http://127.0.0.1:{server.server_port}/gone.txt}}}}")
        model.always("ok")
        async with Runtime() as runtime:
            assert fetched == []
            await runtime.run("card", "One")
            await runtime.run("card", "Two")
            assert (fetched, model.requests[1].instructions) == (["/rules.txt"], "Rules {{env}}")
            with pytest.raises(CardError, match=r"lost.md:3:1: .* answered 404"):
                await runtime.run("lost", "Hi")
        server.shutdown()


async def test_messages_files_open_the_conversation(project, model):
    call = {"method": "tools/call", "params": {"name": "add", "arguments": {"a": 1}}}
    history = [
        {"role": "assistant", "content": [], "tool_calls": {"c1": call}},
        {"role": "user", "content": [], "tool_results": {"c1": {"content": [{"type": "text", "text": "2"}]}}},
        {"role": "assistant", "content": {"type": "text", "text": "Two"}},
    ]
    project.card("card", messages=["a.txt", "b.json"])
    project.write(f"{AGENTS}/a.txt", b"Lead\r\n---ASSISTANT\r\nYes?\r\n---USER\r\nRead\r\n---RESOURCE\r\nnote.txt\r\n")
    project.write(f"{AGENTS}/note.txt", "Note")
    project.write(f"{AGENTS}/b.json", json.dumps({"messages": history}))
    await prompt_of(model)
    assert model.requests[0].texts == [
        "Lead",
        "Yes?",
        'Read\n\n<file name="note.txt">\nNote\n</file>',
        None,
        "2",
        "Two",
        "Hi",
    ]


@pytest.mark.parametrize(
    "text", ["{", "[1]", '{"messages": [{"role": "robot"}]}', '[{"role": "user", "tool_results": {"c": {}}}]']
)
def test_a_bad_history_file_is_named(project, text):
    project.card("card", messages="h.json")
    project.write(f"{AGENTS}/h.json", text)
    assert [(each.code, each.at.file.name) for each in Runtime().diagnostics] == [("bad-history", "h.json")]


TEXT = st.text(st.characters(categories=["L", "N", "P", "S", "Zs"], exclude_characters="$"), max_size=12)
DATA = st.recursive(
    st.none() | st.booleans() | st.integers(-999, 999) | TEXT,
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(TEXT.filter(lambda key: key != "<<"), inner, max_size=3)
    ),
    max_leaves=8,
)
FIELDS = st.sampled_from(sorted({name for model in card_schema()["$defs"].values() for name in model["properties"]}))
SCRAPS = st.sampled_from(
    [
        "---\n",
        "\n",
        "name",
        ": ",
        "- ",
        "  ",
        "[",
        "]",
        "{{",
        "}}",
        "file:",
        "&a ",
        "*a",
        '"',
        "\t",
        "${X}",
        "\x00",
        "é",
        "|",
        "? ",
        "type",
        "+++\n",
        "<<",
        "%YAML 1.3\n",
        "!",
    ]
)


@settings(max_examples=60)
@given(data=DATA)
def test_free_form_data_reads_as_ruamel_wrote_it(project, data):
    YAML().dump({"request_params": {"metadata": {"value": data}}}, text := io.StringIO())
    project.write(f"{AGENTS}/card.yaml", text.getvalue().encode())
    assert the_card().params.metadata == {"value": data}


@settings(max_examples=300)
@given(
    text=st.lists(SCRAPS, max_size=14).map("".join)
    | st.dictionaries(FIELDS, DATA | st.dictionaries(FIELDS, DATA, max_size=2), max_size=3).map(json.dumps)
)
def test_any_text_gives_a_card_or_an_error_that_points_into_the_file(project, text):
    path = project.write(f"{AGENTS}/card.md", f"---\n{text}\n---\n{text}".encode())
    runtime = Runtime()
    errors = [each for each in runtime.diagnostics if each.severity == "error"]
    assert bool(errors) != bool(runtime.snapshot.cards)
    assert all(each.help and each.at and each.at.line <= path.read_text().count("\n") + 1 for each in errors)


def test_the_schemas_and_the_reference_are_current():
    for path, text in generated_files().items():
        assert (REPOSITORY / path).read_text() == text, "run: python -m cuecard.cli.schemas ."


@pytest.mark.parametrize(
    ("card", "valid"),
    [
        ({"agents": "kid", "function_tools": ["a.py:f"], "request_params": {"maxTokens": 5}}, True),
        ({"type": "chain", "sequence": ["a"]}, True),
        ({"mcp_connect": {"docs": {"target": "x"}}}, True),
        ({"type": "chain"}, False),
        ({"modle": "x"}, False),
    ],
)
def test_the_card_schema_agrees_with_the_models(card, valid):
    assert (violations(card_schema(), card) == []) == valid
