import pytest

from cuecard import AgentCard, CardError, Runtime
from support.project import AGENTS, TOOLS
from support.scripted import call

BROKEN = "---\nname: [\n---\n"


@pytest.mark.parametrize(
    ("cards", "start"),
    [
        ({}, "agent"),
        ({"a": {}}, "a"),
        ({"a": {}, "b": {"tool_only": True}}, "a"),
        ({"a": {}, "agent": {}}, "agent"),
        ({"agent": {}, "b": {"default": True}}, "b"),
    ],
)
def test_the_start_agent(project, cards, start):
    for name, fields in cards.items():
        project.card(name, **fields)
    assert Runtime().session().agent == start


@pytest.mark.parametrize(
    ("files", "agent", "complaint"),
    [
        ({"b.md": "---\n---\n"}, None, "none is the default"),
        ({"b.md": BROKEN}, None, "cannot be told"),
        ({"a.md": "---\ndefault: true\n---\n", "b.md": "---\ndefault: true\n---\n"}, None, "both the default"),
        ({"a.md": "---\nagents: [b]\n---\n", "b.md": "---\nmodel: [\n---\n"}, "a", "b.md:3:1"),
        ({"b.md": "---\nname: a\n---\n"}, "a", "two cards are named"),
        ({"../tool-cards/t.md": BROKEN}, "a", "needs its ToolCards"),
        ({}, "aa", "did you mean `a`"),
    ],
)
def test_no_agent_stands_in_for_the_one_that_was_meant(project, files, agent, complaint):
    project.card("a")
    for name, text in files.items():
        project.write(f"{AGENTS}/{name}", text)
    with pytest.raises(CardError, match=complaint):
        Runtime().session(agent)


def test_a_broken_card_that_is_not_needed_stops_nothing(project):
    project.card("a", default=True)
    project.write(f"{AGENTS}/b.md", BROKEN)
    assert Runtime().session().agent == "a"


def test_a_folder_without_cards_says_what_it_passed_over(project):
    project.write("cards/helper.md", "You forgot the front matter.")
    with pytest.raises(CardError, match=r"helper.md.*no front matter"):
        Runtime(["cards"]).session()
    with pytest.raises(CardError, match="did you mean `cards`"):
        Runtime(["crads"])


async def test_tool_cards_go_to_the_start_agent_only(project, model):
    project.card("a", default=True)
    project.card("b")
    project.card("helper", folder=TOOLS, tool_only=True)
    model.always("ok")
    for options, agent in (({}, "a"), ({}, "b"), ({"agent": "b"}, None), ({"agent": "helper"}, None)):
        async with Runtime(**options) as runtime:
            await runtime.run(agent, "Hi")
    assert [list(request.tools) for request in model.requests] == [["agent__helper"], [], ["agent__helper"], []]


async def test_named_cards_replace_the_environment_folders_and_noenv_stores_nothing(project):
    project.card("usual", folder="env/agent-cards")
    project.card("named", folder="cards")
    assert list(Runtime(["cards"], env="env").snapshot.cards) == ["named"]
    async with Runtime(noenv=True, model="passthrough") as runtime:
        assert (await runtime.run(None, "Hi")).text == "Hi"
    assert sorted(path.name for path in project.root.iterdir()) == ["cards", "env"]


async def test_cards_and_tools_can_be_python_objects(project, model):
    def double(number: int) -> int:
        return 2 * number

    async def halve(number: int) -> float:
        return number / 2

    boss = AgentCard(name="boss", instruction="Boss.")
    helper = AgentCard(name="helper", instruction="Helper.", function_tools=[double])
    model.will(call("agent__helper", message="x"), call("double", number=4), "8", call("halve", number=8), "Done")

    async with Runtime([boss], [helper], function_tools=[halve]) as runtime:
        await runtime.run("boss", "Go")

    assert (model.requests[2].last, model.requests[4].last) == ("8", "4.0")


async def test_the_offline_models(project):
    project.card("echo", model="passthrough")
    project.card("player", model="playback", messages="script.txt")
    project.write(f"{AGENTS}/script.txt", "---USER\nQ\n---ASSISTANT\nA\n")
    async with Runtime() as runtime:
        echo, player = runtime.session("echo"), runtime.session("player")
        echoed = [(await echo.send(text)).text for text in ("Hi", "***FIXED_RESPONSE Same", "Other")]
        played = [(await player.send("x")).text for _ in range(4)]
    assert echoed == ["Hi", "Same", "Same"]
    assert played == [
        "HISTORY LOADED (3) messages",
        "A",
        *(f"MESSAGES EXHAUSTED (list size 3) ({n} overage)" for n in (0, 1)),
    ]
