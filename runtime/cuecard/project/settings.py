"""The config, the secrets file, `.env` and the environment, read into one value."""

import io
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from cuecard.cards.files import File, Files, Inputs, absolute
from cuecard.cards.nodes import Map, locate
from cuecard.cards.placeholders import HOME_NAME
from cuecard.cards.servers import Server
from cuecard.cards.validation import validate
from cuecard.cards.variables import Variables
from cuecard.cards.yaml_tree import parse_yaml
from cuecard.diagnostics import Diagnostic, Span
from cuecard.errors import CardError
from cuecard.messages import digest_of
from cuecard.project.config import Config
from cuecard.project.layout import Layout
from cuecard.project.model_names import check_model
from cuecard.secrets import names_a_secret

# Other keys without `__`, such as `home`, would collide with variables that mean something else.
_PLAIN_VARIABLES = ("DEFAULT_MODEL", "LLM_RETRIES")


@dataclass(frozen=True, eq=False)
class Settings:
    config: Config
    environ: Mapping[str, str] = field(repr=False)
    variables: Variables
    fields: Map = field(repr=False)
    inputs: Inputs = field(repr=False)
    diagnostics: tuple[Diagnostic, ...]

    @cached_property
    def files(self) -> list[File]:
        return [file for file in self.inputs.values() if not file.missing]

    @cached_property
    def servers(self) -> Mapping[str, Server]:
        """Every MCP server that a card can name."""
        return self.config.servers

    @cached_property
    def digest(self) -> str:
        return digest_of(*(file.digest for file in self.files))

    @cached_property
    def secrets(self) -> set[str]:
        # Paths, such as that of a key file, are not secret themselves.
        named = (value for name, value in self.environ.items() if names_a_secret(name))
        return self.variables.secrets | {value for value in named if not value.startswith("/")}

    def locate(self, *path: str | int, key: bool = False) -> Span | None:
        return locate(self.fields, *path, key=key)


def find_layout(workspace: Path, home: str | Path | None, config: str | Path | None, *, use_home: bool) -> Layout:
    config_path = absolute(config, workspace) if config else None
    if not use_home:
        return Layout(workspace, None, config_path)
    home = home or os.environ.get("FAST_AGENT_HOME") or os.environ.get("ENVIRONMENT_DIR")
    if not home:
        found = load_settings(Layout(workspace, workspace / HOME_NAME, config_path), Files()).config
        home = found.home or found.environment_dir or HOME_NAME
    return Layout(workspace, absolute(home, workspace), config_path)


def read_environ(workspace: Path, inputs: Inputs) -> Mapping[str, str]:
    """The process's variables over those of `.env`, which are never exported."""
    file = inputs.read(workspace / ".env")
    if file.problem:  # Often a virtual environment of that name.
        return dict(os.environ)
    from dotenv import dotenv_values

    values = dotenv_values(stream=io.StringIO(file.text))
    return {name: value for name, value in values.items() if value is not None} | dict(os.environ)


def load_settings(layout: Layout, files: Files) -> Settings:
    inputs, variables = Inputs(files), Variables()
    problems: list[Diagnostic] = []
    environ: Mapping[str, str] = os.environ
    fields = Map.at({}, (File(layout.workspace), 0, 0))
    sources: list[File | None] = []
    try:
        environ = read_environ(layout.workspace, inputs)
        sources.append(layout.config_file(inputs))
        sources.append(layout.secrets_file(sources[0], inputs))
    except CardError as error:
        problems += error.diagnostics
    for file in filter(None, sources):
        try:
            fields = _merged(fields, variables.expand(parse_yaml(file, problems), environ))
        except CardError as error:
            problems += error.diagnostics
    fields = _merged(_from_variables(environ), fields)
    config = validate(Config, fields, problems, "the config") if fields else None
    config = config or Config.model_construct()
    problems += variables.unset.values()
    if config.default_model:
        problems += check_model(config.default_model, config, locate(fields, "default_model"))
    for namespace, references in config.model_references.items():
        for key, model in references.items():
            problems += check_model(model, config, locate(fields, "model_references", namespace, key))
    return Settings(config, environ, variables, fields, inputs, tuple(problems))


def _merged(under: Any, over: Any) -> Any:
    if not (isinstance(under, dict) and isinstance(over, dict)):
        return under if over is None else over
    items = {key: _merged(under.get(key), value) for key, value in over.items()}
    items |= {key: value for key, value in under.items() if key not in over}
    return Map.at(items, over.place) if isinstance(over, Map) else items


def _from_variables(environ: Mapping[str, str]) -> dict[str, Any]:
    """`OPENAI__BASE_URL=x` as `{"openai": {"base_url": "x"}}`."""
    fields: dict[str, Any] = {}
    for name, text in environ.items():
        path = name.lower().split("__")
        if text and path[0] in Config.model_fields and (len(path) > 1 or name in _PLAIN_VARIABLES):
            value: Any = text
            for key in reversed(path):
                value = {key: value}
            fields = _merged(fields, value)
    return fields
