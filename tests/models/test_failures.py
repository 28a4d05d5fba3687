import socket
import struct
import threading
import time
from email.utils import formatdate

import pytest

from cuecard import CardError
from cuecard.errors import ModelError, RunError
from cuecard.events import ModelRetried
from support.providers import ANTHROPIC, GEMINI, KEY, OPENAI, RESPONSES
from support.scripted import Raw, fail, say

RETRY = {"llm_retries": 2}


def delays(ask):
    return [each.delay for each in ask.events if isinstance(each, ModelRetried)]


@pytest.mark.parametrize("cut", ["clean close", "short body", "inline error", "no event", "done marker"])
async def test_a_stream_cut_short_is_a_failure(ask, model, provider, cut):
    events = provider.unfinished("The first half")
    broken = {
        "clean close": Raw(events),
        "short body": Raw(events, headers={"Content-Length": "100000"}),
        "inline error": Raw([*events, provider.error]),
        "no event": Raw([]),
        "done marker": Raw([*events, "[DONE]"]),
    }
    model.will(broken[cut])

    with pytest.raises(ModelError, match="cut short") as raised:
        await ask(provider.model)

    assert ("overloaded" in str(raised.value)) == (cut == "inline error")
    assert raised.value.__cause__.transient


async def test_a_stream_cut_short_is_tried_again(ask, model):
    model.will(Raw(ANTHROPIC.unfinished("The first half")), ANTHROPIC.say("Whole"))

    assert (await ask(ANTHROPIC.model, config=RETRY)).text == "Whole"


async def test_a_connection_that_is_reset_mid_reply_is_a_failure(ask, model, provider):
    accept = model._server.get_request
    connections = []

    def get_request():
        connections.append(accept())
        return connections[-1]

    def events():
        yield from provider.unfinished("The first half")
        connection = connections[0][0]
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        socket.close(connection.detach())

    model._server.get_request = get_request
    model.will(Raw(events()))

    with pytest.raises(ModelError, match=provider.model):
        await ask(provider.model)


@pytest.mark.parametrize("provider", [RESPONSES, ANTHROPIC], ids=["responses", "anthropic"])
async def test_a_call_from_a_stream_cut_short_is_not_run(ask, model, provider, clock):
    model.will(Raw(provider.call("clock", zone="Oslo").events[: -1 if provider is RESPONSES else -2]))

    with pytest.raises(ModelError, match="cut short"):
        await ask(provider.model, **clock)


async def test_a_response_that_ends_as_failed_is_a_failure(ask, model):
    *events, end = RESPONSES.say("Half").events
    failed = end["response"] | {"status": "failed", "error": {"code": "server_error", "message": "it broke"}}
    model.will(Raw([*events, {"type": "response.failed", "response": failed}]))

    with pytest.raises(ModelError, match="it broke"):
        await ask(RESPONSES.model)


async def test_a_prompt_that_gemini_blocks_is_not_an_empty_answer(ask, model):
    model.will(Raw([{"promptFeedback": {"blockReason": "SAFETY"}}]))

    with pytest.raises(RunError, match="content filter"):
        await ask(GEMINI.model)


async def test_a_call_that_gemini_gets_wrong_is_not_an_empty_answer(ask, model):
    model.will(Raw([{"candidates": [{"index": 0, "finishReason": "MALFORMED_FUNCTION_CALL"}]}]))

    with pytest.raises(ModelError, match="MALFORMED_FUNCTION_CALL"):
        await ask(GEMINI.model)


@pytest.mark.parametrize("name", ["generic.local", "deepseek.deepseek-chat"])
@pytest.mark.parametrize("reason", ["error", "abort", "insufficient_system_resource", None])
async def test_a_finish_reason_that_tells_of_a_fault_is_a_failure(ask, model, name, reason):
    model.will(say("The first", " half", finish=reason))

    with pytest.raises(ModelError, match="cut short"):
        await ask(name, config={"deepseek": {"base_url": model.url, "api_key": KEY}})


@pytest.mark.parametrize("status", [429, 503])
async def test_a_passing_fault_is_retried_after_the_pause_that_the_provider_asks_for(ask, model, provider, status):
    model.will(fail(status, Retry_After="0.01"), provider.say("Back"))

    assert (await ask(provider.model, config=RETRY)).text == "Back"
    assert (delays(ask), len(model.requests)) == ([0.01], 2)


async def test_a_pause_may_be_given_in_milliseconds_or_as_a_date(ask, model):
    model.will(fail(429, retry_after_ms="20"), fail(429, Retry_After=formatdate(time.time() - 5, usegmt=True)), "Back")

    await ask(OPENAI.model, config=RETRY)

    assert delays(ask) == [0.02, 0]


async def test_pauses_grow_and_the_last_failure_is_reported(ask, model):
    model.always(fail(500, "still down"))

    with pytest.raises(ModelError, match=r"`openai.gpt-4o` failed \(HTTP 500\): still down"):
        await ask(OPENAI.model, config=RETRY)

    first, second = delays(ask)
    assert 0 < first < second
    assert len(model.requests) == 3


async def test_a_very_long_pause_is_not_waited_out(ask, model):
    model.always(fail(429, Retry_After="3600"))

    with pytest.raises(ModelError, match="3600s"):
        await ask(OPENAI.model, config=RETRY)


@pytest.mark.parametrize("status", [400, 401])
async def test_a_request_that_is_refused_is_not_sent_again(ask, model, provider, status):
    model.always(fail(status, "not like this"))

    with pytest.raises(ModelError, match="not like this") as raised:
        await ask(provider.model, config=RETRY)

    assert len(model.requests) == 1
    assert ("_API_KEY" if status == 401 else f"HTTP {status}") in str(raised.value)
    assert KEY not in str(raised.value)
    assert "Exception" not in str(raised.value)


async def test_a_conversation_that_is_too_long_is_named_as_that(ask, model):
    model.always(fail(400, "This model's maximum context length is 8192 tokens."))

    with pytest.raises(ModelError, match="is too long for"):
        await ask(OPENAI.model, config=RETRY)


async def test_a_server_that_is_not_there_is_named_by_its_address(ask, provider):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"http://127.0.0.1:{unused.getsockname()[1]}"
        with pytest.raises(ModelError, match=f"cannot be reached at {address}"):
            await ask(provider.model, config={provider.provider: {"base_url": address, "api_key": KEY}})


@pytest.mark.parametrize("began", [False, True])
async def test_a_silent_stream_fails_at_the_streaming_timeout(ask, model, provider, began):
    over = threading.Event()

    def events():
        yield from provider.unfinished("Then")
        over.wait(60)

    model.will(Raw(events()) if began else model.gate("Too late"))
    try:
        with pytest.raises(ModelError, match="streaming_timeout"):
            await ask(provider.model, request_params={"streaming_timeout": 0.2})
    finally:
        over.set()


async def test_fallbacks_are_tried_in_order_and_never_get_the_cards_key(ask, model):
    model.will(fail(503), fail(400), GEMINI.say("Third"))

    reply = await ask(OPENAI.model, api_key="sk-of-the-card", fallback_models=[ANTHROPIC.model, GEMINI.model])

    assert reply.text == "Third"
    assert ["sk-of-the-card" in str(request) for request in model.requests] == [True, False, False]
    assert [KEY in str(request) for request in model.requests] == [False, True, True]


async def test_when_every_fallback_fails_each_cause_is_given(ask, model):
    model.will(fail(503, "first cause"), fail(500, "second cause"))

    with pytest.raises(ModelError, match=r"(?s)first cause.*XAI_API_KEY.*second cause"):
        await ask(OPENAI.model, fallback_models=["grok", ANTHROPIC.model])


@pytest.mark.parametrize("name", ["generic.local", "openresponses.local"])
async def test_a_local_server_gets_nothing_that_is_meant_for_openai(ask, model, monkeypatch, name):
    for variable in ("OPENAI_API_KEY", "OPENAI_ORGANIZATION", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID"):
        monkeypatch.setenv(variable, "meant-for-openai")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Gateway: meant-for-openai\nauthorization: meant-for-openai")
    monkeypatch.setenv("OPENRESPONSES_BASE_URL", model.url)
    model.will(say("Hi") if name == "generic.local" else RESPONSES.say("Hi"))

    await ask(name)

    assert "meant-for-openai" not in str(model.requests[0])
    assert model.requests[0].headers["authorization"] in ("Bearer ollama", "Bearer none")


@pytest.mark.parametrize(
    ("name", "variable"),
    [
        ("mistral/mistral-large-latest", "MISTRAL_API_KEY"),
        ("cerebras/llama3.1-8b", "CEREBRAS_API_KEY"),
        ("perplexity/sonar", "PERPLEXITYAI_API_KEY"),
    ],
)
async def test_a_missing_key_for_a_provider_that_only_litellm_knows_is_named(ask, model, monkeypatch, name, variable):
    monkeypatch.setenv(f"{name.partition('/')[0].upper()}_BASE_URL", model.url)
    monkeypatch.setenv("OPENAI_API_KEY", "meant-for-openai")
    model.always(fail(401, "no key"))

    with pytest.raises((ModelError, CardError), match=variable):
        await ask(name, config=RETRY)

    assert "meant-for-openai" not in str(model.requests)
    assert not delays(ask)
