"""The type that an answer must have."""

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Self

from pydantic import TypeAdapter, ValidationError

from cuecard.cards.json_schema import violations

_FENCED = re.compile(r"```(?:json)?[ \t]*\n(.*?)\n[ \t]*```", re.DOTALL | re.IGNORECASE)


class Unfit(Exception):
    """Says what is wrong with an answer, in words that a model can act on."""


@dataclass(frozen=True)
class OutputType:
    schema: Mapping[str, Any]
    # From JSON text to the value. Raises Unfit.
    convert: Callable[[str], Any]

    @classmethod
    def of(cls, wanted: Any) -> Self:
        """From a JSON Schema, or any type that pydantic can validate."""
        if isinstance(wanted, Mapping):
            return cls(wanted, lambda text: _checked(wanted, json.loads(text)))
        adapter = TypeAdapter(wanted)

        def convert(text: str) -> Any:
            try:
                return adapter.validate_json(text)
            except ValidationError as error:
                problems = (f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors())
                raise Unfit("; ".join(problems)) from None

        return cls(adapter.json_schema(), convert)

    def read(self, answer: str) -> tuple[str, Any]:
        """The JSON text in an answer, and its value. Raises Unfit."""
        problem = ""
        # Models do put a fence around it. Two fences would leave it open which is meant.
        for text in (answer.strip(), *(fenced if len(fenced := _FENCED.findall(answer)) == 1 else ())):
            try:
                json.loads(text, parse_constant=_not_json)
            except (ValueError, RecursionError) as error:
                problem = f"it is not JSON ({error})"
            else:
                return text.strip(), self.convert(text)
        raise Unfit(problem)


def _checked(schema: Mapping[str, Any], value: Any) -> Any:
    if problems := violations(schema, value):
        raise Unfit("; ".join(problems[:20]))
    return value


def _not_json(constant: str) -> None:
    raise ValueError(f"{constant} is not a JSON number")
