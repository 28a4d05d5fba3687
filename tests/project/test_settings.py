import pytest

from cuecard import CardError, Runtime
from cuecard.project.endpoints import ModelChoice
from support.project import CONFIG


def endpoint(wanted=None, model=None, base_url=None, **options):
    return ModelChoice(Runtime(**options).snapshot.settings, model, base_url).resolve(wanted, "key")


@pytest.mark.parametrize(
    ("text", "route", "params"),
    [
        ("sonnet", "anthropic/claude-sonnet-5-5", {}),
        (
            "Haiku45?reasoning=2048",
            "anthropic/claude-haiku-4-5",
            {"thinking": {"type": "enabled", "budget_tokens": 2048}},
        ),
        ("gpt-4.1?temp=1&topP=0.5&temp=0", "openai/gpt-4.1", {"temperature": 0, "top_p": 0.5}),
        ("o3-mini?reasoning=medium", "openai/o3-mini", {"reasoning_effort": "medium"}),
        ("gpt54", "openai/responses/gpt-5.4", {}),
        ("gemini3.1", "gemini/gemini-3.1-pro-preview", {}),
        ("gpt-oss:groq", "openai/openai/gpt-oss-120b:groq", {}),
        ("generic.llama3.2:latest", "openai/llama3.2:latest", {}),
        ("openrouter.anthropic/claude-x", "openrouter/anthropic/claude-x", {}),
        ("ollama_chat/llama3.2", "ollama_chat/llama3.2", {}),
        ("anthropic.claude-3-haiku-20240307-v1:0", "bedrock/anthropic.claude-3-haiku-20240307-v1:0", {}),
        ("anthropic", "anthropic/claude-sonnet-5-5", {}),
    ],
)
def test_model_strings(project, text, route, params):
    found = endpoint(text)
    assert (found.route, found.params) == (route, params)


@pytest.mark.parametrize(
    ("card", "flag", "chosen"),
    [
        ("generic.card", "generic.flag", "card"),
        (None, "generic.flag", "flag"),
        (None, None, "config"),
        ("$system.fast", "generic.flag", "fast"),
        ("$system.default", "generic.flag", "flag"),
        ("$system.default", None, "system"),
        ("$system.loop", "generic.flag", "flag"),
        ("$system.missing", None, "config"),
    ],
)
def test_which_model_wins(project, monkeypatch, card, flag, chosen):
    monkeypatch.setenv("FAST_AGENT_MODEL", "generic.variable")
    references = {"fast": "$system.hop", "hop": "generic.fast", "default": "generic.system", "loop": "$system.loop"}
    project.config(default_model="generic.config", model_references={"system": references})
    assert endpoint(card, flag).model == chosen


def test_with_no_model_the_first_provider_with_a_key_is_used(project):
    with pytest.raises(CardError, match=r"ANTHROPIC_API_KEY.*OPENAI_API_KEY.*passthrough"):
        endpoint()
    project.write(".env", "GEMINI_API_KEY=abc\nANTHROPIC_API_KEY=<your-api-key-here>\n")
    assert endpoint().provider == "google"


async def test_a_missing_key_names_its_variable(project):
    async with Runtime(model="sonnet") as runtime:
        with pytest.raises(CardError, match="ANTHROPIC_API_KEY is not set"):
            await runtime.run(None, "Hi")


async def test_secrets_lie_over_the_config_and_variables_under_it(project, model, monkeypatch):
    monkeypatch.setenv("GENERIC__BASE_URL", "http://127.0.0.1:1/unused")
    monkeypatch.setenv("GENERIC__DEFAULT_MODEL", "from-variable")
    project.config(generic={"base_url": model.url, "api_key": "old", "default_headers": {"X-Team": "a"}})
    project.write("fastagent.secrets.yaml", "generic:\n  api_key: new\n")
    model.will("ok")
    async with Runtime(model="generic") as runtime:
        await runtime.run(None, "Hi")
    [request] = model.requests
    assert (request.model, request.headers["authorization"], request.headers["x-team"]) == (
        "from-variable",
        "Bearer new",
        "a",
    )


def test_base_url_goes_with_the_provider_of_the_model_flag(project):
    url = "http://127.0.0.1:1/v1"
    assert endpoint(None, "local-name", url).access["api_base"] == url
    assert "api_base" not in endpoint("sonnet", "generic.x", url).access


def test_the_nearest_config_is_the_only_one(project):
    def default(**options):
        return Runtime(**options).snapshot.settings.config.default_model

    project.write("../fastagent.config.yaml", "default_model: generic.above")
    assert default() == "generic.above"
    project.write("fast-agent.yaml", "default_model: generic.here")
    project.write(CONFIG, "default_model: generic.home")
    project.write("other.yaml", "default_model: generic.named")
    assert [default(), default(noenv=True), default(config="other.yaml")] == [
        "generic.home",
        "generic.here",
        "generic.named",
    ]


def test_the_config_can_move_the_environment_folder(project):
    project.write("fast-agent.yaml", "environment_dir: team")
    project.card("lead", folder="team/agent-cards")
    assert Runtime().snapshot.start == "lead"


@pytest.mark.parametrize(
    ("files", "complaint"),
    [
        ({CONFIG: "default_modle: x"}, r"fast-agent.yaml:1:1: error\[unknown-field\]"),
        ({CONFIG: "mcp:\n  servers:\n    a:\n      comand: x"}, r"fast-agent.yaml:4:7: .*`comand`"),
        ({CONFIG: "- a"}, "not-a-mapping"),
        ({CONFIG: "", ".fast-agent/fastagent.config.yaml": ""}, "two-configs"),
        ({"fast-agent.secrets.yaml": "openai: sk-private-123"}, r"secrets.yaml:1:9: error\[wrong-type\]"),
    ],
)
def test_a_broken_config_stops_the_start_and_shows_no_secret(project, files, complaint):
    for name, text in files.items():
        project.write(name, text)
    with pytest.raises(CardError, match=complaint) as failure:
        Runtime()
    assert "private" not in str(failure.value)
