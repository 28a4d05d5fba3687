"""Keeps known secrets out of what is stored or shown."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

MASK = "[secret]"
# Shorter values, such as the key `ollama`, are also ordinary words.
_SHORTEST = 8
_SECRET_NAME = re.compile(
    r"(?i)(?:key|token|(?<![a-z])(?:pat|dsn|pass))(?![a-z])|secret|passw|credential|authoriz|cookie"
)


def names_a_secret(name: str) -> bool:
    return bool(_SECRET_NAME.search(name))


class Secrets:
    def __init__(self, values: Iterable[str] = ()) -> None:
        self._values = sorted({value for value in values if len(value) >= _SHORTEST}, key=len, reverse=True)

    def __bool__(self) -> bool:
        return bool(self._values)

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def mask(self, value: Any, masks: Mapping[str, str] | None = None) -> Any:
        """A copy of plain data with the secrets taken out of every string."""
        match value:
            case str():
                for secret in self._values:
                    value = value.replace(secret, masks[secret] if masks else MASK)
                return value
            case dict():
                return {key: self.mask(item, masks) for key, item in value.items()}
            case list() | tuple():
                return type(value)(self.mask(item, masks) for item in value)
        return value

    def split_stream(self, text: str) -> tuple[str, str]:
        """What can be shown now, and the end that must wait because a secret may be starting in it."""
        text = self.mask(text)
        safe = len(text)
        for secret in self._values:
            start = text.find(secret[0], max(len(text) - len(secret), 0))
            while start != -1 and not secret.startswith(text[start:]):
                start = text.find(secret[0], start + 1)
            if start != -1:
                safe = min(safe, start)
        return text[:safe], text[safe:]
