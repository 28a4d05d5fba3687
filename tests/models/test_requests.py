import base64
import json

import pytest

from cuecard import Attachment, Message
from cuecard.messages import ToolCall
from cuecard.models.litellm.model import LiteLLMModel
from cuecard.models.protocol import ModelRequest, ToolSpec
from cuecard.project.endpoints import Endpoint
from support.providers import ANTHROPIC, GEMINI, KEY, OPENAI, RESPONSES

PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
)
PDF = b"%PDF-1.4\n%%EOF\n"
ROUTES = {"openai": "openai/", "responses": "openai/responses/", "anthropic": "anthropic/", "google": "gemini/"}
CALLED = [
    Message("user", "Time?"),
    Message("assistant", calls=(ToolCall("call_1", "clock"),)),
    Message("tool", "noon", call_id="call_1"),
]


@pytest.fixture
def offer(model):
    """What a provider receives of tools with these schemas, which no card could have: MCP servers make them."""

    async def offer(provider, **schemas):
        name = provider.model.partition(".")[2]
        access = {"api_base": model.root + provider.suffix, "api_key": KEY}
        endpoint = Endpoint(provider.provider, name, ROUTES[provider.provider] + name, access=access)
        tools = tuple(ToolSpec(name, "A tool.", schema) for name, schema in schemas.items())
        before = json.dumps(schemas)
        model.will(provider.say("Hi"))
        litellm = LiteLLMModel()
        await litellm.complete(ModelRequest(endpoint, "", (Message("user", "Go"),), tools), lambda *_: None)
        await litellm.close()
        assert json.dumps(schemas) == before
        return provider.tools(model.requests[-1])

    return offer


def taking(**properties):
    return {"type": "object", "properties": properties}


@pytest.mark.parametrize("provider", [OPENAI, RESPONSES, ANTHROPIC], ids=lambda each: each.provider)
async def test_an_object_without_properties_gets_empty_ones(offer, provider):
    assert await offer(provider, bare={"type": "object"}, blank={}) == {"bare": taking(), "blank": taking()}


@pytest.mark.parametrize(("union", "required"), [("oneOf", ["id"]), ("anyOf", ["id"]), ("allOf", ["id", "a", "b"])])
async def test_a_union_at_the_root_becomes_one_object(offer, provider, union, required):
    branches = [
        taking(id={"type": "string"}, **{name: {"type": "integer"}}) | {"required": ["id", name]} for name in "ab"
    ]

    sent = (await offer(provider, tool={union: branches}))["tool"]

    assert (sent["type"], set(sent["properties"]), sent["required"]) == ("object", {"id", "a", "b"}, required)
    assert union not in sent


async def test_gemini_gets_its_subset_at_every_depth(offer):
    inner = taking(tags={"type": "array"}, free={"type": "object"}, kind={"const": "x"}, node={"$ref": "#/$defs/Node"})
    node = taking(name={"type": "string"}, next={"$ref": "#/$defs/Node"})
    schema = taking(rows={"type": "array", "items": inner | {"$schema": "x"}}) | {
        "$schema": "x",
        "$defs": {"Node": node},
    }

    sent = (await offer(GEMINI, tool=schema))["tool"]

    row = sent["properties"]["rows"]["items"]["properties"]
    assert "$" not in json.dumps(sent)
    assert row["tags"]["items"] == {"type": "string"}
    assert row["free"] == {"type": "object"}
    assert row["kind"] == {"type": "string", "enum": ["x"]}
    assert row["node"]["properties"]["name"] == {"type": "string"}


async def test_odd_schemas_leave_every_tool_usable(offer, provider):
    odd = {
        "nullable": taking(deep=taking(note={"type": ["string", "null"]})),
        "only_null": taking(nothing={"anyOf": [{"type": "null"}]}),
        "anything": taking(value=True, other={}),
        "pair": taking(both={"type": "array", "items": [{"type": "string"}, {"type": "integer"}]}),
        "dangling": taking(lost={"$ref": "#/$defs/Missing"}),
        "endless": taking(again={"$ref": "#"}),
    }

    sent = await offer(provider, plain=taking(city={"type": "string"}), **odd)

    assert sent.keys() == {"plain", *odd}
    assert sent["plain"]["properties"] == {"city": {"type": "string"}}
    assert "string" in json.dumps(sent["nullable"]["properties"]["deep"]["properties"]["note"])


async def test_every_request_param_reaches_a_local_server(ask, model):
    same = {"max_tokens": 99, "temperature": 0, "top_p": 0.9, "top_k": 40, "min_p": 0.05, "service_tier": "flex"}
    same |= {"presence_penalty": 0.1, "frequency_penalty": 0.2, "repetition_penalty": 1.1}
    same |= {"response_format": {"type": "json_object"}}
    model.will("{}")

    await ask(model.name, request_params=same | {"stop_sequences": ["END"], "metadata": {"seed": 7}})

    assert model.requests[0].body.items() >= (same | {"stop": ["END"], "seed": 7}).items()


SAMPLING = {"max_tokens": 99, "temperature": 0.5, "top_k": 40, "stop_sequences": ["END"], "min_p": 0.1}


@pytest.mark.parametrize(
    ("provider", "sent"),
    [
        (OPENAI, {"max_tokens": 99, "temperature": 0.5, "stop": ["END"]}),
        (RESPONSES, {"max_output_tokens": 99, "temperature": 0.5}),
        (ANTHROPIC, {"max_tokens": 99, "temperature": 0.5, "top_k": 40, "stop_sequences": ["END"]}),
        (GEMINI, {"max_output_tokens": 99, "temperature": 0.5, "top_k": 40, "stop_sequences": ["END"]}),
    ],
)
async def test_request_params_reach_each_provider_in_its_own_words(ask, model, provider, sent):
    model.will(provider.say("Hi"))

    await ask(provider.model, request_params=SAMPLING | {"metadata": {"store": False}})

    body = model.requests[0].body
    assert body.get("generationConfig", body).items() >= sent.items()
    assert body["store"] is False


@pytest.mark.parametrize("provider", [ANTHROPIC, GEMINI, RESPONSES], ids=lambda each: each.provider)
async def test_a_provider_is_not_sent_parameters_that_it_would_refuse(ask, model, provider):
    model.will(provider.say("Hi"))

    await ask(provider.model, request_params={"min_p": 0.1, "repetition_penalty": 1.1})

    assert not any(name in json.dumps(model.requests[0].body) for name in ("min_p", "repetition_penalty"))


@pytest.mark.parametrize(
    ("provider", "name", "sent"),
    [
        (OPENAI, "generic.local?temp=0.3&top_p=0.8&max_tokens=9", {"temperature": 0.3, "top_p": 0.8, "max_tokens": 9}),
        (OPENAI, "generic.local?top_k=20&min_p=0.1", {"top_k": 20, "min_p": 0.1}),
        (
            OPENAI,
            "generic.local?presence_penalty=1&repetition_penalty=2",
            {"presence_penalty": 1, "repetition_penalty": 2},
        ),
        (OPENAI, "generic.local?reasoning=high&verbosity=low", {"reasoning_effort": "high", "verbosity": "low"}),
        (OPENAI, "generic.local?instant=on", {"reasoning_effort": "none"}),
        (OPENAI, "generic.local?reasoning=2048", {"thinking": {"type": "enabled", "budget_tokens": 2048}}),
        (
            OPENAI,
            "openai.gpt-5-mini?reasoning=low&service_tier=fast",
            {"reasoning_effort": "low", "service_tier": "priority"},
        ),
        (
            OPENAI,
            "openai.gpt-4o-search-preview?web_search=on",
            {"web_search_options": {"search_context_size": "medium"}},
        ),
        (
            RESPONSES,
            "responses.gpt-5.2?reasoning=high&service_tier=flex",
            {"reasoning": {"effort": "high"}, "service_tier": "flex"},
        ),
        (RESPONSES, "responses.gpt-5.2?verbosity=low", {"text": {"verbosity": "low"}}),
        (RESPONSES, "responses.gpt-made-up?reasoning=high", {"reasoning": {"effort": "high"}}),
        (ANTHROPIC, "sonnet45?reasoning=2048", {"thinking": {"type": "enabled", "budget_tokens": 2048}}),
        (ANTHROPIC, "opus46?reasoning=high", {"output_config": {"effort": "high"}}),
        (GEMINI, "gemini25pro?reasoning=2048", {"thinkingConfig": {"includeThoughts": True, "thinkingBudget": 2048}}),
    ],
)
async def test_model_options_reach_the_provider(ask, model, provider, name, sent):
    model.will(provider.say("Hi"))

    await ask(name)

    body = model.requests[0].body
    assert {key: body.get("generationConfig", body).get(key) for key in sent} == sent


@pytest.mark.parametrize("provider", [RESPONSES, ANTHROPIC, GEMINI], ids=lambda each: each.provider)
async def test_web_search_becomes_the_providers_own_tool(ask, model, provider):
    model.will(provider.say("Hi"))

    await ask(f"{provider.model}?web_search=on")

    assert "search" in json.dumps(model.requests[0].body["tools"]).lower()


async def test_a_cards_params_lie_over_the_models_options(ask, model):
    model.will("Hi")

    await ask("generic.local?temp=0.3&top_p=0.8", request_params={"temperature": 1})

    assert model.requests[0].body.items() >= {"temperature": 1, "top_p": 0.8}.items()


async def test_calls_one_at_a_time_are_asked_for_only_with_tools(ask, model, clock):
    model.will("Hi", "Hi")

    await ask(OPENAI.model, request_params={"parallel_tool_calls": False}, **clock)
    await ask(OPENAI.model, request_params={"parallel_tool_calls": False})

    assert [request.body.get("parallel_tool_calls") for request in model.requests] == [False, None]


async def test_configured_headers_are_sent(ask, model, provider):
    block = {"base_url": model.root + provider.suffix, "api_key": KEY, "default_headers": {"X-Team": "blue"}}
    model.will(provider.say("Hi"))

    await ask(provider.model, config={provider.provider: block})

    assert model.requests[0].headers["x-team"] == "blue"


async def test_only_claude_gets_cache_marks(ask, model, provider):
    model.will(provider.say("Hi"))

    await ask(provider.model)

    assert ("cache_control" in json.dumps(model.requests[0].body)) == (provider is ANTHROPIC)


async def test_claudes_marks_are_on_the_instructions_and_the_newest_message(ask, model, clock):
    model.will(ANTHROPIC.call("clock"), ANTHROPIC.call("clock"), ANTHROPIC.say("Noon"))

    await ask(ANTHROPIC.model, **clock)

    for body in (request.body for request in model.requests):
        assert body["system"][-1]["cache_control"] == {"type": "ephemeral"}
        assert "cache_control" in json.dumps(body["messages"][-1])
        assert json.dumps(body).count("cache_control") == 2


@pytest.mark.parametrize(
    ("block", "params", "marks"),
    [({"cache_mode": "off"}, {}, 0), ({}, {"prompt_caching": False}, 0), ({"cache_mode": "prompt"}, {}, 1)],
)
async def test_caching_can_be_narrowed_or_turned_off(ask, model, block, params, marks):
    model.will(ANTHROPIC.say("Hi"))
    config = {"anthropic": {"base_url": model.root, "api_key": KEY, "cache_ttl": "1h", **block}}

    await ask(ANTHROPIC.model, config=config, request_params=params)

    assert json.dumps(model.requests[0].body).count('"cache_control": {"type": "ephemeral", "ttl": "1h"}') == marks


async def test_images_and_pdfs_reach_the_provider(ask, project, model, provider):
    model.will(provider.say("A dot and a page"))

    await ask(provider.model, attachments=[project.write("dot.png", PNG), project.write("page.pdf", PDF)])

    sent = json.dumps(model.requests[0].body)
    for media_type, content in (("image/png", PNG), ("application/pdf", PDF)):
        assert media_type in sent
        assert base64.b64encode(content).decode() in sent


async def test_an_image_that_a_tool_returned_reaches_the_provider(ask, model, provider):
    picture = Attachment.of(PNG, "dot.png")
    model.will(provider.say("A dot"))

    await ask(provider.model, [*CALLED[:2], Message("tool", "Here", (picture,), call_id="call_1")])

    assert picture.data in json.dumps(model.requests[0].body)


async def test_a_history_with_calls_can_be_sent_with_no_tools(ask, model, provider):
    model.will(provider.say("It was noon"))

    reply = await ask(provider.model, [*CALLED, Message("assistant", "Noon"), Message("user", "Sum up")])

    assert reply.text == "It was noon"
    assert '"noon"' in json.dumps(model.requests[0].body)
