"""The config, the secrets file, `.env` and the environment, read into one value."""

import io
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from cuecard.cards.files import File, Files, Inputs, absolute
from cuecard.cards.nodes import Map, locate
from cuecard.cards.parse import written
from cuecard.cards.placeholders import HOME_NAME
from cuecard.cards.servers import Server
from cuecard.cards.skills import Skill, find_skills
from cuecard.cards.validation import validate
from cuecard.cards.variables import Variables
from cuecard.cards.yaml_tree import parse_yaml
from cuecard.diagnostics import Diagnostic, Span
from cuecard.errors import CardError
from cuecard.messages import digest_of
from cuecard.project.config import Config
from cuecard.project.layout import Layout
from cuecard.project.model_names import check_model
from cuecard.project.pack_config import with_pack_config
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
    # Every MCP server that a card can name, and the skills of every card that names none.
    servers: Mapping[str, Server] = field(repr=False)
    skills: Mapping[str, Skill] = field(repr=False)

    @cached_property
    def files(self) -> list[File]:
        return [file for file in self.inputs.values() if not file.problem]

    @cached_property
    def digest(self) -> str:
        return digest_of(*(file.digest for file in self.files))

    @cached_property
    def secrets(self) -> set[str]:
        # Paths, such as that of a key file, are not secret themselves.
        named = (value for name, value in self.environ.items() if names_a_secret(name))
        return self.variables.secrets | {value for value in named if not value.startswith("/")}

    @property
    def emptied(self) -> set[Path]:
        return {each.at.file for each in self.diagnostics if each.code == "empty-config" and each.at}

    def as_configured(self, server: Server) -> Server:
        return server.without_sampling() if self.config.auto_sampling is False else server

    def to_connect(self, servers: Mapping[str, Server]) -> dict[str, Server]:
        """Without those that only stand for built-in tools."""
        return {label: self.as_configured(server) for label, server in servers.items() if not server.builtin_tools}

    def locate(self, *path: str | int, key: bool = False) -> Span | None:
        return locate(self.fields, *path, key=key)


def find_layout(workspace: Path, home: str | Path | None, config: str | Path | None, *, use_home: bool) -> Layout:
    config_path = absolute(config, workspace) if config else None
    if not use_home:
        return Layout(workspace, None, config_path)
    home = home or os.environ.get("FAST_AGENT_HOME") or os.environ.get("ENVIRONMENT_DIR")
    if not home:
        home = str(_configured_home(Layout(workspace, workspace / HOME_NAME, config_path)) or HOME_NAME)
    return Layout(workspace, absolute(home, workspace), config_path)


def _configured_home(layout: Layout) -> object:
    try:
        file = layout.config_file(inputs := Inputs(Files()))
        fields = Variables().expand(parse_yaml(file, []), read_environ(layout.workspace, inputs)) if file else None
    except CardError:  # Reported when the config is read in full.
        return None
    return fields and (written(fields, "home") or written(fields, "environmentdir"))


def read_environ(workspace: Path, inputs: Inputs) -> Mapping[str, str]:
    """The process's variables over those of `.env`, which are never exported."""
    file = inputs.read(workspace / ".env")
    given = {"CLAUDE_PROJECT_DIR": str(workspace), **os.environ}  # People's hooks use it.
    if file.problem:  # Often a virtual environment of that name.
        return given
    from dotenv import dotenv_values

    values = dotenv_values(stream=io.StringIO(file.text))
    return {name: value for name, value in values.items() if value is not None} | given


def load_settings(
    layout: Layout, files: Files, mcp_configs: Sequence[Path] = (), before: Settings | None = None
) -> Settings:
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
        if (
            not file.content
            and not file.problem
            and before
            and (file.path in before.emptied or before.inputs.get(file.path, file).content)
        ):
            # Half of a save, as likely as not, and the rules that it held must not lapse.
            problems.append(
                Diagnostic("empty-config", "the file was left empty", Span(file.path), "write `{}`, or delete it")
            )
        try:
            fields = _merged(fields, variables.expand(parse_yaml(file, problems), environ))
        except CardError as error:
            problems += error.diagnostics
    fields = _merged(_from_variables(environ), fields)
    config = validate(Config, fields, problems, "the config") if fields else None
    own_config = config = config or Config.model_construct()
    for file in map(inputs.read, layout.pack_configs()):
        try:
            own = variables.expand(parse_yaml(file, problems), environ)
        except CardError as error:
            problems += error.diagnostics
            continue
        if pack := validate(Config, own, problems, "the config"):
            config, fields = with_pack_config(config, pack), _merged(own, fields)
    servers: dict[str, Server] = {}
    usual = inputs.read(layout.workspace / ".mcp.json")
    for file in (*([] if usual.missing else [usual]), *map(inputs.read, mcp_configs)):
        from cuecard.project.mcp_files import read_mcp_servers

        servers |= read_mcp_servers(file, environ, variables, layout.workspace, problems)
    skills = find_skills(
        _skill_folders(layout, config, own_config), inputs, problems, before.skills if before else None
    )
    problems += variables.unset.values()
    if config.default_model:
        problems += check_model(config.default_model, config, locate(fields, "default_model"))
    for namespace, references in config.model_references.items():
        for key, model in references.items():
            problems += check_model(model, config, locate(fields, "model_references", namespace, key))
    return Settings(
        config,
        environ,
        variables,
        fields,
        inputs,
        tuple(problems),
        config.servers | servers | own_config.servers,
        skills,
    )


def _skill_folders(layout: Layout, config: Config, own_config: Config) -> list[Path]:
    """Only the project's own config, and no pack's, takes the usual folders away."""
    named = [absolute(each, layout.workspace) for each in (config.skills and config.skills.directories) or ()]
    if own_config.skills and own_config.skills.directories is not None:
        return named
    shared = [layout.workspace / ".agents/skills", layout.workspace / ".claude/skills"]
    return [*named, layout.home / "skills", *shared] if layout.home else [*named, *shared]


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
