"""A card together with everything that it pulls in."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from cuecard.cards.code import Code, find_code
from cuecard.cards.dialects import Foreign, read_any
from cuecard.cards.fields import card_name
from cuecard.cards.files import File, Files, Inputs, absolute
from cuecard.cards.history import parse_history
from cuecard.cards.models import AgentCard, Card, ModelCard, Reference, ServerCard
from cuecard.cards.nodes import Map, locate
from cuecard.cards.parse import has_front_matter, is_markdown, to_card, written
from cuecard.cards.placeholders import DEFAULT_INSTRUCTION, Includes, Template, parse_template
from cuecard.cards.skills import Skill, find_skills
from cuecard.cards.variables import Variables
from cuecard.diagnostics import Diagnostic, Span, errors_in, short_path
from cuecard.errors import CardError
from cuecard.messages import Message, digest_of, well_formed
from cuecard.project.endpoints import ModelChoice
from cuecard.project.layout import Layout
from cuecard.project.scripts import Script
from cuecard.registry.lint import lint, models_of
from cuecard.registry.sources import Origin

# For a file that cannot be parsed: enough to tell which agent it was meant to be.
_NAME_LINE = re.compile(rb"""(?im)^name:[ \t]*["']?([^\r\n"'#]+)""")


@dataclass(frozen=True, eq=False)
class Draft:
    """The latest reading of a card's file, good or bad."""

    path: Path
    origin: Origin
    name: str
    inputs: Inputs = field(repr=False)
    diagnostics: tuple[Diagnostic, ...]
    # Markdown without front matter, such as a README.
    is_prose: bool = field(default=False, kw_only=True)

    @cached_property
    def errors(self) -> list[Diagnostic]:
        return errors_in(self.diagnostics)

    @cached_property
    def files(self) -> list[File]:
        return [file for file in self.inputs.values() if not file.problem]


@dataclass(frozen=True, eq=False)
class Entry(Draft):
    """A draft that holds a card. In a Snapshot it has no errors."""

    card: Card
    fields: Map | None = field(repr=False)
    variables: Variables
    template: Template
    opening: tuple[Message, ...]
    # By entrypoint.
    code: Mapping[str, Code]
    skills: Mapping[str, Skill] | None
    # Set for another tool's agent file. What such a card names and is not there, it goes without.
    foreign: Foreign | None = field(default=None, kw_only=True)
    # Made in Python or read as a script, so it cannot be read again from its path.
    is_adopted: bool = field(default=False, kw_only=True)

    @cached_property
    def handoffs(self) -> tuple[Reference, ...]:
        """Unlike members, these may lead back."""
        return tuple(self.card.names_in("handoffs")) if isinstance(self.card, AgentCard) else ()

    @cached_property
    def members(self) -> tuple[Reference, ...]:
        return () if self.foreign else tuple(self.card.members())

    @cached_property
    def has_links(self) -> bool:
        """Whether anything outside its own files can make this card invalid."""
        servers = isinstance(self.card, ServerCard) and (self.card.servers or self.card.mcp_connect)
        references = any(model.startswith("$") for model, _ in models_of(self.card))
        return bool(self.foreign or self.members or self.handoffs or servers or references or self.card.default)

    @cached_property
    def digest(self) -> str:
        source = () if self.fields is not None else (repr(self.card),)
        return digest_of(self.name, self.origin.role, *source, *(file.digest for file in self.files))

    @property
    def description(self) -> str:
        fallback = self.template.render({}) if self.card.instruction else f"The agent {self.name}."
        return self.card.description or fallback

    def models(self, choice: ModelChoice) -> list[str | None]:
        """Its model, then the fallbacks. None is the run's model."""
        named = [getattr(self.card, "model", None), *getattr(self.card, "fallback_models", ())]
        return ([*choice.usable(named)] or [None]) if self.foreign else named

    def locate(self, *path: str | int, key: bool = False) -> Span:
        return locate(self.fields, *path, key=key) or Span(self.path)


def read_card(path: Path, origin: Origin, layout: Layout, files: Files, environ: Mapping[str, str]) -> Draft:
    inputs, variables = Inputs(files), Variables()
    file = inputs.read(path)
    problems: list[Diagnostic] = []
    found = _NAME_LINE.search(file.content, 0, 4096)
    name = card_name(well_formed(found[1].decode(errors="replace") if found else path.stem))
    with _reporting(problems):
        fields, body, foreign = read_any(file, problems)
        if "${" in file.text or "mcp_connect" in fields:
            inputs.read(layout.workspace / ".env")
        fields = variables.expand(fields, environ)
        problems += variables.unset.values()
        if card := to_card(fields, body, well_formed(path.stem), problems):
            return _entry(card, path, origin, layout, inputs, problems, fields, variables, foreign)
    is_prose = is_markdown(file) and not origin.named_directly and _lacks_front_matter(file)
    return Draft(path, origin, name, inputs, tuple(problems), is_prose=is_prose)


def adopt_card(card: Card | Script, path: Path, origin: Origin, layout: Layout, files: Files) -> Entry:
    """An entry for a card that was made in Python, or read as a script."""
    if isinstance(card, Script):
        (inputs := Inputs(files)).read(path)
        entry = _entry(card.card, path, origin, layout, inputs, [*card.warnings], card.fields, card.variables)
    else:
        entry = _entry(card, path, origin, layout, Inputs(files), [], None, Variables())
    return replace(entry, is_adopted=True)


def _lacks_front_matter(file: File) -> bool:
    try:
        return not has_front_matter(file)
    except CardError:  # It cannot be read, so it may be a card.
        return False


def _entry(
    card: Card,
    path: Path,
    origin: Origin,
    layout: Layout,
    inputs: Inputs,
    problems: list[Diagnostic],
    fields: Map | None,
    variables: Variables,
    foreign: Foreign | None = None,
) -> Entry:
    includes = Includes(inputs, layout.workspace, layout.home, path.parent, origin.folder)
    default = "{{internal:smart_prompt}}" if card.type == "smart" else DEFAULT_INSTRUCTION
    instruction = card.instruction or (default if isinstance(card, AgentCard) else "")
    if foreign and card.instruction:
        template = Template((card.instruction,))
    else:
        template = parse_template(instruction, fields and written(fields, "instruction"), includes, problems)

    opening: list[Message] = []
    for index, name in enumerate(card.messages):
        with _reporting(problems):
            if (file := inputs.read(absolute(name, path.parent))).problem:
                file.readable(locate(fields, "messages", index))
            opening += parse_history(file, inputs)

    code: dict[str, Code] = {}
    for spec, at in card.code():
        with _reporting(problems):
            code[spec] = find_code(spec, path.parent, inputs, locate(fields, *at))

    # Only agents have skills. None stands for the project's.
    skills: dict[str, Skill] | None = {}
    if isinstance(card, AgentCard):
        folders = [absolute(each, layout.workspace) for each in card.skills or ()]
        skills = None if card.skills is None else find_skills(folders, inputs, problems)
        for index in (index for index, each in enumerate(folders) if inputs.read(each).missing):
            message, at_folder = f"there is no folder `{short_path(folders[index])}`", locate(fields, "skills", index)
            problems.append(
                Diagnostic("missing-file", message, at_folder, "it is relative to the workspace", "warning")
            )

    if isinstance(card, ModelCard) and card.api_key and "${" not in card.api_key:
        variables.secrets.add(card.api_key)
    problems += (replace(each, severity="warning") if foreign else each for each in lint(card, fields))
    diagnostics = tuple(dict.fromkeys(problems))
    return Entry(
        path,
        origin,
        card.name,
        inputs,
        diagnostics,
        card,
        fields,
        variables,
        template,
        tuple(opening),
        code,
        skills,
        foreign=foreign,
    )


@contextmanager
def _reporting(problems: list[Diagnostic]) -> Iterator[None]:
    try:
        yield
    except CardError as error:
        problems += error.diagnostics
