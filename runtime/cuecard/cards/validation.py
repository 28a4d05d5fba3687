"""Runs a model over parsed nodes, and words what pydantic finds as diagnostics."""

import re
from typing import Any, TypeVar

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from cuecard.cards.fields import Fields
from cuecard.cards.nodes import Map, folded, locate, span_of
from cuecard.cards.yaml_tree import duplicate_key
from cuecard.diagnostics import Diagnostic, did_you_mean, listed, near_miss

F = TypeVar("F", bound=Fields)

_EXPECTED = {
    "string": ("text", "put quotes around the value if it starts with a bracket or holds `: `"),
    "bool": ("`true` or `false`", "write `true` or `false`"),
    "int": ("a whole number", "write digits only, such as `3`"),
    "float": ("a number", "write a number, such as `0.5`"),
    "finite": ("a number", "write a number, such as `0.5`"),
    "tuple": ("a list", "write `[a, b]`, or one `- item` on each line"),
    "dict": ("a map", "write one indented `key: value` on each line"),
    "model": ("a map", "write one indented `key: value` on each line"),
}


def validate(model: type[F], root: Map, problems: list[Diagnostic], noun: str) -> F | None:
    """The model, if need be without its faulty fields, so that the rest can be checked in the same pass."""
    reviewer = _Reviewer(noun, model)
    data, dropped = dict(root), set[str]()
    try:
        while True:
            try:
                return model.model_validate(data, context=reviewer)
            except ValidationError as failure:
                errors = [(_path(error), error) for error in failure.errors(include_url=False)]
            for path, error in errors:
                if not path or folded(str(path[0])) not in dropped:
                    reviewer.found[_diagnose(path, error, root)] = None
            faulty = {folded(str(path[0])) for path, _ in errors if path}
            if faulty <= dropped:
                return None
            dropped |= faulty
            data = {key: value for key, value in data.items() if folded(key) not in dropped}
    finally:
        problems += reviewer.found


def _path(error: ErrorDetails) -> tuple[str | int, ...]:
    return (*error["loc"], *error.get("ctx", {}).get("at", ()))


def _diagnose(path: tuple[str | int, ...], error: ErrorDetails, root: Map) -> Diagnostic:
    kind, context, value = error["type"], error.get("ctx", {}), error["input"]
    at = locate(root, *path)
    name = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in path).lstrip(".")
    if kind == "cuecard":
        return Diagnostic(context["code"], context["message"], at, context["help"])
    if kind == "missing":
        at = locate(root, *(path[:-1] or ("type",)))
        return Diagnostic("missing-field", f"`{name}` is required", at, f"add `{path[-1]}`")
    if kind == "literal_error":
        choices = re.findall(r"'([^']*)'", context["expected"])
        help = did_you_mean(str(value), choices, f"use one of {listed(choices)}")
        return Diagnostic("bad-value", f"`{name}` cannot be {_described(value, name)}", at, help)
    if kind.endswith("too_short"):
        return Diagnostic("bad-value", f"`{name}` is empty", at, "give it a value, or remove it")
    if kind.startswith(("greater_than", "less_than")):
        bound = error["msg"].removeprefix("Input should be ")
        return Diagnostic("bad-value", f"`{name}` must be {bound}", at, f"use a number {bound}")
    if expected := _EXPECTED.get(kind.partition("_")[0]):
        message = f"`{name}` must be {expected[0]}, not {_described(value, name)}"
        return Diagnostic("wrong-type", message, at, expected[1])
    return Diagnostic("bad-value", f"`{name}`: {error['msg']}", at, "correct the value, or remove it")


def _described(value: Any, name: str) -> str:
    if isinstance(value, dict | list):
        return "a map" if isinstance(value, dict) else "a list"
    if value is None:
        return "empty"
    # The excerpt of the line, from which secrets are hidden, is the only safe source for a quotation.
    span = span_of(value)
    return f"`{span.marked}`" if span and span.marked else "this text"


class _Reviewer:
    def __init__(self, noun: str, root_model: type[Fields]) -> None:
        self._noun, self._root_model = noun, root_model
        self.found: dict[Diagnostic, None] = {}

    def unknown(self, key: str, model: type[Fields]) -> None:
        where = f" in {self._noun}" if model is self._root_model else ""
        message, at = f"unknown field `{key}`{where}", span_of(key)
        if meant := near_miss(key, model.model_fields):
            self.found[Diagnostic("unknown-field", message, at, f"did you mean `{meant}`?")] = None
        else:
            help = did_you_mean(key, model.model_fields, "it is ignored; remove it to silence this")
            self.found[Diagnostic("unknown-field", message, at, help, "warning")] = None

    def repeated(self, key: str, first: str) -> None:
        self.found[duplicate_key(key, first)] = None

    def ignored(self, key: str) -> None:
        message = f"cuecard does not act on `{key}` yet"
        self.found[Diagnostic("no-effect", message, span_of(key), "it is ignored", "warning")] = None
