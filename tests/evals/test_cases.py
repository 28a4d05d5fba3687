import asyncio
import json

import pytest

from cuecard import Runtime
from cuecard.concurrency import cancelled
from cuecard.evals.runner import Runner
from cuecard.evals.suite import load_suite
from cuecard.evals.watching import watch_tests
from support.project import AGENTS, TOOLS
from support.scripted import call, calls

MAIL = '***CALL_TOOL send {"to": "ada", "urgent": true}'


def outcomes(results):
    return [(each.status, *each.reasons) for each in results]


def problems():
    runtime = Runtime()
    return [*runtime.diagnostics, *load_suite(runtime.live.registry).problems]


async def test_each_expectation_passes_a_right_answer_and_fails_a_wrong_one(project, run_tests):
    table = [
        ({"contains": ["oslo", "rain"]}, "Rain in Oslo", "Sun in Oslo", "does not contain `rain`"),
        ({"not_contains": "sorry"}, "Yes", "Sorry, no", "contains `sorry`"),
        ({"equals": "4.10"}, " 4.10\n", "4.1", "is not `4.10`"),
        ({"equals": {"a": 1, "b": 2}}, '```json\n{"b": 2.0, "a": 1}\n```', '{"a": true, "b": 2}', "is not"),
        ({"regex": r"^\d+$"}, "42", "42!", "does not match"),
        ({"json_schema": {"required": ["n"]}}, '{"n": 1}', "{}", "'n' is a required property"),
    ]
    cases = [{"input": text, "expect": expect} for expect, *texts, _ in table for text in texts]
    project.card("echo", model="passthrough", tests=cases)

    results = await run_tests()

    assert [each.status for each in results] == ["passed", "failed"] * len(table)
    for result, (*_, reason) in zip(results[1::2], table, strict=True):
        assert reason in result.reasons[0]


async def test_calls_are_matched_by_some_of_their_arguments(project, run_tests, mailer):
    expectations = [
        {
            "calls": {"tool": "send", "arguments": {"to": "ada"}},
            "never_calls": {"tool": "send", "arguments": {"to": 1}},
        },
        {"calls": {"tool": "send", "arguments": {"urgent": 1}}},
        {"never_calls": "send"},
        {"max_steps": 2},
    ]
    cases = [{"input": MAIL, "tools": {"send": "queued"}, "expect": each} for each in expectations]
    project.card("a", model="passthrough", function_tools="mail.py:send", tests=cases)

    made = 'send {"to": "ada", "urgent": true}'
    assert outcomes(await run_tests()) == [
        ("passed",),
        ("failed", f'`send` was not called with {{"urgent": 1}}; the calls were: {made}'),
        ("failed", f"there was a call {made}"),
        ("failed", "it took 3 steps, more than 2"),
    ]
    assert mailer() == []


async def test_stand_ins_are_chosen_by_arguments_and_then_in_turn(project, run_tests, mailer, model):
    stand_ins = [{"error": "busy"}, "queued", {"arguments": {"to": "bob"}, "result": "no such person"}]
    project.card("a", function_tools="mail.py:send", tests=[{"input": "Go", "tools": {"send": stand_ins}}])
    model.will(calls(*(("send", {"to": to}) for to in ("ada", "bob", "ada", "ada"))), "Done")

    assert outcomes(await run_tests()) == [("passed",)]
    assert [each.split(": ")[-1] for each in model.requests[1].results] == [
        "busy",
        "no such person",
        "queued",
        "queued",
    ]


@pytest.mark.parametrize(
    ("case", "reason"),
    [
        ({"tools": {"sned": "queued"}}, "`a` has no tool named `sned`; did you mean `send`?"),
        ({"expect": {"never_calls": "sned"}}, "`a` has no tool named `sned`"),
        ({"tools": {"send": {"arguments": {"to": "bob"}}}, "expect": {"fails": "send"}}, "no stand-in fits the call"),
    ],
)
async def test_a_slip_in_a_case_never_lets_the_real_tool_run(project, run_tests, mailer, case, reason):
    project.card("kid", model="passthrough", function_tools="mail.py:send", tool_only=True)
    message = f"***CALL_TOOL agent__kid {json.dumps({'message': MAIL})}"
    project.card("a", model="passthrough", agents=["kid"], tests=[{"input": message, **case}])

    [result] = await run_tests()

    assert result.status == "error"
    assert result.reasons[0].startswith(reason)
    assert mailer() == []


async def test_a_case_can_expect_a_guardrail_to_block(project, run_tests):
    cases = [{"input": text, "expect": {"fails": "guardrail"}} for text in ("DROP TABLE", "Hello")]
    guardrails = {"input": [{"regex": "DROP"}]}
    project.card("a", model="passthrough", guardrails=guardrails, tests=[*cases, "DROP it"])

    assert [each.status for each in await run_tests()] == ["passed", "failed", "error"]


async def test_a_cost_ceiling_fails_where_the_price_is_not_known(project, run_tests, model):
    project.card("a", tests=[{"input": "Hi", "expect": {"max_cost": 1, "max_tokens": 14}}])
    model.always("Hello")

    [result] = await run_tests()

    assert result.reasons[0] == "it took 15 tokens, more than 14"
    assert "price is not known" in result.reasons[1]


async def test_models_are_compared_under_one_judge(project, run_tests, model):
    case = {"input": "Hi", "expect": {"judge": {"card": "grader", "criteria": "It is polite."}}}
    project.card("a", "Greet.", model="generic.own", tests=[case])
    project.card("grader", "Grade.", tool_only=True)
    model.always(lambda request: {"big": "Good day", "small": "What"}[request.model], to="Greet.")
    model.always(lambda r: json.dumps({"reason": "tone", "passed": "Good day" in r.last}), to="Grade.")

    results = await run_tests(models=["generic.big", "generic.small"])

    assert outcomes(results) == [("passed",), ("failed", "`grader` failed the answer: tone")]
    assert [each.model for each in model.sent_to("Grade.")] == ["big", "big"]
    assert "It is polite." in model.sent_to("Grade.")[0].last


async def test_history_and_files_reach_the_model(project, run_tests, model):
    project.write(f"{AGENTS}/notes.txt", "Nine to five.")
    project.card(
        "a", tests=[{"history": [{"user": "Hi", "assistant": "Yes?"}], "input": "When?", "attach": "notes.txt"}]
    )
    model.always("Soon")

    await run_tests()

    assert model.requests[0].texts == ["Hi", "Yes?", 'When?\n\n<file name="notes.txt">\nNine to five.\n</file>']


async def test_a_test_that_hangs_times_out_and_the_others_go_on(project, run_tests, model):
    project.card("a", tests=["one", "two"])
    project.card("b", model="passthrough", tests=["three"])
    model.always(model.gate("never"))

    assert outcomes(await run_tests(timeout=0.5)) == [("error", "no verdict within 0.5s")] * 2 + [("passed",)]


async def test_a_data_set_makes_a_test_of_each_row(project, run_tests):
    project.card("a", model="passthrough")
    project.write(f"{AGENTS}/rows.csv", b"\xef\xbb\xbfText;Want\r\n{{want}};want\r\n\r\nrain;sun\r\n")
    project.write(f"{AGENTS}/a.test.yaml", "tests:\n- {data: rows.csv, input: 'Say {{text}}', expect: '{{want}}'}")

    results = await run_tests()

    assert [(each.answer, each.status, each.test.at.line) for each in results] == [
        ("Say {{want}}", "passed", 2),
        ("Say rain", "failed", 4),
    ]


@pytest.mark.parametrize(
    ("text", "line", "message"),
    [
        ("tests:\n- input: Hi\n  expect:\n    mentions: x", 4, "unknown field `mentions`"),
        ("tests:\n- input: Hi\n  contains: x", 3, "unknown field `contains`"),
        ("cases: [Hi]", 1, "unknown field `cases`"),
        ("tests:\n- expect: x", 2, "needs an `input`"),
        ("tests:\n- input: Hi\n  expect: {regex: '('}", 3, "invalid regular expression"),
        ("tests:\n- input: Hi\n  expect: {fails: x, contains: y}", 3, "has no answer"),
        ("tests:\n- input: Hi\n  expect:\n    judge: nobody", 4, "no card is named `nobody`"),
        ("tests:\n- data: none.csv", 2, "does not exist"),
        ("tests:\n- data: rows.csv\n  input: '{{txet}}'", 2, "did you mean `text`?"),
        ("tests:\n- data: rows.csv\n  expect: '{{want}}'", 2, "`expect.contains.0` is not valid"),
        ("- input: Hi", 1, "list the cases under `tests:`"),
    ],
)
def test_a_mistake_in_a_test_file_is_an_error_with_its_place(project, text, line, message):
    project.card("a")
    project.write(f"{AGENTS}/rows.csv", "text,want\nHi,\n")
    project.write(f"{AGENTS}/a.test.yaml", text)

    [problem] = problems()

    assert problem.severity == "error"
    assert message in str(problem)
    assert problem.at.line == line


def test_tests_that_belong_to_no_card_are_an_error(project):
    project.card("triage")
    project.write(f"{AGENTS}/traige.test.yaml", "tests: [Hi]")

    assert [each.help for each in problems()] == ["did you mean `triage.test.yaml`?"]


async def test_a_save_reruns_only_the_tests_that_it_could_change(project, model):
    project.card("boss", "Lead.", agents=["kid"], default=True, tests=["b"])
    project.card("kid", "Work.")
    project.card("helper", "Assist.", folder=TOOLS)
    project.card("other", "Rest.", tests=["o1", "o2"])
    project.write(f"{AGENTS}/kid.test.yaml", "tests: [{data: rows.csv}]")
    project.write(f"{AGENTS}/rows.csv", "input\nk1\n")
    model.always("Fine")
    rounds = asyncio.Queue()

    async def after(save):
        save()
        async with asyncio.timeout(30):
            return await rounds.get()

    def atomically(name, text):
        return lambda: project.write("draft", text).replace(project.root / name)

    async with Runtime() as runtime:

        async def round(suite, due, standing):
            results = await Runner(runtime).run(due)
            rounds.put_nowait({test.name for test in due})
            return results

        watching = asyncio.create_task(watch_tests(runtime, round))
        assert await after(lambda: None) == {"b", "k1", "o1", "o2"}
        assert await after(atomically(f"{AGENTS}/kid.md", "---\n---\nWork hard.")) == {"b", "k1"}
        assert await after(atomically(f"{TOOLS}/helper.md", "---\n---\nAssist more.")) == {"b"}
        assert await after(atomically(f"{AGENTS}/rows.csv", "input\nk1\nk2\n")) == {"k2"}
        assert await after(atomically(f"{AGENTS}/other.md", "---\ntests: [o1, o2, o3]\n---\nRest.")) == {"o3"}
        assert await after(atomically(f"{AGENTS}/other.test.yaml", "tests: [o4]")) == {"o4"}
        assert await after(atomically(f"{AGENTS}/other.md", "---\ntests: [\n---\nRest.")) == set()
        await cancelled(watching)


async def test_a_child_can_be_stood_in_for(project, run_tests, model):
    project.card("kid", "Work.")
    case = {"input": "Go", "tools": {"kid": "all done"}, "expect": {"calls": "kid"}}
    project.card("boss", "Lead.", agents=["kid"], tests=[case])
    model.will(call("agent__kid", message="Do it"), "Fine")

    assert outcomes(await run_tests()) == [("passed",)]
    assert model.requests[1].results == ["all done"]
