import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cuecard import CardError, Runtime
from cuecard.cards.files import File
from cuecard.cards.nodes import to_data
from cuecard.cards.parse import loose_front_matter
from support.project import AGENTS

DESCRIPTIONS = {
    "colon": "Use when: tests fail",
    "escapes stay": r'Checks code. Examples:\n<example>user: "Look: here"</example>',
    "dialogue": 'Checks code.\n\n<example>\nContext: a bug\nuser: "Help"\nassistant: "Yes"\n</example>',
    "dialogue that is valid YAML": 'Checks code.\nuser: "Help"\nassistant: "Yes"',
    "list": "Use when:\n- tests fail\n- builds: break\n\n# Also\nTriggers: red",
}


def read(project, text):
    problems = []
    fields, body = loose_front_matter(File(project.root / "a.md", text.encode()), problems)
    return to_data(fields), body, [(each.severity, each.code, each.at.line) for each in problems]


@pytest.mark.parametrize("folder", [AGENTS, ".claude/agents"])
@pytest.mark.parametrize("description", DESCRIPTIONS.values(), ids=DESCRIPTIONS)
def test_a_description_that_yaml_refuses_loads_whole_with_the_later_fields(project, folder, description):
    project.write(f"{folder}/a.md", f"---\ndescription: {description}\nname: b\nmodel: opus\n---\nBody".encode())
    card = Runtime(folder).snapshot.cards["b"]
    assert (card.description, card.model, card.instruction) == (description, "opus", "Body")


@pytest.mark.parametrize(
    ("text", "fields"),
    [
        ("tools: * # all", {"tools": "*"}),
        ("tools:Read\nname: a", {"tools": "Read", "name": "a"}),
        ("tools:\n  - *\n  - Read", {"tools": ["*", "Read"]}),
        ("hint: [a] [b]\ntags: [c]", {"hint": "[a] [b]", "tags": ["c"]}),
        ('description: "Say "hi" twice"', {"description": 'Say "hi" twice'}),
        (
            "description: |\nOne: two three\nfour\n# Limits\nsteps: 2",
            {"description": "One: two three\nfour", "steps": 2},
        ),
        ("description: A\n  b: c\n    d\nx: 1", {"description": "A\nb: c\n  d", "x": 1}),
        ("permission:\n  bash:\n    *: deny\n    ls *: ask", {"permission": {"bash": {"*": "deny", "ls *": "ask"}}}),
        (
            "tools: Read\ndescription: A\n<example>\ntools: Bash\n</example>\nTools: all",
            {"tools": "Read", "description": "A\n<example>\ntools: Bash\n</example>\nTools: all"},
        ),
        ("description: A: <example>\ntools: Read", {"description": "A: <example>", "tools": "Read"}),
    ],
)
def test_a_value_that_yaml_refuses_is_the_text_as_typed(project, text, fields):
    assert read(project, f"---\n{text}\n---\nBody") == (fields, "Body", [])


@pytest.mark.parametrize(
    "text",
    ["\n    ---\n    name: a\n    ---\n\n    Body\n", "\ufeff---\r\n\r\nname: a\r\n--------------\r\nBody\r\n"],
    ids=["indented", "long fence"],
)
def test_odd_fences_close_the_front_matter(project, text):
    assert read(project, text) == ({"name": "a"}, "Body", [])


def test_stray_text_and_a_repeated_field_are_warnings(project):
    assert read(project, "---\nname: a\nsome words\nname: b\n---\n") == (
        {"name": "b"},
        None,
        [("warning", "yaml-syntax", 3), ("warning", "duplicate-key", 4)],
    )


def test_front_matter_with_no_field_at_all_is_an_error_and_never_empty(project):
    with pytest.raises(CardError, match="not-a-mapping"):
        read(project, "---\nJust some words\n---\n")


LINES = st.sampled_from(
    ["a: b: c", "  - x: [", "user: 'hi", "<example>", "</example>", "", "# note", "Note: {", "\ttab", '"', "* x", "é @"]
)


@settings(max_examples=150)
@given(lines=st.lists(LINES, max_size=6))
def test_no_description_costs_the_fields_after_it(project, lines):
    fields, _, _ = read(project, "\n".join(["---", "description: Use: it", *lines, "tools: [Read]", "---"]))
    assert fields["tools"] == ["Read"]
    assert fields["description"].startswith("Use: it")
