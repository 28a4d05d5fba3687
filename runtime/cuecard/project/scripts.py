"""A card that is run as a program: one of ours with `variables`, or an mcphost script."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cuecard.cards.files import File, Files, Inputs
from cuecard.cards.models import Card
from cuecard.cards.nodes import Map, Scalar, folded, span_of
from cuecard.cards.parse import front_matter, has_front_matter, to_card, written
from cuecard.cards.variables import Variables
from cuecard.cards.yaml_tree import parse_yaml
from cuecard.diagnostics import Diagnostic, did_you_mean, errors_in, listed
from cuecard.errors import CardError
from cuecard.project.settings import read_environ

_USE = re.compile(r"\$\{(?P<env>env://)?(?P<name>[A-Za-z_]\w*)(?::-(?P<fallback>[^{}]*))?\}|\{\{(?P<braced>\w+)\}\}")
_MCPHOST_KEYS = frozenset(("mcpservers", "providerurl", "maxtokens", "maxsteps", "systemprompt"))
_MCPHOST_PARAMS = {
    "maxtokens": "max_tokens",
    "maxsteps": "max_iterations",
    "temperature": "temperature",
    "topp": "top_p",
    "topk": "top_k",
    "stopsequences": "stop_sequences",
}
_MCPHOST_PROVIDERS = {"google": "gemini", "ollama": "ollama_chat"}


@dataclass(frozen=True)
class Script:
    card: Card
    path: Path
    fields: Map
    variables: Variables
    warnings: tuple[Diagnostic, ...]
    # The body, where it is the message to send rather than the instruction.
    prompt: str | None
    base_url: str | None
    values: Mapping[str, str]


def read_script(path: Path, values: Mapping[str, str], workspace: Path, *, has_message: bool) -> Script:
    inputs, variables = Inputs(Files()), Variables()
    original = inputs.read(path)
    shebang = original.text.partition("\n")[0] if original.text.startswith("#!") else ""
    file = File(path, original.text.removeprefix(shebang).encode())
    problems: list[Diagnostic] = []
    body: Scalar | None = None
    if path.suffix.lower() in (".yaml", ".yml"):
        fields = parse_yaml(file, problems)
    elif has_front_matter(file):
        fields, body = front_matter(file).strictly(problems)
    else:
        fields, body = Map.at({}, (file, 0, 0)), Scalar.at(file.text.strip(), (file, 0, len(file.text)))

    environ = read_environ(workspace, inputs)
    is_mcphost = "mcphost" in shebang or not fields or not _MCPHOST_KEYS.isdisjoint(map(folded, fields))
    used = dict.fromkeys(use["name"] for use in _USE.finditer(file.text) if use["name"] and not use["env"])
    known = _values(dict.fromkeys(used) if is_mcphost else _declared(fields), values, problems, strict=not is_mcphost)
    fields = variables.expand(fields, {**environ, **known})
    is_prompt = is_mcphost or not has_message
    text = _filled(body, known, environ if is_mcphost else None, variables, problems, is_prompt) if body else ""
    base_url = written(fields, "providerurl")
    if is_mcphost:
        fields = _from_mcphost(fields, file, {**environ, **known}, variables, workspace, problems)
    if is_prompt and not text and not has_message:
        problems.append(Diagnostic("no-input", "there is nothing to send", None, "give a message, or write a body"))
    instruction = Scalar.at(text, body.place) if body and not is_prompt else None
    card = to_card(fields, instruction, path.stem, problems)
    if errors_in(problems) or not card:
        raise CardError(*errors_in(problems))
    return Script(
        card, path, fields, variables, tuple(problems), text if is_prompt else None, base_url and str(base_url), values
    )


def _declared(fields: Map) -> dict[str, Any]:
    """Each variable's default, or None if it must be given."""
    declared = written(fields, "variables") or {}
    if not isinstance(declared, dict):
        declared = dict.fromkeys(map(str, declared) if isinstance(declared, list) else [declared])
    return {name: each.get("default") if isinstance(each, dict) else each for name, each in declared.items()}


def _values(
    declared: dict[str, Any], given: Mapping[str, str], problems: list[Diagnostic], *, strict: bool
) -> dict[str, str]:
    for name in given:
        if name not in declared:
            help = did_you_mean(name, declared, f"it has {listed(declared) or 'none'}")
            problems.append(Diagnostic("unknown-variable", f"the file has no variable `{name}`", None, help))
    problems += (
        _not_given(name, span_of(name))
        for name, default in declared.items()
        if strict and default is None and name not in given
    )
    return {name: str(default) for name, default in declared.items() if default is not None} | dict(given)


def _not_given(name: str, at: Any) -> Diagnostic:
    return Diagnostic("missing-variable", f"the variable `{name}` has no value", at, f"pass --var {name}=VALUE")


def _filled(
    body: Scalar,
    values: Mapping[str, str],
    environ: Mapping[str, str] | None,
    variables: Variables,
    problems: list[Diagnostic],
    is_prompt: bool,
) -> str:
    """Only mcphost's bodies, which come with `environ`, may use what was not declared."""
    file, start, end = body.place

    def value(use: re.Match[str]) -> str:
        name = use["name"] or use["braced"]
        if name in values and not use["env"]:
            # In an instruction, a value must not be able to include a file.
            return values[name] if is_prompt else values[name].replace("{{", "\\{{")
        if environ is None or use["braced"]:
            return use[0]
        found = file.text.find(use[0], start, end)
        place = (file, found, found + len(use[0]))
        if use["env"]:
            variables.require(text := variables.expand(Scalar.at(use[0], place), environ))
            return str(text)
        if use["fallback"] is None:
            problems.append(_not_given(name, file.span(*place[1:])))
        return use["fallback"] or ""

    return _USE.sub(value, body)


def _from_mcphost(
    fields: Map,
    file: File,
    environ: Mapping[str, str],
    variables: Variables,
    workspace: Path,
    problems: list[Diagnostic],
) -> Map:
    from cuecard.project.mcp_files import read_mcp_servers

    ours: dict[str, Any] = {"request_params": {}}
    for key, value in fields.items():
        if (name := folded(key)) in _MCPHOST_PARAMS:
            ours["request_params"][_MCPHOST_PARAMS[name]] = None if (name, value) == ("maxsteps", "0") else value
        elif name == "model" and isinstance(value, Scalar):
            provider, model = re.findall(r"(?:(\w+)[:/])?(.*)", value)[0]
            ours["model"] = Scalar.at(f"{_MCPHOST_PROVIDERS.get(provider, provider)}/{model}".lstrip("/"), value.place)
        elif name in ("systemprompt", "providerapikey"):
            ours["instruction" if name == "systemprompt" else "api_key"] = value
        elif name == "mcpservers":
            end = front_matter(file).body_start
            header = File(file.path, re.sub(r"(?m)^-{3,}", "", file.text[:end]).encode())
            ours["mcp_connect"] = [*read_mcp_servers(header, environ, variables, workspace, problems).values()]
        elif name not in ("providerurl", "debug", "stream", "compact"):
            problems.append(
                Diagnostic("no-effect", f"cuecard does not act on `{key}`", span_of(key), "it is ignored", "warning")
            )
    return Map.at(ours, fields.place)
