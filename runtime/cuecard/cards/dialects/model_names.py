"""Other tools' names for models, as model strings of ours."""

import re

_THE_RUNS_OWN = frozenset(("", "inherit", "auto", "default"))
_ALIASES = {"opusplan": "opus", "best": "opus", "flash": "gemini", "pro": "gemini3.1"}
_PROVIDERS = {"google": "google.", "ollama": "generic.", "amazon-bedrock": "bedrock/", "google-vertex": "vertex_ai/"}
# These resell the models of others under a sign-in of their own.
_RESELLERS = frozenset(("github-copilot", "copilot", "opencode", "opencode-go"))
_REMARK = re.compile(r"\([^()]*\)|\[[^\[\]]*\]")
_FAMILY = re.compile(r"(?:claude|sonnet|opus|haiku|fable|gpt|gemini|grok|o\d)(?:-|$)")
_CLAUDE = re.compile(
    r"(?:claude-)?(?:(?P<early>\d(?:[-.]\d)?)-)?(?P<family>sonnet|opus|haiku|fable)(?:-(?P<late>\d(?:[-.]\d)?))?"
)


def model_for(written: str) -> str | None:
    """None for the model of the run. What is not recognised is left as it is."""
    provider, slash, model = written.strip().partition("/")
    if slash and provider.lower() in _RESELLERS:
        return model_for(model)
    if slash:
        return _PROVIDERS.get(provider.lower(), provider + slash) + model
    name = "-".join(_REMARK.sub(" ", written).lower().split())
    if name in _THE_RUNS_OWN:
        return None
    if not _FAMILY.match(name):
        return _ALIASES.get(name, written.strip())
    if claude := _CLAUDE.fullmatch(name):
        return _claude(claude["family"], (claude["early"] or claude["late"] or "").replace(".", "-"))
    return f"{name}-preview" if name.startswith("gemini") and "(preview)" in written.lower() else name


def _claude(family: str, version: str) -> str:
    if not version:
        return family
    if version < "4":
        return f"claude-{version}-{family}-latest"
    return f"claude-{family}-{'4-0' if version == '4' else version}"
