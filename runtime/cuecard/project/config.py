"""The keys of the config and secrets files."""

import re
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from cuecard.cards.fields import AnyCase, Data, Fields, Many, Text, about, invalid
from cuecard.cards.servers import Server, ServerList
from cuecard.cards.tooling import CommandHooks, Permissions


class Provider(Fields):
    """How to reach one provider of models."""

    without_effect = frozenset(("web_search", "web_fetch", "transport", "text_verbosity", "service_tier"))

    api_key: str | None = about("The key. By default the provider's environment variable.", repr=False)
    base_url: Text | None = about("The address of the API.")
    default_model: Text | None = about("The model meant by the provider's name alone.")
    default_headers: dict[str, str] = about("HTTP headers for every request.", {})
    reasoning: Text | None = about("The default for the model option `reasoning`.")
    reasoning_effort: Text | None = about("Another name for `reasoning`.")
    cache_mode: Annotated[Literal["off", "prompt", "auto"], AnyCase] = about(
        "Anthropic: cache nothing, the instruction and tools, or the conversation too.", "auto"
    )
    cache_ttl: Literal["5m", "1h"] | None = about("Anthropic: how long the cache lasts.")
    vertex_ai: Data | None = about("Vertex AI: `enabled`, `project_id` and `location`.")
    resource_name: Text | None = about("Azure: the resource, in place of `base_url`.")
    azure_deployment: Text | None = about("Azure: the deployment meant by `azure` alone.")
    api_version: Text | None = about("Azure: the API version.")
    region: Text | None = about("Bedrock: the AWS region.")
    profile: Text | None = about("Bedrock: the AWS profile.")
    default_provider: Text | None = about("Hugging Face: the route for models that name none.")
    web_search: Data | None = about("Settings for the provider's web search.")
    web_fetch: Data | None = about("Settings for the provider's web fetch.")
    transport: Text | None = about("How replies are streamed.")
    text_verbosity: Text | None = about("The default length of replies.")
    service_tier: Text | None = about("The default service tier.")


def _seconds(value: Any) -> Any:
    found = re.fullmatch(r"(\d+(?:\.\d+)?) *([smh])", value.lower()) if isinstance(value, str) else None
    return float(found[1]) * {"s": 1, "m": 60, "h": 3600}[found[2]] if found else value


class Shell(Fields):
    """Limits of the `execute` tool."""

    without_effect = frozenset(
        ("missing_cwd_policy", "enable_read_text_file", "write_text_file_mode", "tool_profile", "show_bash")
    )

    timeout_seconds: Annotated[float, Field(gt=0), BeforeValidator(_seconds, json_schema_input_type=float | str)] = (
        about("How long a command may stay silent, such as `90` or `2m`. It may run for ten times that in all.", 90)
    )
    output_byte_limit: int = about("How much of the output the model gets, half from each end.", 30_000, gt=0)
    missing_cwd_policy: Text | None = about("What happens when a card's `cwd` does not exist.")
    enable_read_text_file: bool | None = about("Offer `read_text_file` with the shell.")
    write_text_file_mode: Text | None = about("Which tools write files.")
    tool_profile: Text | None = about("The names of the shell tools.")
    show_bash: bool | None = about("Show commands as they run.")


class Skills(Fields):
    """Where skills are found."""

    without_effect = frozenset(("marketplace_url", "marketplace_urls"))

    directories: Many[Text] | None = about("Folders of skills, in place of the usual ones.")
    marketplace_url: Text | None = about("A registry of skills.")
    marketplace_urls: Many[Text] = about("Registries of skills.", ())


class Otel(Fields):
    """OpenTelemetry export. The standard `OTEL_*` variables fill in what is not set here."""

    without_effect = frozenset(("console_debug",))

    enabled: bool = about("Export a trace of every turn.", False)
    otlp_endpoint: Text | None = about("The collector's address for traces, over HTTP.")
    headers: dict[str, str] = about("HTTP headers for the collector.", {})
    service_name: Text | None = about("The service in the traces. By default `cuecard`.")
    sample_rate: float | None = about("The share of turns to export.", ge=0, le=1)
    capture_content: bool = about("Also export messages, answers, errors, and tools' arguments and results.", False)
    console_debug: bool = about("Print the spans too.", False)


class Mcp(Fields):
    """MCP servers that cards can name in `servers`."""

    without_effect = frozenset(("client",))

    servers: ServerList = about("Servers by name.", ())
    targets: ServerList = about("Servers as a list. `servers` wins where both have a name.", ())
    defaults: Data = about("Keys that every server here has unless it sets them itself.", {})
    client: Data | None = about("Settings of the MCP client.")

    @classmethod
    def from_shorthand(cls, data: Any) -> Any:
        if not isinstance(data, dict) or not isinstance(defaults := data.get("defaults"), dict):
            return data

        def preset(server: Any) -> Any:
            server = {"target": server} if isinstance(server, str) else server
            return defaults | server if isinstance(server, dict) else server

        data = dict(data)
        for key in ("servers", "targets"):
            if isinstance(servers := data.get(key), dict):
                data[key] = {name: preset(server) for name, server in servers.items()}
            elif isinstance(servers, list):
                data[key] = [preset(server) for server in servers]
        return data

    @model_validator(mode="after")
    def _one_server_a_name(self) -> Self:
        first: dict[str, Server] = {}
        for index, server in enumerate(self.targets):
            if first.setdefault(server.label, server).identity != server.identity:
                message = f"two different servers are named `{server.label}`"
                raise invalid(message, "give one a `name`", "targets", index, code="server-collision")
        return self


def _provider(name: str) -> Any:
    return about(f"Settings for {name}.")


class Config(Fields):
    """cuecard's config. The secrets file has the same keys and is merged over it."""

    without_effect = frozenset(
        (
            "session_history_window",
            "plugins",
            "logger",
            "mcp_timeline",
            "mcp_ui_mode",
            "harness_app",
        )
    )

    default_model: Text | None = about("The model of cards that name none, unless `--model` is given.")
    model_references: dict[str, dict[str, Text]] = about("Models for `$namespace.key` to stand for.", {})
    llm_retries: int = about("How often a model call is tried again after a passing fault.", 2, ge=0)
    mcp: Mcp | None = about("MCP servers.")
    permissions: Permissions | None = about("Rules for the tool calls of every agent.")
    hooks: CommandHooks | None = about("Commands to run around the steps of every agent.")
    home: Text | None = about("The environment folder, relative to the workspace.")
    environment_dir: Text | None = about("Another name for `home`.")

    anthropic: Provider | None = _provider("Anthropic")
    openai: Provider | None = _provider("OpenAI")
    responses: Provider | None = _provider("OpenAI's Responses API")
    codexresponses: Provider | None = _provider("a ChatGPT subscription")
    openresponses: Provider | None = _provider("a server that speaks the Responses API")
    azure: Provider | None = _provider("Azure OpenAI")
    google: Provider | None = _provider("Gemini")
    googleoai: Provider | None = _provider("Gemini's OpenAI-compatible API")
    deepseek: Provider | None = _provider("DeepSeek")
    xai: Provider | None = _provider("xAI")
    groq: Provider | None = _provider("Groq")
    openrouter: Provider | None = _provider("OpenRouter")
    hf: Provider | None = _provider("Hugging Face Inference Providers")
    bedrock: Provider | None = _provider("Amazon Bedrock")
    aliyun: Provider | None = _provider("Alibaba Cloud")
    tensorzero: Provider | None = _provider("a TensorZero gateway")
    generic: Provider | None = _provider("any OpenAI-compatible server, by default a local Ollama")
    copilot: Provider | None = _provider("GitHub Copilot")
    zai: Provider | None = _provider("Z.ai")
    moonshot: Provider | None = _provider("Moonshot")
    metaai: Provider | None = _provider("Meta")

    auto_sampling: bool | None = about("Answer MCP sampling requests with the agent's model.")
    session_history: bool | None = about("Save sessions.")
    session_history_window: int | None = about("How many sessions are listed.")
    skills: Skills | None = about("Where skills are found.")
    cards: Data | None = about("Where packs are found.")
    plugins: Data | None = about("fast-agent's plugins.")
    shell_execution: Shell | None = about("Limits of the shell tool.")
    logger: Data | None = about("fast-agent's display settings.")
    otel: Otel | None = about("OpenTelemetry export.")
    mcp_timeline: Data | None = about("fast-agent's display of MCP activity.")
    mcp_ui_mode: Text | None = about("fast-agent's display of MCP-UI resources.")
    harness_app: Data | None = about("fast-agent's application entry point.")

    @cached_property
    def servers(self) -> dict[str, Server]:
        servers = (*self.mcp.targets, *self.mcp.servers) if self.mcp else ()
        return {server.label: server for server in servers}
