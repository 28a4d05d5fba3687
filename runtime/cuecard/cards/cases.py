"""A card's test cases: what it is sent, what its tools are to say, and what must come of it."""

import json
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, model_validator

from cuecard.cards.fields import CardName, Data, Fields, Many, Text, about, invalid, required
from cuecard.cards.json_schema import JsonSchema
from cuecard.cards.nodes import folded, to_data
from cuecard.cards.tooling import Regex
from cuecard.diagnostics import did_you_mean, listed

CASE_SUFFIXES = (".test.yaml", ".test.yml")


def _as_text(value: Any) -> Any:
    return json.dumps(to_data(value), ensure_ascii=False) if isinstance(value, dict | list) else value


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str | dict) else value


# Text as typed. A map or a list stands for its JSON.
Said = Annotated[str, BeforeValidator(_as_text, json_schema_input_type=Any)]
OneOrMore = BeforeValidator(_as_list, json_schema_input_type=Any)


class _Strict(Fields):
    """An unknown field is an error here: an expectation that is passed over would be a test that cannot fail."""

    @classmethod
    def from_shorthand(cls, data: Any) -> Any:
        if isinstance(data, str):
            return {next(iter(cls.model_fields)): data}
        for key in data if isinstance(data, dict) else ():
            if folded(key) not in cls.field_names:
                help = did_you_mean(key, cls.model_fields, f"use one of {listed(cls.model_fields)}")
                raise invalid(f"unknown field `{key}` in a test", help, key, code="unknown-field")
        return data


class StandIn(_Strict):
    """What a tool says in place of running."""

    result: Said = about("The tool's result.", "")
    error: Text | None = about("The tool fails with this message.")
    arguments: Data = about("Only for calls that have these arguments.", {})


class Call(_Strict):
    tool: Text = required("The name of a tool or a child agent.")
    arguments: Data = about("Arguments that the call has. It may have more.", {})


class Judge(_Strict):
    card: CardName = required("The card that passes or fails the answer.")
    criteria: Text | None = about("What it is to look for, besides what its instruction says.")


class Exchange(_Strict):
    user: Said = required("An earlier message.")
    assistant: Said = required("The answer to it.")


class Expect(_Strict):
    """All of these must hold."""

    contains: Many[Text] = about("Text in the answer, in any letter case.", ())
    not_contains: Many[Text] = about("Text that is not in the answer, in any letter case.", ())
    equals: Said | None = about("The whole answer, as text or as JSON.")
    regex: Many[Regex] = about("Patterns that match somewhere in the answer.", ())
    json_schema: JsonSchema | None = about("The answer is JSON of this shape.")
    calls: Annotated[tuple[Call, ...], OneOrMore] = about("Tool calls that are made, by any agent.", ())
    never_calls: Annotated[tuple[Call, ...], OneOrMore] = about("Tool calls that are not made.", ())
    judge: Annotated[tuple[Judge, ...], OneOrMore] = about("Cards that must pass the answer.", ())
    fails: Text | None = about("The turn fails, with this text in its error.")
    max_cost: float | None = about("US dollars, children included.", ge=0)
    max_tokens: int | None = about("Input and output tokens, children included.", gt=0)
    max_steps: int | None = about("Model calls and tool calls, children included.", gt=0)

    @model_validator(mode="after")
    def _a_failure_has_no_answer(self) -> Self:
        about_answer = ("contains", "not_contains", "equals", "regex", "json_schema", "judge")
        if self.fails and (given := [name for name in about_answer if getattr(self, name)]):
            message = f"a turn that `fails` has no answer for `{given[0]}`"
            raise invalid(message, "remove one of the two", given[0], code="conflicting-fields")
        return self


class Case(_Strict):
    """One test, or with `data` one for each row."""

    input: Said | None = about("The message.")
    name: Text | None = about("By default the start of the input.")
    attach: Many[Text] = about("Files to send too, relative to this file.", ())
    history: tuple[Exchange, ...] = about("The conversation before the input.", ())
    tools: dict[str, Annotated[tuple[StandIn, ...], OneOrMore]] = about("Stand-in results, by tool.", {})
    expect: Expect | None = about("What must come of it. Without this, only that the turn ends well.")
    data: Text | None = about("A CSV or JSON Lines file, relative to this one, whose rows fill in `{{column}}`.")

    @model_validator(mode="after")
    def _has_input(self) -> Self:
        if not (self.data or (self.input or "").strip()):
            raise invalid("a test needs an `input`", "add `input`, or `data` for a file of them", code="missing-field")
        return self


class CaseFile(_Strict):
    """`NAME.test.yaml`, beside the card `NAME`."""

    tests: tuple[Case, ...] = about("The cases.", ())
