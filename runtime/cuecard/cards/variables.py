"""`${VAR}` in the values of cards and config. `$${` is a plain `${`."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from cuecard.cards.nodes import Map, Scalar, Seq
from cuecard.diagnostics import Diagnostic
from cuecard.errors import CardError
from cuecard.secrets import names_a_secret

_ESCAPE = "$${"
_VARIABLE = re.compile(r"\$\$\{|\$\{(?:env://)?([A-Za-z_]\w*)(?:(:-?)([^{}]*))?\}")
_SECRET_MAPS = frozenset(("headers", "default_headers"))


@dataclass
class Variables:
    """What expanding one file brought to light."""

    # By the text that was left in place, such as `${TOKEN}`.
    unset: dict[str, Diagnostic] = field(default_factory=dict)
    secrets: set[str] = field(default_factory=set, repr=False)

    def expand(self, node: Any, environ: Mapping[str, str], *, secret: bool = False) -> Any:
        if isinstance(node, Map):
            items = (
                (key, self.expand(value, environ, secret=secret or _holds_secrets(key))) for key, value in node.items()
            )
            return Map.at(items, node.place)
        if isinstance(node, Seq):
            return Seq.at((self.expand(item, environ, secret=secret) for item in node), node.place)
        if not isinstance(node, Scalar):
            return node
        if "${" in node:
            written = node
            text = _VARIABLE.sub(lambda match: self._value(match, written, environ, secret), written)
            return Scalar.at(text, node.place)
        if secret and not _is_media_type(node):
            self.secrets.add(node.removeprefix("Bearer "))
        return node

    def require(self, *values: object) -> None:
        """Raise for each unset variable in these values, which are needed now."""
        if needed := self.unset_in(*values):
            raise CardError(*(replace(warning, severity="error") for warning in needed))

    def unset_in(self, *values: object) -> list[Diagnostic]:
        text = repr(values) if self.unset else ""
        return [warning for written, warning in self.unset.items() if written in text]

    def _value(self, match: re.Match[str], node: Scalar, environ: Mapping[str, str], secret: bool) -> str:
        if match[0] == _ESCAPE:
            return "${"
        name, separator, fallback = match.groups()
        value = environ.get(name)
        if value or (value is not None and separator != ":-"):
            if secret or names_a_secret(name):
                self.secrets.add(value)
            return value
        if separator:
            return fallback
        if match[0] not in self.unset:
            file, start, end = node.place
            found = max(file.text.find(match[0], start, end), start)
            self.unset[match[0]] = Diagnostic(
                "unset-variable",
                f"the environment variable `{name}` is not set",
                file.span(found, found + len(match[0])),
                f"set it, or give a fallback: `${{{name}:-value}}`",
                "warning",
            )
        return match[0]


def escaped(text: str) -> str:
    """The value to write for this text to be read back with nothing expanded."""
    return text.replace("${", _ESCAPE)


def _holds_secrets(key: str) -> bool:
    # Free-form maps such as a JSON Schema have keys like `token` that hold none, so names are exact here.
    exact = key.lower() in ("api_key", "access_token", *_SECRET_MAPS)
    return exact or (key.isupper() and names_a_secret(key))


def _is_media_type(text: str) -> bool:
    return text.startswith(("application/", "text/"))
