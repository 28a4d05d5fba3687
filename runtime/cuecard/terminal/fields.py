"""The single things that a question asks for, and what a typed line means for each."""

import json
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from cuecard.cards.json_schema import violations


@dataclass(frozen=True)
class Field:
    label: str = ""
    # Raises ValueError, saying what to type instead.
    parse: Callable[[str], Any] = str
    options: tuple[str, ...] = ()
    hint: str = ""


def choice(options: Sequence[str]) -> Field:
    return Field("", lambda typed: options[option_meant(typed, options)], tuple(options))


def option_meant(typed: str, options: Sequence[str]) -> int:
    """The index of the option with this name, number or unique beginning."""
    if typed in options:
        return options.index(typed)
    word, names = typed.strip().casefold(), [option.casefold() for option in options]
    numbers = [str(number) for number in range(1, len(options) + 1)]
    for spellings in (names, numbers):
        if word in spellings:
            return spellings.index(word)
    begun = [index for index, name in enumerate(names) if word and name.startswith(word)]
    if len(begun) != 1:
        raise ValueError(f"type one of the options, or its number from 1 to {len(options)}")
    return begun[0]


def form_fields(form: Mapping[str, Any]) -> Iterator[tuple[str, Field]]:
    """By property. A field that is left out parses to None."""
    for name, schema in form.get("properties", {}).items():
        yield name, _field(name, schema, name in form.get("required", ()))


def _field(name: str, schema: Mapping[str, Any], required: bool) -> Field:
    many = schema.get("type") == "array"
    item = schema.get("items", {}) if many else schema
    titles, values = _options(item)
    default = schema.get("default")

    def one(typed: str) -> Any:
        if values:
            return values[option_meant(typed, titles)]
        return _number(typed, item["type"]) if item.get("type") in ("number", "integer") else typed

    def parse(typed: str) -> Any:
        if not typed and (default is not None or not required):
            return default
        if not typed and not many:
            raise ValueError("this one is required")
        pieces = [typed] if typed in titles else filter(None, map(str.strip, typed.split(",")))
        value = list(dict.fromkeys(map(one, pieces))) if many else one(typed)
        if problems := violations(schema, value):
            raise ValueError("; ".join(problems))
        return value

    def named(value: Any) -> str:
        if isinstance(value, list):
            return ", ".join(map(named, value)) or "none"
        return titles[values.index(value)] if value in values else str(value)

    hints = (
        schema.get("description"),
        schema.get("format"),
        "any number of them, with commas" if many else "",
        f"Enter for {named(default)}" if default is not None else "" if required else "optional",
    )
    return Field(schema.get("title") or name, parse, tuple(titles), " · ".join(filter(None, hints)))


def _options(schema: Mapping[str, Any]) -> tuple[list[str], list[Any]]:
    if schema.get("type") == "boolean":
        return ["yes", "no"], [True, False]
    if titled := [each for each in schema.get("oneOf") or schema.get("anyOf") or () if "const" in each]:
        return [str(each.get("title", each["const"])) for each in titled], [each["const"] for each in titled]
    values, names = list(schema.get("enum", ())), schema.get("enumNames", ())
    return [str(each) for each in (names if len(names) == len(values) else values)], values


def _number(typed: str, kind: str) -> float:
    try:
        number: float = json.loads(typed)
        if type(number) in (int, float) and math.isfinite(number):
            return number
    except (ValueError, OverflowError, RecursionError):
        pass
    raise ValueError("type a whole number, such as 12" if kind == "integer" else "type a number, such as 1.5")
