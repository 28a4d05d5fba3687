import pytest

from cuecard import Runtime
from support.project import AGENTS, TOOLS

# The card, then the code, line, underlined text and a part of the help or message.
ERRORS = {
    "near miss": ("name: a\nmodle: x", "unknown-field", 3, "modle", "did you mean `model`?"),
    "nested near miss": ("request_params:\n  temprature: 1", "unknown-field", 3, "temprature", "`temperature`"),
    "unknown type": ("type: agnet", "unknown-type", 2, "agnet", "did you mean `agent`?"),
    "not a boolean": ("use_history: maybe", "wrong-type", 2, "maybe", "`true` or `false`"),
    "boolean for a number": ("max_parallel: true", "wrong-type", 2, "true", "a whole number"),
    "map for a list": ("agents: {a: b}", "wrong-type", 2, "agents", "a list"),
    "too small": ("max_parallel: 0", "bad-value", 2, "0", "greater than 0"),
    "not a choice": ("history_source: parnt", "bad-value", 2, "parnt", "`orchestrator`"),
    "duplicate key": ("model: sonnet\nmodel: opus", "duplicate-key", 3, "model", "set twice"),
    "two spellings": ("request_params: {maxTokens: 1, max_tokens: 2}", "duplicate-key", 2, "max_tokens", "twice"),
    "instruction and body": ("instruction: Hi", "conflicting-fields", 2, "instruction", "keep one"),
    "tool as default": ("tool_only: true\ndefault: true", "conflicting-fields", 3, "true", "remove one"),
    "colon in a value": ("name: Use when: x", "yaml-syntax", 2, ":", "quotes"),
    "field under a description": ("description: x\n  shell: false", "yaml-syntax", 3, ":", "line up"),
    "no colon after a description": ("description: x\nmodel opus\nname: a", "yaml-syntax", 3, "m", "add the colon"),
    "open quote": ('name: "a\nmodel: b', "yaml-syntax", 2, '"', "closing quote"),
    "open bracket": ("agents: [a\nmodel: b", "yaml-syntax", 2, "[", "closing bracket"),
    "tab": ("agents:\n\t- a", "yaml-syntax", 3, "\t", "spaces"),
    "tag": ("name: !!python/name:os.system x", "yaml-syntax", 2, "!!python/name:os.system x", "tags"),
    "bare placeholder": ("description: {{env}}", "yaml-syntax", 2, "{", "quotes"),
    "missing member": ("type: MAKER", "missing-field", 2, "MAKER", "`worker`"),
    "unknown child": ("agents:\n  - kid\n  - kidd", "unknown-agent", 4, "kidd", "did you mean `kid`?"),
    "unknown member": ("type: parallel\nfan_out: kid\nfan_in: nobody", "unknown-agent", 4, "nobody", "add a card"),
    "itself": ("agents: [card]", "cycle", 2, "card", "card -> card"),
    "unknown server": ("servers: [dosc]", "unknown-server", 2, "dosc", "did you mean `docs`?"),
    "filter of no server": ("servers: docs\ntools: {doc: [a]}", "unknown-server", 3, "doc", "`docs`"),
    "own servers collide": ("mcp_connect:\n- target: npx x\n- target: uvx x", "server-collision", 4, "", "`x`"),
    "collides with config": (
        "servers: docs\nmcp_connect: [{name: docs, target: b}]",
        "server-collision",
        3,
        "docs",
        "",
    ),
    "missing tool file": ("function_tools: tool.py:add", "missing-file", 2, "tool.py:add", "`tools.py`"),
    "missing function": ("function_tools: [tools.py:ad]", "unknown-function", 2, "tools.py:ad", "`add`"),
    "not a function spec": ("function_tools: [add]", "bad-value", 2, "add", "file.py:function"),
    "missing messages": ("messages: gone.txt", "missing-file", 2, "gone.txt", "does not exist"),
    "child without messages": ("agents: kid\nhistory_source: messages", "missing-field", 2, "kid", "`messages`"),
    "misspelt model": ("model: sonet", "unknown-model", 2, "sonet", "`sonnet`"),
    "misspelt provider": ("model: opnai.gpt-5", "unknown-model", 2, "opnai.gpt-5", "`openai.gpt-5`"),
    "misspelt option": ("model: haiku?tmp=1", "bad-model", 2, "haiku?tmp=1", "`temp`"),
    "old effort suffix": ("model: gpt-5.high", "bad-model", 2, "gpt-5.high", "gpt-5?reasoning=high"),
    "schema of no object": ("tool_input_schema:\n  type: string", "bad-schema", 3, "string", "`type: object`"),
    "schema type": ("tool_input_schema:\n  properties:\n    a: {type: strng}", "bad-schema", 4, "strng", "`string`"),
    "schema required": ("tool_input_schema: {type: object, required: [a]}", "bad-schema", 2, "a", "not a property"),
    "remote ref": ("tool_input_schema:\n  $ref: http://x.invalid", "bad-schema", 3, "http://x.invalid", "fetched"),
}


def found(severity="error"):
    return [each for each in Runtime().diagnostics if each.severity == severity]


@pytest.mark.parametrize(("fields", "code", "line", "marked", "advice"), ERRORS.values(), ids=ERRORS)
def test_a_mistake_is_one_error_with_its_place_and_a_fix(project, fields, code, line, marked, advice):
    project.config(mcp={"servers": {"docs": {"command": "unused"}}})
    project.card("kid")
    project.write(f"{AGENTS}/tools.py", "def add(): pass")
    path = project.write(f"{AGENTS}/card.md", f"---\n{fields}\n---\nBody".encode())

    [error] = found()

    assert (error.code, error.at.file, error.at.line, error.at.marked) == (code, path, line, marked)
    assert path.read_text().split("\n")[line - 1][error.at.column - 1 :].startswith(marked)
    assert advice in f"{error.message} {error.help}"
    assert list(Runtime().snapshot.cards) == ["kid"]


def test_an_error_reads_like_a_compilers(project):
    project.write(f"{AGENTS}/triage.md", "\n\n---\n\nname: triage\nagents: [検索, serach]\n---\n")
    project.card("search")
    project.card("検索")

    assert str(found()[0]) == (
        f"{AGENTS}/triage.md:6:14: error[unknown-agent]: no card is named `serach`\n"
        "  6 | agents: [検索, serach]\n"
        "    |                ^^^^^^\n"
        "  help: did you mean `search`?"
    )


def test_one_pass_finds_every_error_of_every_file(project):
    project.write(f"{AGENTS}/a.md", "---\nmodle: x\nuse_history: 7\nagents: [nobody]\n---\n{{file:gone.md}}")
    project.write(f"{AGENTS}/b.md", "---\nname: b\nBody")
    project.write(f"{AGENTS}/c.md", "---\n---\nSay:\n---USER\nHi")
    project.write(f"{AGENTS}/d.yaml", "name: d\n---\nname: e\n")
    project.write(f"{AGENTS}/e.md", "---\nname: e\n---\n".encode("utf-16"))

    assert [(each.at.file.stem, each.at.line, each.code) for each in found()] == [
        ("a", 2, "unknown-field"),
        ("a", 3, "wrong-type"),
        ("a", 4, "unknown-agent"),
        ("a", 6, "missing-file"),
        ("b", 1, "unclosed-front-matter"),
        ("c", 4, "history-in-body"),
        ("d", 2, "multiple-documents"),
        ("e", 1, "bad-encoding"),
    ]


def test_nine_cards_load_beside_a_broken_tenth(project):
    for number in range(9):
        project.card(f"good{number}")
    project.write(f"{AGENTS}/bad.md", "---\nname: [\n---\n")

    assert len(Runtime().snapshot.cards) == 9
    assert [each.at.file.name for each in found()] == ["bad.md"]


def test_a_cycle_is_one_error_that_shows_its_path(project):
    for name, child in ("ab", "bc", "ca"):
        project.card(name, agents=[child])
    assert [each.message for each in found()] == ["the cards form a cycle: a -> b -> c -> a"]


def test_a_broken_leaf_of_a_long_chain_is_one_error(project):
    for number in range(1500):
        project.card(f"card{number}", agents=[f"card{number + 1}"])
    assert [each.code for each in found()] == ["unknown-agent"]
    assert len(found("note")) == 1499


@pytest.mark.parametrize(
    ("fields", "code"), [({"name": "same"}, "duplicate-name"), ({"default": True}, "two-defaults")]
)
def test_a_clash_names_both_places(project, fields, code):
    first, second = project.card("one", **fields), project.card("two", **fields)
    [error] = found()
    assert (error.code, error.at.file, error.at.line, error.related[0][1].file) == (code, second, 2, first)


def test_a_tool_card_wins_over_a_card_of_its_name(project):
    project.card("same", "Agent.")
    project.card("same", "Tool.", folder=TOOLS)
    assert Runtime().snapshot.cards["same"].instruction == "Tool."
    assert [each.code for each in found("warning")] == ["duplicate-name"]


@pytest.mark.parametrize(
    ("fields", "code"),
    [
        ({"colour": "blue"}, "unknown-field"),
        ({"harness_tools": True}, "no-effect"),
        ({"model": "$system.fast"}, "unknown-reference"),
        ({"api_key": "${NOT_SET_ANYWHERE}"}, "unset-variable"),
    ],
)
def test_what_does_no_harm_is_a_warning_and_the_card_loads(project, fields, code):
    project.card("card", **fields)
    assert [(each.severity, each.code, each.at.line) for each in Runtime().diagnostics] == [("warning", code, 2)]
    assert "card" in Runtime().snapshot.cards


def test_an_excerpt_shows_no_secret_and_no_escape_code(project):
    project.write(f"{AGENTS}/a.md", "---\napi_key: sk-very-secret: x\n---\n")
    project.write(f"{AGENTS}/b.md", "---\n---\n\x1b[2J {{file:\x1b[31m}}")
    text = "\n".join(map(str, found()))
    assert text.count("error[") == 2
    assert "very-secret" not in text
    assert "\x1b" not in text


def laughs(levels):
    lines = ["a0: &a0 [x, x, x, x, x, x, x, x, x, x]"]
    return "\n".join(lines + [f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 10)}]" for n in range(1, levels)])


@pytest.mark.parametrize(
    ("text", "limit"),
    [
        ("description: " + "x" * 2**21, "2 MiB"),
        (laughs(12), "100,000 nodes"),
        ("a: &a " + "x" * 2**20 + "\nb: [" + "*a, " * 5000 + "]", "2 MiB"),
        ("a: " + "[" * 100_000, "64 levels"),
        ("a: &a " + "[" * 40 + "]" * 40 + "\nb: " + "[" * 40 + "*a" + "]" * 40, "64 levels"),
    ],
    ids=["size", "aliases", "aliased text", "depth", "aliased depth"],
)
def test_input_past_a_limit_is_refused_by_name(project, text, limit):
    project.write(f"{AGENTS}/card.yaml", text.encode())
    [error] = found()
    assert limit in error.message
    assert len(str(error)) < 600
