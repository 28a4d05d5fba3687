"""What a card of any type promises: its guardrails and its budget."""

from collections.abc import Iterator
from typing import Annotated, Literal, Self

from pydantic import model_validator

from cuecard.cards.fields import AnyCase, CardName, Fields, Many, Text, about, invalid
from cuecard.cards.json_schema import JsonSchema
from cuecard.cards.tooling import CodeSpec, Regex
from cuecard.diagnostics import listed

Stage = Literal["input", "output", "tool_call", "tool_result"]
_CHECKS = ("regex", "json_schema", "max_length", "pii", "function", "judge")


class Guardrail(Fields):
    """One check, and what happens when it fails."""

    regex: Regex | None = about("Fails on text that holds a match.")
    json_schema: JsonSchema | None = about("Fails on text that is not JSON of this shape.")
    max_length: int | None = about("Fails on text of more characters.", gt=0)
    pii: Many[Annotated[Literal["email", "phone", "card"], AnyCase]] = about("Fails on this personal data.", ())
    function: CodeSpec | None = about("`file.py:function`. It gets the text, and fails it with False or a reason.")
    judge: CardName | None = about("A card that gets the text and passes or fails it.")
    action: Annotated[Literal["block", "redact", "retry"], AnyCase] = about(
        "`block` fails the run, `redact` takes the offending text out, `retry` has the model try again.", "block"
    )
    tools: Many[Text] = about("For tool calls and results: the tools to check, where `*` matches anything.", ("*",))
    message: Text | None = about("The reason to give, in place of the check's own.")

    @model_validator(mode="after")
    def _one_check(self) -> Self:
        if len(given := [name for name in _CHECKS if getattr(self, name)]) != 1:
            message = f"a guardrail is one check, but this has {listed(given) or 'none'}"
            raise invalid(message, f"give each guardrail one of {listed(_CHECKS)}", *given[1:2])
        return self

    @property
    def kind(self) -> str:
        return next(name for name in _CHECKS if getattr(self, name))


class Guardrails(Fields):
    """Checks by what they look at. Each list is run in order."""

    input: tuple[Guardrail, ...] = about("The messages that the card is given.", ())
    output: tuple[Guardrail, ...] = about("Its answer, which no one sees before it has passed.", ())
    tool_call: tuple[Guardrail, ...] = about("The arguments of its tool calls, as JSON.", ())
    tool_result: tuple[Guardrail, ...] = about("What its tools return.", ())
    max_retries: int = about("How often an answer may be tried again.", 2, ge=0)

    @model_validator(mode="after")
    def _only_a_model_can_retry(self) -> Self:
        for stage, index, guardrail in self.all():
            if guardrail.action == "retry" and stage in ("input", "tool_result"):
                raise invalid(
                    f"`{stage}` is not the model's, so it cannot be retried",
                    "use `block` or `redact`",
                    stage,
                    index,
                    "action",
                )
        return self

    def all(self) -> Iterator[tuple[Stage, int, Guardrail]]:
        stages: tuple[Stage, ...] = ("input", "output", "tool_call", "tool_result")
        return ((stage, index, each) for stage in stages for index, each in enumerate(getattr(self, stage)))


class Budget(Fields):
    """The most that one run of the card may use, with all that it calls."""

    tokens: int | None = about("Input and output tokens.", gt=0)
    cost: float | None = about("US dollars, for models whose price is known.", gt=0)
    tool_calls: int | None = about("Calls of tools and of child agents.", ge=0)
    seconds: float | None = about("Time from start to answer.", gt=0)
