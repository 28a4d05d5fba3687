"""Which model a card gets, where that is, and with which key."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from cuecard.diagnostics import Diagnostic, listed
from cuecard.errors import CardError
from cuecard.project.config import Provider
from cuecard.project.model_names import (
    OFFLINE,
    OFFLINE_MODELS,
    ModelName,
    ProviderFacts,
    dereference,
    parse_model,
    providers,
    unknown_model,
)
from cuecard.project.settings import Settings

_KEY_TEMPLATE = "<your-api-key-here>"


@dataclass(frozen=True)
class Endpoint:
    provider: str
    model: str
    # litellm's name for the model.
    route: str
    params: Mapping[str, Any] = field(default_factory=dict)
    # Keys, addresses and headers: for litellm alone, never stored or shown.
    access: Mapping[str, Any] = field(default_factory=dict, repr=False)
    key_variable: str = ""
    cache_mode: str = "auto"
    cache_ttl: str | None = None
    signs_in: bool = False

    @property
    def name(self) -> str:
        if self.provider == OFFLINE:
            return self.model
        return f"{self.provider}.{self.model}" if self.provider in providers() else self.route


@dataclass(frozen=True)
class ModelChoice:
    """The models of one run: its settings, and the `--model` and `--base-url` that it was given."""

    settings: Settings
    model: str | None = None
    base_url: str | None = None
    # False where every reply comes from a recording.
    need_keys: bool = True

    def resolve(self, wanted: str | None, api_key: str | None = None) -> Endpoint:
        return self.endpoint(self.name_for(wanted), api_key, need_key=self.need_keys)

    def usable(self, wanted: Iterable[str | None]) -> list[str]:
        """Those of these models that can be called with the keys at hand."""

        def can_call(model: str) -> bool:
            try:
                endpoint = self.resolve(model)
            except CardError:
                return False
            return not endpoint.signs_in and (not endpoint.key_variable or "api_key" in endpoint.access)

        return [model for model in wanted if model and can_call(model)]

    def name_for(self, wanted: str | None) -> ModelName:
        """The model of a card whose `model` field is `wanted`."""
        config = self.settings.config
        first = (self.model, wanted) if wanted == "$system.default" else (wanted, self.model)
        for text in (*first, config.default_model, self.settings.environ.get("FAST_AGENT_MODEL")):
            if text and (text := dereference(text, config)):
                self.settings.variables.require(text)
                return self._with_provider(parse_model(text))
        for provider, facts in providers().items():
            if facts.model and self._key(facts, self._block(provider, facts)):
                return ModelName(provider, "", {})
        variables = listed(facts.keys[0] for facts in providers().values() if facts.model)
        help = f"set one of {variables}; or pass `--model passthrough` to try cards with no model"
        raise CardError(Diagnostic("no-model", "no model is named and no provider's key is set", None, help))

    def endpoint(self, name: ModelName, api_key: str | None = None, *, need_key: bool = True) -> Endpoint:
        facts = self._facts(name.provider)
        block = self._block(name.provider, facts)
        model = name.model or block.azure_deployment or block.default_model or facts.model
        if not model or (name.provider == OFFLINE and model not in OFFLINE_MODELS):
            help = f"write `{name.provider}.NAME`, or set `{name.provider}.default_model` in the config"
            raise CardError(Diagnostic("unknown-model", f"`{name.provider}` needs a model's name", None, help))
        if name.provider == "hf" and ":" not in model and block.default_provider:
            model += f":{block.default_provider}"
        vertex = block.vertex_ai or {}
        if vertex.get("enabled"):
            facts = ProviderFacts("vertex_ai/")
        access = {
            "api_key": api_key or self._key(facts, block) or facts.no_key,
            "api_base": self._base_url(name.provider, facts, block),
            "extra_headers": block.default_headers,
            "api_version": block.api_version,
            "aws_region_name": block.region,
            "aws_profile_name": block.profile,
            "vertex_project": vertex.get("project_id"),
            "vertex_location": vertex.get("location"),
        }
        if need_key:
            self.settings.variables.require(access)
            if facts.keys and not access["api_key"] and name.provider in providers():
                raise CardError(_missing_key(name.provider, model, facts))
        effort = block.reasoning or block.reasoning_effort
        params = {**(parse_model(f"{OFFLINE}?reasoning={effort}").params if effort else {}), **name.params}
        return Endpoint(
            name.provider,
            model,
            facts.prefix + model,
            params,
            {key: value for key, value in access.items() if value},
            facts.keys[0] if facts.keys else "",
            block.cache_mode,
            block.cache_ttl,
            facts.signs_in,
        )

    def _with_provider(self, name: ModelName) -> ModelName:
        if name.provider:
            return name
        if self.base_url:
            return replace(name, provider="generic")
        raise CardError(replace(unknown_model(name.model), severity="error"))

    def _facts(self, provider: str) -> ProviderFacts:
        return providers().get(provider) or ProviderFacts(f"{provider}/", keys=(f"{provider.upper()}_API_KEY",))

    def _block(self, provider: str, facts: ProviderFacts) -> Provider:
        blocks = [getattr(self.settings.config, name, None) for name in facts.blocks or [provider]]
        values: dict[str, Any] = {}
        for block in reversed(blocks):
            if isinstance(block, Provider):
                values |= {name: getattr(block, name) for name in block.model_fields_set}
        return Provider.model_construct(**values)

    def _key(self, facts: ProviderFacts, block: Provider) -> str | None:
        if not facts.keys:
            return None
        keys = (block.api_key, *map(self.settings.environ.get, facts.keys))
        return next((key.strip() for key in keys if key and key.strip() not in ("", _KEY_TEMPLATE)), None)

    def _base_url(self, provider: str, facts: ProviderFacts, block: Provider) -> str | None:
        # With `--model`, the address is for that provider alone, so no other provider's key goes to it.
        if self.base_url and (not self.model or self.name_for(None).provider == provider):
            return self.base_url
        azure = block.resource_name and f"https://{block.resource_name}.openai.azure.com"
        names = facts.blocks or [provider]
        variables = (self.settings.environ.get(f"{name.upper()}_BASE_URL") for name in names)
        return block.base_url or azure or next(filter(None, variables), facts.base_url)


def _missing_key(provider: str, model: str, facts: ProviderFacts) -> Diagnostic:
    block = (facts.blocks or [provider])[-1]
    message = f"`{provider}.{model}` needs a key, and {facts.keys[0]} is not set"
    help = f"set {facts.keys[0]}, or `{block}.api_key` in the secrets file"
    return Diagnostic("missing-key", message, None, help)
