"""A card's file to its fields, and its fields to a Card."""

import re
from typing import Any

from frontmatter.default_handlers import YAMLHandler

from cuecard.cards.files import File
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
_TYPES = {folded(name): name for name in CARD_TYPES}


def is_markdown(file: File) -> bool:
    return file.path.suffix.lower() in MARKDOWN_SUFFIXES


def has_front_matter(file: File) -> bool:
    return bool(_opening(file))


def _opening(file: File) -> re.Match[str] | None:
    blank = len(file.text) - len(file.text.lstrip())
    return _OPENING.match(file.text, file.text.rfind("\n", 0, blank) + 1)


def read_fields(file: File, problems: list[Diagnostic]) -> tuple[Map, Scalar | None]:
    """The fields as written, and the body of a Markdown card."""
    if not file.text.strip():
        raise CardError(Diagnostic("empty-card", "the file is empty", file.span(0, 0), "write the card, or delete it"))
    if not is_markdown(file):
        return parse_yaml(file, problems), None
    if not (opening := _opening(file)):
        help = "a card starts with its fields between two `---` lines"
        raise CardError(Diagnostic("no-front-matter", "the file has no front matter", file.line_span(1), help))
    is_yaml = opening["fence"].startswith("-")
    fence = YAMLHandler.FM_BOUNDARY if is_yaml else _TOML_FENCE
    assert fence
    if not (closing := fence.search(file.text, opening.end())):
        at = file.span(*opening.span("fence"))
        help = f"end the fields with a `{opening['fence'][:3]}` line that is not indented"
        raise CardError(Diagnostic("unclosed-front-matter", "the front matter is never closed", at, help))
    parse = parse_yaml if is_yaml else _parse_toml
    return parse(file, problems, opening.end(), closing.start()), _body(file, closing.end(), problems)


def _body(file: File, start: int, problems: list[Diagnostic]) -> Scalar | None:
    for marker in _HISTORY_MARKER.finditer(file.text, start):
        help = "move the conversation to a file, and name that file in `messages`"
        message = "a card's body cannot hold a conversation"
        problems.append(Diagnostic("history-in-body", message, file.span(*marker.span()), help))
    lead = _SYSTEM_MARKER.match(file.text, start)
    start = lead.end() if lead else start
    text = file.text[start:].rstrip()
    return Scalar.at(text, (file, start, start + len(text))) if text else None


def _parse_toml(file: File, problems: list[Diagnostic], start: int, end: int) -> Map:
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
