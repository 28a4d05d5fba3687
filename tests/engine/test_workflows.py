import asyncio
import json
import math
import random
import threading

import pytest

from cuecard import AgentCard, Message, RunError, Runtime
from cuecard.cards.workflows import MakerCard
from cuecard.engine.context import ModelStep
from support.project import AGENTS
from support.scripted import call, fail


@pytest.fixture(autouse=True)
def members(project, model):
    """Three agents that answer with their name and how often they have been asked."""
    for name in "abc":
        project.card(name, f"{name}.", description=f"Knows {name}.")
        model.always(lambda request, name=name: f"{name.upper()}{len(model.sent_to(f'{name}.'))}", to=f"{name}.")


async def run(*messages, **options):
    async with Runtime(**options) as runtime:
        session = runtime.session("flow")
        return [(await session.send(message)).text for message in messages or ["Q"]][-1]


def sent(model, name):
    return [request.texts for request in model.sent_to(f"{name}.")]


async def test_a_chain_passes_each_reply_on_and_remembers_its_own_conversation(project, model):
    project.card("flow", type="chain", sequence=["a", "b"])
    assert await run("Q", "More") == "B2"
    assert (sent(model, "a"), sent(model, "b")) == ([["Q"], ["Q", "B1", "More"]], [["A1"], ["A2"]])


async def test_a_cumulative_chain(project, model):
    project.card("flow", type="chain", sequence=["a", "b", "c"], cumulative=True)
    answer = await run()
    assert sent(model, "c") == [["Q", "A1", "B1"]]
    assert answer.startswith(
        "<fastagent:request>Q</fastagent:request>\n\n<fastagent:response agent='a'>A1</fastagent:r"
    )


@pytest.mark.parametrize("include_request", [True, False])
async def test_parallel_members_run_together_and_reach_fan_in_in_order(project, model, include_request):
    project.card("flow", type="parallel", fan_out=["b", "a"], fan_in="c", include_request=include_request)
    both = threading.Barrier(2, timeout=30)
    for name in "ab":
        model.always(lambda request, name=name: (both.wait(), name.upper())[1], to=f"{name}.")
    assert await run() == "C1"
    [[given]] = sent(model, "c")
    assert given.endswith(
        'agent="b">\nB\n</fastagent:response>\n\n<fastagent:response agent="a">\nA\n</fastagent:response>'
    )
    assert ("<fastagent:request>\nQ\n</fastagent:request>" in given) == include_request


async def test_a_failing_member_is_named_its_siblings_are_cancelled_and_finished_steps_stay(project, model):
    project.card("flow", type="chain", sequence=["c", "both"])
    project.card("both", type="parallel", fan_out=["a", "b"])
    hanging = model.gate("never")
    model.always(hanging, to="a.")
    model.always(lambda request: (hanging.reached.wait(30), fail(400, "no quota"))[1], to="b.")

    async with Runtime() as runtime:
        session = runtime.session("flow")
        with pytest.raises(RunError, match=r"`b`, a member of `both`, failed: .*no quota"):
            await session.send("Q")
        records = runtime.journal.records(session.id).values()

    ends = {each.step: each.kind for each in records if each.kind in ("step_finished", "step_failed")}
    assert ends == {
        "flow/1/c/1": "step_finished",
        "flow/2/both/1/a/1": "step_failed",
        "flow/2/both/2/b/1": "step_failed",
    }


async def test_a_workflow_is_a_tool_like_any_agent(project, model):
    project.card("flow", "Boss.", agents=["steps"])
    project.card("steps", "", type="chain", sequence=["a", "b"], description="Two steps.")
    model.will(call("agent__steps", message="Inner"), "Done")
    await run()
    assert (sent(model, "a"), model.requests[-1].last) == ([["Inner"]], "B1")


def rating(name, needs_improvement=True):
    return json.dumps({"rating": name, "feedback": f"Was {name}", "needs_improvement": needs_improvement})


@pytest.mark.parametrize(
    ("ratings", "answer"),
    [
        ([rating("GOOD")], "A1"),
        ([rating("FAIR"), rating("POOR", False)], "A2"),
        ([rating("POOR"), rating("POOR"), rating("FAIR")], "A3"),
        ([rating("FAIR"), rating("FAIR"), rating("POOR")], "A1"),
    ],
)
async def test_every_draft_is_rated_and_the_earliest_best_wins(project, model, ratings, answer):
    project.card(
        "flow",
        type="evaluator_optimizer",
        generator="a",
        evaluator="judge",
        max_refinements=2,
        refinement_instruction="Be brief.",
    )
    project.card("judge", "judge.")
    model.will(*ratings)
    assert await run() == answer
    assert len(sent(model, "a")) == len(ratings)
    assert all(part in sent(model, "judge")[-1][0] for part in ("\nQ\n", f"\nA{len(ratings)}\n", "Be brief."))
    assert all(
        texts[:2] == ["Q", f"A{n}"] and "Was " in texts[2] and "Be brief." in texts[2]
        for n, texts in enumerate(sent(model, "a")[1:], 1)
    )


@pytest.mark.parametrize("instruction", ["", "Pick {x}.", "From {context} pick.", "From {{agents}} pick."])
async def test_a_router_sees_its_agents_and_the_chosen_one_gets_the_conversation(project, model, instruction):
    project.card("flow", instruction, type="router", agents=["a", "b"])
    model.will('{"agent": "a"}', '{"agent": "b", "confidence": "high"}')
    assert await run("Q", "More") == "B1"
    assert model.requests[0].instructions.count("- a: Knows a.\n- b: Knows b.") == 1
    assert sent(model, "b") == [["Q", "A1", "More"]]


async def test_an_unusable_routing_is_an_error_and_one_agent_needs_no_routing(project, model):
    project.card("flow", type="router", agents=["a", "b"])
    model.always('{"agent": "nobody"}')
    with pytest.raises(RunError, match="'nobody' is not one of"):
        await run()
    project.card("flow", type="router", agents=["a"])
    assert await run() == "A1"


def step(*agents, **fields):
    return {
        "description": "A step",
        "tasks": [{"description": f"Task {n}", "agent": each} for n, each in enumerate(agents)],
        **fields,
    }


@pytest.mark.parametrize(
    ("kind", "plans"),
    [
        ("orchestrator", [{"steps": [step("a", "b", "a"), step("c")]}]),
        (
            "iterative_planner",
            [step("a", "b", "a", is_complete=False), step("c", is_complete=False), step(is_complete=True)],
        ),
    ],
)
async def test_a_planner_gives_each_task_the_objective_and_the_results_so_far(project, model, kind, plans):
    project.card("flow", "Plan.", type=kind, agents=["a", "b", "c"])
    model.will(*map(json.dumps, plans), "Summary")
    assert await run() == "Summary"
    assert all("- c: Knows c." in request.instructions for request in model.sent_to("Plan."))
    assert ["A1" in texts[0] for texts in (*sent(model, "a"), *sent(model, "b"))] == [False, True, False]
    assert all(part in sent(model, "c")[0][0] for part in ("<objective>\nQ", "A1", "B1", "A2", "Task 0"))
    assert "C1" in model.requests[-1].last


async def test_a_planner_that_never_finishes_is_stopped(project, model):
    project.card("flow", "Plan.", type="iterative_planner", agents=["a"], plan_iterations=2)
    model.always(json.dumps(step("a", is_complete=False)))
    with pytest.raises(RunError, match="`plan_iterations` of 2"):
        await run()
    assert len(sent(model, "a")) == 2


async def test_maker_votes_on_independent_samples(project, model):
    project.card("flow", type="MAKER", worker="voter", k=2, match_strategy="normalized", red_flag_max_length=5)
    project.card("voter", "voter.")
    model.will("no", "far too long", " Yes", "yes", "YES ")
    assert (await run()).strip().lower() == "yes"
    assert sent(model, "voter") == [["Q"]] * 5


async def test_makers_error_rate_is_that_of_first_to_ahead_by_k(project):
    p, k, runs, noise = 0.65, 3, 600, random.Random(1)

    async def noisy_worker(step, context, proceed):
        assert isinstance(step, ModelStep)
        return Message("assistant", "right" if noise.random() < p else "wrong")

    cards = [MakerCard(name="flow", worker="w", k=k, max_samples=999), AgentCard(name="w", instruction="Try.")]
    async with Runtime(cards, noenv=True, model="passthrough") as runtime:
        sessions = [runtime.session("flow") for _ in range(runs)]
        for session in sessions:
            session.wrappers = (noisy_worker,)
        wrong = sum([(await session.send("Q")).text == "wrong" for session in sessions])

    expected = 1 / (1 + (p / (1 - p)) ** k)
    assert abs(wrong / runs - expected) < 3 * math.sqrt(expected * (1 - expected) / runs)


async def test_a_handoff_passes_the_conversation_and_the_next_message_stays_there(project, model):
    project.card("flow", "Desk.", handoffs=["billing"])
    project.card("billing", "Billing.", handoffs=["flow"])
    model.will("Hello", call("transfer_to_billing"), "Refunded", "Welcome")
    assert await run("Hi", "Refund", "Thanks") == "Welcome"
    assert [request.instructions for request in model.requests] == ["Desk.", "Desk.", "Billing.", "Billing."]
    assert model.requests[-1].texts == [
        "Hi",
        "Hello",
        "Refund",
        None,
        "`billing` has the conversation from here on.",
        "Refunded",
        "Thanks",
    ]

    model.always(lambda request: call(next(iter(request.tools))))
    with pytest.raises(RunError, match="limit of 10 times"):
        await run()


GRAPH = {
    "type": "graph",
    "function_tools": "t.py:publish",
    "nodes": {
        "write": "a",
        "review": "reviewer",
        "confirm": {"approval": "Publish?", "input": "nodes.write"},
        "publish": {"tool": "publish", "input": "{text: nodes.write, topic: input}"},
    },
    "edges": [
        {"from": "write", "to": "review"},
        {"from": "review", "to": "write", "when": "score < `8`", "max": 1},
        {"from": "review", "to": "confirm", "when": "score >= `8`"},
        {"from": "confirm", "to": "publish"},
    ],
}


@pytest.mark.parametrize(
    ("scores", "answer", "outcome"),
    [([3, 9], "yes", "Published A2 on Q"), ([9], "no", "did not approve `confirm`"), ([3, 3], "", "`max` of 1")],
)
async def test_a_graph_follows_conditions_loops_asks_and_calls_tools(project, model, scores, answer, outcome):
    project.card("flow", **GRAPH)
    project.card("reviewer", "reviewer.", output_schema={"type": "object", "required": ["score"]})
    project.write(f"{AGENTS}/t.py", "def publish(text, topic):\n    return f'Published {text} on {topic}'\n")
    model.will(*(json.dumps({"score": score}) for score in scores))

    async def ask(question):
        assert (question.text, question.detail) == ("Publish?", f"A{len(scores)}")
        return answer

    [result] = await asyncio.gather(run(ask=ask), return_exceptions=True)
    assert outcome in str(result)
    assert isinstance(result, RunError) == (answer != "yes")


@pytest.mark.parametrize(
    ("edges", "code", "told"),
    [
        ([], "unreachable-node", "`y`"),
        ([{"from": "x", "to": "end"}, {"from": "x", "to": "y"}], "unreachable-node", "`y`"),
        ([{"from": "x", "to": "y"}, {"from": "y", "to": "x", "when": "again"}], "unbounded-loop", "x -> y"),
        ([{"from": "x", "to": "z"}], "unknown-node", "`z`"),
        ([{"from": "x", "to": "y", "when": "__import__('os')"}], "bad-value", "no function"),
        ([{"from": "x", "to": "y", "when": "ok == true"}], "bad-value", "a bare true"),
        ([{"from": "x", "to": "y", "when": "n > 3"}], "bad-value", "invalid expression"),
    ],
)
def test_check_finds_the_mistakes_of_a_graph(project, edges, code, told):
    project.card("flow", type="graph", nodes={"x": "a", "y": "b"}, edges=edges)
    [error] = Runtime().diagnostics
    assert (error.code, told in error.message) == (code, True)


def test_graph_draws_a_tree_mermaid_and_dot(project):
    project.card("flow", type="chain", sequence=["a", 'say "hi"'])
    project.card("hi", name='say "hi"', handoffs=["a"], builtin_tools=["todo"], mcp_connect=["npx docs"])
    tree, mermaid, dot = (project.run("graph", "flow", "--format", each).stdout for each in ("tree", "mermaid", "dot"))
    assert tree.splitlines() == [
        "flow (chain)",
        "├── step 1: a",
        '└── step 2: say_"hi"',
        "    ├── hands off: a",
        "    ├── todo (built-in)",
        "    └── docs (MCP)",
    ]
    assert all(part in mermaid for part in ('n2["say_#34;hi#34;"]', 'n0 -->|"step 2"| n2'))
    assert all(part in dot for part in (r'n2 [label="say_\"hi\"", shape=box]', 'n2 -> n1 [label="hands off"]'))


async def test_a_handoff_keeps_what_the_new_agent_was_told_before(project, model):
    project.card("flow", "Desk.", handoffs=["a"])
    model.will(call("transfer_to_a"))
    async with Runtime() as runtime:
        session = runtime.session("a")
        await session.send("My number is 7")
        session.switch("flow")
        await session.send("Help")
    assert [each.text for each in session.history if each.role == "user"] == ["My number is 7", "Help"]
