import json

import pytest

from cuecard import Runtime
from cuecard.errors import LimitError, RunError
from cuecard.events import ReasoningStreamed, TextStreamed
from cuecard.journal.history import read_history
from support.providers import ANTHROPIC, GEMINI, OPENAI, RESPONSES, SIGNATURE, provider_blocks
from support.scripted import Raw, chunk, fail, say, stream

SIGNING = pytest.mark.parametrize("signer", [RESPONSES, ANTHROPIC, GEMINI], ids=lambda each: each.provider)


def fragment(arguments, id=None, name=None, index=0):
    function = {key: value for key, value in {"name": name, "arguments": arguments}.items() if value is not None}
    return {"tool_calls": [{"index": index, "id": id, "type": "function", "function": function}]}


async def test_a_reply_streams_piece_by_piece(ask, model, provider):
    model.will(provider.say("Grüß ", "dich ", "🙂"))

    reply = await ask(provider.model)

    assert reply.text == "Grüß dich 🙂"
    assert [each.text for each in ask.events if isinstance(each, TextStreamed)] == ["Grüß ", "dich ", "🙂"]


async def test_a_tool_is_called_and_its_result_sent_back(ask, model, provider, clock):
    model.will(provider.call("clock", zone="Oslo"), provider.say("Noon"))

    assert (await ask(provider.model, **clock)).text == "Noon"
    assert "noon in Oslo" in json.dumps(model.requests[1].body)


async def test_a_call_without_arguments_runs(ask, model, provider, clock):
    model.will(provider.call("clock"), provider.say("Noon"))

    await ask(provider.model, **clock)

    assert "noon in UTC" in json.dumps(model.requests[1].body)


async def test_a_reply_may_repeat_one_piece_many_times(ask, model, provider):
    model.will(provider.say(*["0.0, "] * 150))

    assert (await ask(provider.model)).text == "0.0, " * 150


async def test_text_that_looks_like_special_tokens_is_kept(ask, model, provider):
    model.will(provider.say("<s>", "old", "</s>", " None", "<|im_end|>"))

    assert (await ask(provider.model)).text == "<s>old</s> None<|im_end|>"


async def test_a_reply_stopped_at_its_length_limit_is_not_an_answer(ask, model, provider):
    model.will(provider.say("The first half", length=True))

    with pytest.raises(LimitError, match="max_tokens"):
        await ask(provider.model)


async def test_half_a_call_at_the_length_limit_is_not_run(ask, model, clock):
    model.will(stream(fragment('{"zone": "Os', "a", "clock"), finish="length"))

    with pytest.raises(LimitError, match="max_tokens"):
        await ask(OPENAI.model, **clock)


async def test_a_filtered_reply_is_not_an_answer(ask, model):
    model.will(say("Well", finish="content_filter"))

    with pytest.raises(RunError, match="content filter"):
        await ask(OPENAI.model)


async def test_calls_that_share_an_index_stay_apart(ask, model, clock):
    first, second = fragment('{"zone":', "a", "clock"), fragment('{"zone": "Lima"}', "b", "clock")
    model.will(stream(first, fragment('"Oslo"}'), second, finish="tool_calls"), "Done")

    await ask(OPENAI.model, **clock)

    assert model.requests[1].results == ["noon in Oslo", "noon in Lima"]
    assert [call["id"] for call in model.requests[1].messages[1]["tool_calls"]] == ["a", "b"]


async def test_interleaved_calls_are_put_together_by_index(ask, model, clock):
    starts = [fragment('{"zone":', id, "clock", index) for index, id in enumerate("ab")]
    model.will(stream(*starts, fragment('"Lima"}', index=1), fragment('"Oslo"}'), finish="tool_calls"), "Done")

    await ask(OPENAI.model, **clock)

    assert model.requests[1].results == ["noon in Oslo", "noon in Lima"]


@pytest.mark.parametrize("arguments", ["", None, " "])
async def test_missing_arguments_are_an_empty_object(ask, model, clock, arguments):
    model.will(stream(fragment(arguments, "a", "clock"), finish="tool_calls"), "Done")

    await ask(OPENAI.model, **clock)

    assert model.requests[1].results == ["noon in UTC"]
    assert model.requests[1].messages[1]["tool_calls"][0]["function"]["arguments"] == "{}"


@pytest.mark.parametrize("arguments", ['{"zone": "Oslo"}', {"zone": "Oslo"}])
async def test_calls_run_whatever_the_finish_reason_and_the_form_of_their_arguments(ask, model, clock, arguments):
    model.will(stream(fragment(arguments, "a", "clock"), finish="stop"), "Done")

    await ask(OPENAI.model, **clock)

    assert model.requests[1].results == ["noon in Oslo"]


async def test_reasoning_streams_apart_from_the_answer(ask, model):
    model.will(stream({"reasoning_content": "Hm. "}, {"reasoning": "So."}, {"content": "Yes"}))

    assert (await ask(model.name)).text == "Yes"
    assert [each.text for each in ask.events if isinstance(each, ReasoningStreamed)] == ["Hm. ", "So."]


@SIGNING
async def test_a_signature_goes_back_unchanged_and_survives_in_the_journal(project, model, clock, signer):
    project.config(**provider_blocks(model.root))
    project.card("helper", model=f"{signer.model}?reasoning=low", **clock)
    model.will(signer.call("clock"), signer.say("Noon"), signer.say("Noon"))

    async with Runtime() as runtime:
        session = runtime.session()
        await session.send("Time?")
        saved = read_history(runtime.journal, session.id)["helper"]
        assert saved == list(session.history)
        await runtime.run("helper", [*saved, saved[0]])

    assert [json.dumps(request.body).count(f'"{SIGNATURE}"') for request in model.requests] == [0, 1, 1]


async def test_claude_gets_its_thinking_back_whole(ask, model, clock):
    model.will(ANTHROPIC.call("clock"), ANTHROPIC.say("Noon"))

    await ask(f"{ANTHROPIC.model}?reasoning=2048", **clock)

    thought, call = model.requests[1].body["messages"][1]["content"]
    assert thought == {"type": "thinking", "thinking": "Let me look.", "signature": SIGNATURE}
    assert call["id"] == "toolu_1"


async def test_a_signature_on_a_compatible_server_goes_back_unchanged(ask, model, clock):
    signed = fragment("{}", "a", "clock")
    signed["tool_calls"][0]["extra_content"] = state = {"google": {"thought_signature": SIGNATURE}}
    model.will(stream(signed, finish="tool_calls"), "Done")

    await ask(model.name, **clock)

    assert model.requests[1].messages[1]["tool_calls"][0]["extra_content"] == state


@SIGNING
async def test_a_fallback_gets_the_calls_without_the_first_models_state(ask, model, clock, signer):
    model.will(signer.call("clock"), fail(503), "Noon")

    await ask(signer.model, fallback_models=[model.name], **clock)

    _, asked, answered = model.requests[2].messages
    assert SIGNATURE not in json.dumps(model.requests[2].body)
    assert asked.keys() <= {"role", "content", "tool_calls"}
    assert asked["tool_calls"][0]["id"] == answered["tool_call_id"]


@SIGNING
async def test_a_switch_of_model_leaves_the_state_behind(project, model, clock, signer, provider):
    project.config(**provider_blocks(model.root))
    project.card("helper", model=signer.model, **clock)
    model.will(signer.call("clock"), signer.say("Noon"), provider.say("Still noon"))

    async with Runtime() as runtime:
        session = runtime.session()
        await session.send("Time?")
        session.model = provider.model
        assert (await session.send("And now?")).text == "Still noon"

    assert (SIGNATURE in json.dumps(model.requests[2].body)) == (provider is signer)


@pytest.mark.parametrize(
    ("provider", "fresh", "cached", "output"),
    [(OPENAI, 2.5, 1.25, 10), (RESPONSES, 1.75, 0.175, 14), (ANTHROPIC, 3, 0.3, 15), (GEMINI, 1.25, 0.125, 10)],
)
async def test_usage_counts_cached_tokens_and_prices_them(ask, model, provider, fresh, cached, output):
    model.will(provider.billed(1000, 4000, 200))

    usage = (await ask(provider.model)).usage

    assert (usage.input_tokens, usage.cache_read_tokens, usage.output_tokens) == (5000, 4000, 200)
    assert usage.cost == pytest.approx((1000 * fresh + 4000 * cached + 200 * output) / 1e6)
    assert usage.context_window >= 128_000


async def test_writing_to_claudes_cache_is_counted_and_priced(ask, model):
    model.will(ANTHROPIC.billed(1000, 0, 200, written=2000))

    usage = (await ask(ANTHROPIC.model)).usage

    assert (usage.input_tokens, usage.cache_write_tokens) == (3000, 2000)
    assert usage.cost == pytest.approx((1000 * 3 + 2000 * 3.75 + 200 * 15) / 1e6)


@pytest.mark.parametrize("name", ["generic.gpt-4o", "openai.gpt-made-up"])
async def test_a_model_with_no_known_price_has_no_cost(ask, model, name):
    model.will("Hi")

    usage = (await ask(name)).usage

    assert (usage.input_tokens, usage.cost) == (10, None)


async def test_the_cost_that_a_provider_reports_is_taken(ask, model):
    reply = say("Hi")
    reply.events[-2]["usage"]["cost"] = 0.25
    model.will(reply)

    usage = (await ask("openrouter.some/model", config={"openrouter": {"base_url": model.url, "api_key": "k"}})).usage

    assert usage.cost == 0.25


async def test_tokens_are_estimated_when_the_server_reports_none(ask, model):
    model.will(Raw([chunk({"content": "One two three"}), chunk({}, "stop"), "[DONE]"]))

    usage = (await ask(model.name)).usage

    assert usage.output_tokens == 3
    assert usage.input_tokens > 3
