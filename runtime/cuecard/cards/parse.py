"""A card's file to its fields, and its fields to a Card."""

import re
from dataclasses import dataclass, replace
from typing import Any

from frontmatter.default_handlers import YAMLHandler

from cuecard.cards.files import File
from cuecard.cards.loose_yaml import LooseYaml
from cuecard.cards.models import Card
from cuecard.cards.nodes import Map, Place, Scalar, folded, locate, span_of
from cuecard.cards.validation import validate
from cuecard.cards.workflows import CARD_TYPES
from cuecard.cards.yaml_tree import parse_yaml
from cuecard.diagnostics import Diagnostic, did_you_mean, listed
from cuecard.errors import CardError

MARKDOWN_SUFFIXES = (".md", ".markdown")
CARD_SUFFIXES = (*MARKDOWN_SUFFIXES, ".yaml", ".yml")

_TOML_FENCE = re.compile(r"^\+{3,}\s*$", re.MULTILINE)
_OPENING = re.compile(r"\s*?^(?P<indent>[ \t]*)(?P<fence>-{3,}|\+{3,})[ \t]*$", re.MULTILINE)
_SYSTEM_MARKER = re.compile(r"\s*(?:---SYSTEM[ \t]*(?:\n|\Z)\s*)?")
_HISTORY_MARKER = re.compile(r"^---(?:USER|ASSISTANT|RESOURCE)[ \t]*$", re.MULTILINE)
# The start of a later line that reads like a field: `word:`, or two words alone.
_LABEL = re.compile(r"\n[ \t]*([\w-]+)(?: *[:=]| \S+$)", re.MULTILINE)
_NOT_PROSE = re.compile(r"""\{|"[^"]*\Z|'[^']*\Z""")
_TYPES = {folded(name): name for name in CARD_TYPES}


def is_markdown(file: File) -> bool:
    return file.path.suffix.lower() in MARKDOWN_SUFFIXES


def has_front_matter(file: File) -> bool:
    return bool(_opening(file))


def _opening(file: File) -> re.Match[str] | None:
    # A card that runs as a script has a `#!` line first.
    rest = file.text.partition("\n")[2] if file.text.startswith("#!") else file.text
    blank = len(file.text) - len(rest.lstrip())
    return _OPENING.match(file.text, file.text.rfind("\n", 0, blank) + 1)


@dataclass(frozen=True)
class FrontMatter:
    """A Markdown file read once, to be taken either as a card or as loosely as other tools take it."""

    file: File
    fields: Map
    body_start: int
    yaml: LooseYaml

    def loosely(self, problems: list[Diagnostic]) -> tuple[Map, Scalar | None]:
        problems += (replace(each, severity="warning") for each in self.yaml.problems)
        return self.fields, _text_from(self.file, self.body_start)

    def strictly(self, problems: list[Diagnostic]) -> tuple[Map, Scalar | None]:
        if self.yaml.refusal and not self._only_prose_was_mended():
            raise self.yaml.refusal
        problems += self.yaml.problems
        for marker in _HISTORY_MARKER.finditer(self.file.text, self.body_start):
            help = "move the conversation to a file, and name that file in `messages`"
            message = "a card's body cannot hold a conversation"
            problems.append(Diagnostic("history-in-body", message, self.file.span(*marker.span()), help))
        lead = _SYSTEM_MARKER.match(self.file.text, self.body_start)
        return self.fields, _text_from(self.file, lead.end() if lead else self.body_start)

    def _only_prose_was_mended(self) -> bool:
        """Whether all that YAML refused is a description, which has not swallowed a mistyped field."""
        description = written(self.fields, "description")
        if self.yaml.skipped or [id(each) for each in self.yaml.mended] != [id(description)]:
            return False
        labels = (folded(label) for label in _LABEL.findall(description))
        return not _NOT_PROSE.match(description) and not any(map(is_card_field, labels))


def is_card_field(key: str) -> bool:
    return any(folded(key) in model.field_names for model in CARD_TYPES.values())


def read_fields(file: File, problems: list[Diagnostic]) -> tuple[Map, Scalar | None]:
    """The fields as written, and the body of a Markdown card."""
    if is_markdown(file):
        return front_matter(file).strictly(problems)
    _refuse_if_empty(file)
    return parse_yaml(file, problems), None


def loose_front_matter(file: File, problems: list[Diagnostic]) -> tuple[Map, Scalar | None]:
    """The fields and body of any Markdown file. A value that is not valid YAML is the text as typed."""
    return front_matter(file).loosely(problems)


def front_matter(file: File) -> FrontMatter:
    _refuse_if_empty(file)
    if not (opening := _opening(file)):
        help = "a card starts with its fields between two `---` lines"
        raise CardError(Diagnostic("no-front-matter", "the file has no front matter", file.line_span(1), help))
    is_yaml = opening["fence"].startswith("-")
    fence = YAMLHandler.FM_BOUNDARY if is_yaml else _TOML_FENCE
    if opening["indent"]:
        fence = re.compile(rf"^(?:{opening['indent']})?[{opening['fence'][0]}]{{3,}}[ \t]*$", re.MULTILINE)
    assert fence
    if not (closing := fence.search(file.text, opening.end())):
        at = file.span(*opening.span("fence"))
        help = f"end the fields with a `{opening['fence'][:3]}` line that is not indented"
        raise CardError(Diagnostic("unclosed-front-matter", "the front matter is never closed", at, help))
    yaml, extent = LooseYaml(file), (opening.end(), closing.start())
    return FrontMatter(file, yaml.read(*extent) if is_yaml else _parse_toml(file, *extent), closing.end(), yaml)


def _refuse_if_empty(file: File) -> None:
    if not file.text.strip():
        raise CardError(Diagnostic("empty-card", "the file is empty", file.span(0, 0), "write the card, or delete it"))


def _text_from(file: File, start: int) -> Scalar | None:
    text = file.text[start:].lstrip()
    start, text = len(file.text) - len(text), text.rstrip()
    return Scalar.at(text, (file, start, start + len(text))) if text else None


def _parse_toml(file: File, start: int, end: int) -> Map:
    import tomllib

    def placed(value: Any, place: Place) -> Any:
        # tomllib keeps no positions, so each value is placed at the first mention of its key.
        if isinstance(value, dict):
            found = {key: max(file.text.find(key, place[1], end), start) for key in value}
            places = {key: (file, at, at + len(key)) for key, at in found.items()}
            return Map.at(((Scalar.at(key, at), placed(value[key], at)) for key, at in places.items()), place)
        return Scalar.at(value, place) if isinstance(value, str) else value

    try:
        fields: Map = placed(tomllib.loads(file.text[start:end]), (file, start, start))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        problem, *line = re.split(r" \(at (?:line (\d+))?", str(error))
        at = file.line_span(file.span(start, start).line + int(line[0] if line and line[0] else 1) - 1)
        help = "front matter between `+++` lines is TOML; use `---` for YAML"
        raise CardError(Diagnostic("toml-syntax", f"invalid TOML: {problem}", at, help)) from None
    return fields


def written(fields: Map, name: str) -> Any:
    return next((value for key, value in fields.items() if folded(key) == name), None)


def to_card(fields: Map, body: Scalar | None, name: str, problems: list[Diagnostic]) -> Card | None:
    """`fields` gains what the file implies, so that positions can be looked up in it."""
    given = written(fields, "type") or "agent"
    if not (kind := _TYPES.get(folded(str(given).strip()))):
        help = did_you_mean(str(given), CARD_TYPES, f"use one of {listed(CARD_TYPES)}")
        problems.append(Diagnostic("unknown-type", f"no card type is named `{given}`", locate(fields, "type"), help))
        return None
    _imply(fields, "type", Scalar.at(kind, given.place) if isinstance(given, Scalar) else kind)
    if written(fields, "name") is None:
        _imply(fields, "name", name)
    if body and written(fields, "instruction") is not None:
        related = (("the body starts here", span),) if (span := span_of(body)) else ()
        message, at = "the card has both an `instruction` and a body", locate(fields, "instruction", key=True)
        problems.append(Diagnostic("conflicting-fields", message, at, "keep one", related=related))
    elif body:
        _imply(fields, "instruction", body)
    card = validate(CARD_TYPES[kind], fields, problems, f"a card of type `{kind}`")
    return card.model_copy(update={"name": name}) if card and "name" not in card.model_fields_set else card


def _imply(fields: Map, name: str, value: object) -> None:
    fields[next((key for key in fields if folded(key) == name), name)] = value
