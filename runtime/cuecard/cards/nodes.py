"""Parsed data that remembers where it was written.

Scalars stay text. The field that receives one decides what it means, so `model: 4.10` is not 4.1.
"""

import re
from functools import lru_cache
from typing import Any, Self

from cuecard.cards.files import File
from cuecard.diagnostics import Span

Place = tuple[File, int, int]


class Scalar(str):
    __slots__ = ("place", "plain")
    place: Place
    # Unquoted, so a number or a boolean where no field says otherwise.
    plain: bool

    @classmethod
    def at(cls, text: str, place: Place, plain: bool = False) -> Self:
        scalar = cls(text)
        scalar.place, scalar.plain = place, plain
        return scalar


class Map(dict[str, Any]):
    __slots__ = ("place",)
    place: Place

    @classmethod
    def at(cls, items: Any, place: Place) -> Self:
        mapping = cls(items)
        mapping.place = place
        return mapping


class Seq(list[Any]):
    __slots__ = ("place",)
    place: Place

    @classmethod
    def at(cls, items: Any, place: Place) -> Self:
        sequence = cls(items)
        sequence.place = place
        return sequence


@lru_cache(maxsize=1024)
def folded(key: str) -> str:
    """`maxTokens`, `Max-Tokens` and `max_tokens` are one field."""
    return key.lower().replace("_", "").replace("-", "")


def span_of(node: object) -> Span | None:
    if not isinstance(node, Scalar | Map | Seq):
        return None
    file, start, end = node.place
    return file.span(start, end)


def locate(root: object, *path: str | int, key: bool = False) -> Span | None:
    """Where the value at this path was written, or else the nearest thing above it that was."""
    best = node = root
    for part in path:
        label: object = None
        if isinstance(node, dict) and (label := _key_in(node, part)) is not None:
            node = node[label]
        elif isinstance(node, list) and isinstance(part, int) and part < len(node):
            node = node[part]
        else:
            break
        choices = (node, label) if isinstance(node, Scalar) and not key else (label, node)
        best = next((each for each in choices if isinstance(each, Scalar | Map | Seq)), best)
    return span_of(best)


def _key_in(mapping: dict[Any, Any], part: str | int) -> object:
    keys = list(mapping)
    if isinstance(part, int):  # A list field that was written as a map of names.
        return keys[part] if part < len(keys) else None
    if part in mapping:
        return keys[keys.index(part)]
    return next((each for each in keys if folded(str(each)) == folded(part)), None)


_INTEGER = re.compile(r"[-+]?\d{1,100}", re.ASCII)
_FLOAT = re.compile(r"[-+]?(?:\.\d+|\d+\.\d*|\d+(?=[eE]))(?:[eE][-+]?\d{1,2})?", re.ASCII)


def to_data(node: Any) -> Any:
    """Plain JSON data, with unquoted scalars read as YAML 1.2 reads them."""
    if isinstance(node, dict):
        return {str(key): to_data(value) for key, value in node.items()}
    if isinstance(node, list):
        return [to_data(item) for item in node]
    if not isinstance(node, Scalar):
        return node
    if node.plain:
        if node.lower() in ("true", "false"):
            return node.lower() == "true"
        if _INTEGER.fullmatch(node):
            return int(node)
        if _FLOAT.fullmatch(node):
            return float(node)
    return str(node)
