"""A foreign file's fields, and the account of what could not be carried over from them."""

from collections.abc import Sequence
from typing import Any

from pydantic import ValidationError

from cuecard.cards.dialects.grants import Action
from cuecard.cards.dialects.places import Dialect
from cuecard.cards.fields import Fields
from cuecard.cards.nodes import Map, Scalar, folded, span_of
from cuecard.diagnostics import Diagnostic, Severity, listed

_ACTIONS: dict[str, Action] = {
    **dict.fromkeys(("allow", "true", "yes", "on"), "allow"),
    **dict.fromkeys(("deny", "false", "no", "off"), "deny"),
    "ask": "ask",
}


class Source:
    def __init__(self, fields: Map, dialect: Dialect, problems: list[Diagnostic]) -> None:
        self.fields, self.dialect, self.problems = fields, dialect, problems
        self._keys = {folded(key): key for key in fields}
        self._taken: set[str] = set()

    def key(self, *names: str) -> str | None:
        """The first of these fields that the file has, as it is spelt there."""
        for name in names:
            if key := self._keys.get(folded(name)):
                return key
        return None

    def peek(self, *names: str) -> Any:
        return self.fields[key] if (key := self.key(*names)) else None

    def take(self, *names: str) -> Any:
        if key := self.key(*names):
            self._taken.add(key)
        return self.peek(*names)

    def says(self, name: str, *values: str) -> bool:
        """Takes the field if it has one of these values."""
        return str(self.peek(name)).lower() in values and bool(self.take(name))

    @property
    def untaken(self) -> list[str]:
        return [key for key, value in self.fields.items() if key not in self._taken and value]

    def lose(self, what: str, names: Sequence[str], help: str, severity: Severity = "warning") -> None:
        if names:
            message = f"{what} not carried over: {listed((name[:60] for name in dict.fromkeys(names)), 24)}"
            self.say("not-carried-over", message, names[0], help, severity)

    def say(self, code: str, message: str, node: object, help: str, severity: Severity = "warning") -> None:
        self.problems.append(Diagnostic(code, message, span_of(node) or span_of(self.fields), help, severity))

    def place(self, text: str, like: object) -> Scalar:
        return Scalar.at(text, like.place if isinstance(like, Scalar) else self.fields.place)


def is_valid(model: type[Fields], data: Any) -> bool:
    try:
        model.model_validate(data)
    except ValidationError:
        return False
    return True


def action_of(value: object) -> Action | None:
    return _ACTIONS.get(str(value).lower())
