"""What a model string means: `[provider.]model[:route][?options]`, an alias, or `$namespace.key`."""

import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, NoReturn
from urllib.parse import parse_qsl

from cuecard.cards.nodes import folded
from cuecard.diagnostics import Diagnostic, Span, did_you_mean, listed, near_miss
from cuecard.errors import CardError
from cuecard.project.config import Config
from cuecard.project.model_options import OPTION_NAMES, READERS

OFFLINE = "fast-agent"
OFFLINE_MODELS = ("passthrough", "playback")
_EFFORT_SUFFIX = re.compile(r"\.(minimal|low|medium|high|xhigh)$")


@dataclass(frozen=True)
class ProviderFacts:
    """One entry of `models.toml`, which explains the fields."""

    prefix: str
    slash: str = ""
    names: str = ""
    keys: tuple[str, ...] = ()
    no_key: str = ""
    blocks: tuple[str, ...] = ()
    base_url: str = ""
    model: str = ""
    signs_in: bool = False


@dataclass(frozen=True)
class ModelName:
    # A key of `providers()`, one of litellm's, or empty when the name tells of none.
    provider: str
    # Empty for the provider's default.
    model: str
    params: Mapping[str, Any]
    ignored_options: tuple[str, ...] = ()


@cache
def _catalogue() -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_name("models.toml").read_text(encoding="utf-8"))


def aliases() -> Mapping[str, str]:
    return _catalogue()["aliases"]  # type: ignore[no-any-return]


@cache
def providers() -> Mapping[str, ProviderFacts]:
    return {name: ProviderFacts(**facts) for name, facts in _catalogue()["providers"].items()}


def dereference(text: str, config: Config) -> str | None:
    """Follows `$namespace.key` to a model string. None if it leads nowhere, or round in a circle."""
    seen = set()
    while text.startswith("$") and not text.startswith("${"):
        namespace, _, key = text[1:].partition(".")
        if text in seen or key not in config.model_references.get(namespace, {}):
            return None
        seen.add(text)
        text = config.model_references[namespace][key]
    return text


@lru_cache(maxsize=256)
def parse_model(text: str) -> ModelName:
    name, _, query = text.strip().partition("?")
    alias, _, route = name.partition(":")
    if target := aliases().get(alias.lower()):
        name = f"{target.partition(':')[0]}:{route}" if route else target
    if suffix := _EFFORT_SUFFIX.search(name):
        help = f"write `{name[: suffix.start()]}?reasoning={suffix[1]}`"
        _refuse("bad-model", f"`{suffix[0]}` is not part of a model's name", help)
    params: dict[str, Any] = {}
    ignored = []
    for key, value in dict(parse_qsl(query, keep_blank_values=True)).items():
        if not (option := OPTION_NAMES.get(folded(key))):
            help = did_you_mean(key, OPTION_NAMES.values(), f"use one of {listed(READERS)}")
            _refuse("bad-model", f"unknown model option `{key}`", help)
        if option not in READERS:
            ignored.append(option)
            continue
        try:
            params |= READERS[option](value.lower())
        except ValueError as expected:
            _refuse("bad-model", f"the model option `{key}` cannot be `{value}`", f"use {expected}")
    return ModelName(*_split(name), params, tuple(ignored))


def _split(name: str) -> tuple[str, str]:
    known = providers()
    if re.match(known["bedrock"].names, name) and not name.startswith("bedrock."):
        return "bedrock", name
    head, _, rest = name.partition(".")
    if head.lower() in known:
        return head.lower(), rest
    head, slash, rest = name.partition("/")
    if slash and rest and re.fullmatch(r"[\w-]+", head):
        return next((ours for ours, facts in known.items() if facts.slash == head.lower()), head.lower()), rest
    for provider, facts in known.items():
        if facts.names and re.match(facts.names, name.lower()):
            return provider, name.lower() if provider == OFFLINE else name
    return "", name


def unknown_model(name: str) -> Diagnostic:
    head, dot, rest = name.partition(".")
    meant = near_miss(name, [*aliases(), *OFFLINE_MODELS])
    if not meant and dot and (provider := near_miss(head, providers()) if len(head) > 3 else None):
        meant = f"{provider}.{rest}"
    if meant:
        return Diagnostic("unknown-model", f"no model is named `{name}`", None, f"did you mean `{meant}`?")
    # A warning: with `--base-url` the name needs no provider.
    help = f"name its provider, as in `openai.{name}`, `generic.{name}` or litellm's `provider/{name}`"
    return Diagnostic("unknown-model", f"no provider is known for the model `{name}`", None, help, "warning")


def check_model(text: str, config: Config | None, at: Span | None) -> list[Diagnostic]:
    """What is wrong with a model string. References are followed only if there is a config."""
    if "${" in text:  # Reported as an unset variable.
        return []
    if text.startswith("$"):
        if not re.fullmatch(r"\$[A-Za-z_][\w-]*\.[A-Za-z_][\w-]*", text):
            return [Diagnostic("bad-model", f"`{text}` is not a reference", at, "write `$namespace.key`")]
        if config is None or text == "$system.default" or dereference(text, config):
            return []
        known = [f"${space}.{key}" for space, keys in config.model_references.items() for key in keys]
        known = [each for each in known if dereference(each, config)]
        help = did_you_mean(text, known, "define it under `model_references` in the config")
        message = f"`{text}` leads to no model, so the default model is used"
        return [Diagnostic("unknown-reference", message, at, help, "warning")]
    try:
        name = parse_model(text)
    except CardError as error:
        return [replace(each, at=at) for each in error.diagnostics]
    found = [replace(unknown_model(name.model), at=at)] if not name.provider else []
    for option in name.ignored_options:
        message = f"cuecard does not act on the model option `{option}` yet"
        found.append(Diagnostic("no-effect", message, at, "it is ignored", "warning"))
    return found


def _refuse(code: str, message: str, help: str) -> NoReturn:
    raise CardError(Diagnostic(code, message, None, help))
