"""What cards from elsewhere can do. Only what is known to be harmless goes unlisted, so a new field is shown."""

import json
import os
import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from pydantic import BaseModel

from cuecard.cards.dialects import read_any
from cuecard.cards.files import Files, Inputs, absolute
from cuecard.cards.history import parse_history
from cuecard.cards.models import AgentCard, Card, Reference
from cuecard.cards.nodes import folded, to_data
from cuecard.cards.placeholders import Includes, parse_template
from cuecard.cards.variables import Variables
from cuecard.cards.yaml_tree import parse_yaml
from cuecard.diagnostics import listed
from cuecard.messages import digest_of
from cuecard.packs.manifest import config_of
from cuecard.packs.preview import NotingEnviron, Preview
from cuecard.packs.sources import MANIFEST
from cuecard.project.layout import AGENT_CARDS, CARD_PACKS, TOOL_CARDS, Layout
from cuecard.project.pack_changes import Blob
from cuecard.registry.entry import Entry

# Those that name cards or files are judged by what they name.
_HARMLESS = frozenset(
    (
        *("name", "description", "instruction", "default", "tool_only", "tool_input_schema", "messages"),
        *("schema_version", "use_history", "human_input", "save_trajectory", "tools", "resources", "prompts"),
        *("agents", "history_source", "history_merge_target", "max_parallel", "child_timeout_sec"),
        *("max_display_instances", "trim_tool_history", "sequence", "cumulative", "fan_out", "fan_in"),
        *("include_request", "generator", "evaluator", "min_rating", "max_refinements", "refinement_instruction"),
        *("plan_type", "plan_iterations", "worker", "k", "max_samples", "match_strategy", "red_flag_max_length"),
        *("handoffs", "timeout_sec", "budget", "output_schema", "nodes", "edges", "start"),
    )
)
_HARMLESS_PARAMS = frozenset(
    (
        *("max_tokens", "temperature", "top_p", "top_k", "min_p", "presence_penalty", "frequency_penalty"),
        *("repetition_penalty", "stop_sequences", "response_format", "max_iterations", "parallel_tool_calls"),
        *("tool_result_mode", "streaming_timeout", "prompt_caching", "structured_schema", "use_history"),
    )
)
_HARMLESS_CHECKS = frozenset(("regex", "json_schema", "max_length", "pii", "judge", "action", "tools", "message"))
_HARMLESS_TYPES = frozenset(
    (
        "agent",
        "chain",
        "parallel",
        "evaluator_optimizer",
        "router",
        "orchestrator",
        "iterative_planner",
        "MAKER",
        "graph",
    )
)
_MEANINGS = {
    "shell": "runs commands, and reads and writes files",
    "builtin_tools": "uses built-in tools",
    "subagents": "starts helpers",
    "permissions": "decides which calls run without asking",
    "hooks": "runs commands without asking",
    "commands": "adds commands to the chat",
    "mcp_connect": "starts or contacts MCP servers",
    "servers": "uses configured MCP servers",
    "skills": "loads skills",
    "api_key": "uses its own key",
    **dict.fromkeys(("function_tools", "tool_hooks", "lifecycle_hooks", "guardrails"), "runs Python code"),
}
_WORD = re.compile(r"[\w.-]+")
_PROSE = (".md", ".markdown", ".txt")
# Where nothing but a card's include looks.
_QUIET_FOLDERS = (AGENT_CARDS, TOOL_CARDS, "shared", "data", "docs")


def pack_powers(preview: Preview, name: str, placed: Mapping[str, Blob]) -> list[str]:
    home = preview.home
    cards = {place: entry for place in placed if isinstance(entry := preview.drafts.get(home / place), Entry)}
    own_files, own_names = {os.path.realpath(home / place) for place in placed}, {each.name for each in cards.values()}
    powers = []
    for place, entry in cards.items():
        variables, read = preview.variables[entry.path], _files_read(entry, preview.layout, preview.files, own_files)
        found = [*card_powers(entry, variables, own_names)]
        found += (f"reads the file {_unfilled(path, variables)}" for path in read)
        powers += [f"{place}: {power}" for power in found]
    if config_of(name) in placed:
        environ = NotingEnviron({})
        Variables().expand(written := parse_yaml(preview.files.read(home / config_of(name)), []), environ)
        powers += [f"config: {power}" for power in (*_settings(to_data(written)), *_variables(environ.asked))]
    included = {os.path.realpath(path) for entry in cards.values() for path in entry.inputs}
    for place in placed:
        top, is_prose = place.partition("/")[0], place.lower().endswith((*_PROSE, ".json"))
        is_quiet = is_prose and top in _QUIET_FOLDERS and os.path.realpath(home / place) in included
        if not (place in cards or place == config_of(name) or top == CARD_PACKS or is_quiet):
            is_code = placed[place].executable or place.lower().endswith((".py", ".sh", ".js"))
            powers.append(f"files: installs {'the code' if is_code else 'the file'} {place}")
    return powers


def consent_digest(powers: list[str], placed: Mapping[str, Blob], declared: Collection[Blob]) -> str:
    """Changes with the powers, and with any file that they could run. `declared` are the cards and the config."""
    words, parsed = {word for power in powers for word in _WORD.findall(power.partition(": ")[2])}, set(declared)

    def could_run(place: str) -> bool:
        name = os.path.basename(place)
        is_text = placed[place] in parsed or name == MANIFEST or name.lower().endswith(_PROSE)
        return not is_text or words.issuperset(_WORD.findall(name))

    code = (f"{place} {placed[place].hash}" for place in filter(could_run, placed))
    return digest_of(*sorted(powers), *sorted(code))


def card_powers(entry: Entry, variables: Mapping[str, str], own_names: Collection[str] = ()) -> Iterator[str]:
    """`variables` are those that the card reads. The list is stored, so it holds their names and never a value."""
    card, unexpanded = entry.card, read_any(entry.inputs[entry.path], [])[0]
    written = {card.field_names.get(folded(key), str(key)): to_data(value) for key, value in unexpanded.items()}
    for name, field in type(card).model_fields.items():
        value = getattr(card, name)
        if name not in _HARMLESS and "${" in repr(written.get(name)):
            yield _described(name, written[name])
        elif name == "type" or ((value or field.default) and value != field.default):
            yield from _field_powers(name, _plain(value))
    if isinstance(card, AgentCard) and card.wants_subagent and not card.subagents:
        yield "starts helpers"
    for name in (name for name in written if name not in type(card).model_fields):
        yield f"has a field that cuecard ignores ({_shown(name)}: {_shown(written[name])})"
    yield from _variables(variables)
    yield from (f"puts the text of {_unfilled(url.url, variables)} in its prompt" for url in entry.template.urls)
    if others := [_unfilled(name, variables) for name, _ in _called(card) if name not in own_names]:
        yield f"calls agents that are not its own: {', '.join(others)}"


def _unfilled(text: str, variables: Mapping[str, str]) -> str:
    for name, value in sorted(variables.items(), key=lambda item: -len(item[1])):
        text = text.replace(value.strip(), f"${{{name}}}") if value.strip() else text
    return _shown(text)


def _called(card: Card) -> Iterator[Reference]:
    yield from card.members()
    yield from card.names_in("handoffs") if isinstance(card, AgentCard) else ()


def _field_powers(name: str, value: Any) -> Iterator[str]:
    if name == "request_params":
        value = {key: item for key, item in value.items() if key not in _HARMLESS_PARAMS}
        is_harmless = not value
    elif name == "guardrails":
        checks = (check for stage in value.values() if isinstance(stage, list) for check in stage)
        is_harmless = not (value := [check for check in checks if check.keys() - _HARMLESS_CHECKS])
    elif name in ("model", "fallback_models"):  # Some providers take an address for a model's name.
        is_harmless = not any(mark in str(value) for mark in (":/", "web"))
    else:
        is_harmless = name in _HARMLESS or (name == "type" and value in _HARMLESS_TYPES)
    if not is_harmless:
        yield _described(name, value)


def _described(name: str, value: Any) -> str:
    meaning = "has the tools of a smart agent" if (name, value) == ("type", "smart") else _MEANINGS.get(name)
    return f"{meaning} ({name}: {_shown(value)})" if meaning else f"sets {name}: {_shown(value)}"


def _files_read(entry: Entry, layout: Layout, files: Files, own_files: Collection[str]) -> Iterator[str]:
    """What its instruction and `messages` take from outside the pack, also files that do not exist yet."""
    workspace, folder, inputs = layout.workspace, entry.path.parent, Inputs(files)
    includes = Includes(inputs, workspace, layout.home, folder, entry.origin.folder)
    parse_template("" if entry.foreign else entry.card.instruction or "", None, includes, [])
    for name in entry.card.messages:
        parse_history(inputs.read(absolute(name, folder)), inputs)
    for path, file in inputs.items():
        # An include is looked for in the workspace and then beside the card. Only one of the two is news.
        is_second_try = path.is_relative_to(folder) and workspace / path.relative_to(folder) in inputs
        beside = path.is_relative_to(workspace) and os.path.realpath(folder / path.relative_to(workspace))
        if os.path.realpath(path) not in own_files and not (file.missing and (is_second_try or beside in own_files)):
            yield os.path.relpath(path, workspace)


def _settings(data: Any, prefix: str = "") -> Iterator[str]:
    for key, value in data.items():
        if isinstance(value, dict) and value and prefix.count(".") < 2:
            yield from _settings(value, f"{prefix}{key}.")
        elif value is not None:
            items = value if isinstance(value, list) and any(isinstance(each, dict) for each in value) else [value]
            yield from (f"sets {_shown(prefix + key)}: {_shown(item)}" for item in items)


def _variables(names: Collection[str]) -> Iterator[str]:
    if names:
        yield f"reads the variables {listed(sorted(names), len(names))}"


def _plain(value: Any) -> Any:
    if isinstance(value, BaseModel):
        data = value.model_dump(exclude_defaults=True)
        return _plain(data.get("entrypoint") if data.keys() == {"entrypoint"} else data)
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    return [_plain(item) for item in value] if isinstance(value, tuple | list) else value


def _shown(value: Any) -> str:
    """Whole and on one line, so that a value can neither hide its end nor pose as another line."""
    if isinstance(value, str) and value.isprintable() and "  " not in value:
        return value
    return json.dumps(value, default=str)
