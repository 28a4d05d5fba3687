"""The base of every model that is read from a file, and the field types that they share."""

import unicodedata
from typing import Annotated, Any, ClassVar, Protocol, TypeVar

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    GetCoreSchemaHandler,
    GetJsonSchemaHandler,
    StringConstraints,
    ValidationInfo,
    model_validator,
)
from pydantic_core import CoreSchema, PydanticCustomError, core_schema

from cuecard.cards.nodes import folded, to_data

T = TypeVar("T")


class Reviewer(Protocol):
    """Is told of the keys that validation passes over."""

    def unknown(self, key: str, model: type["Fields"]) -> None: ...
    def repeated(self, key: str, first: str) -> None: ...
    def ignored(self, key: str) -> None: ...


class Fields(BaseModel):
    # Built on first use: most runs meet one card type of nine.
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, allow_inf_nan=False)

    # Fields of the format that are checked but not acted on. Setting one is a warning.
    without_effect: ClassVar[frozenset[str]] = frozenset()
    # Fields where null means "off" rather than "as if not written".
    nullable: ClassVar[frozenset[str]] = frozenset()
    # By their folded spelling.
    field_names: ClassVar[dict[str, str]]

    @classmethod
    def __pydantic_init_subclass__(cls, **kwargs: Any) -> None:
        cls.field_names = {folded(name): name for name in cls.model_fields}

    @model_validator(mode="before")
    @classmethod
    def _under_known_names(cls, data: Any, info: ValidationInfo) -> Any:
        data = cls.from_shorthand(data)
        if not isinstance(data, dict):
            return data
        reviewer: Reviewer | None = info.context
        written: dict[str, str] = {}
        for key, value in data.items():
            name = cls.field_names.get(folded(key))
            if reviewer and name is None:
                reviewer.unknown(key, cls)
            elif reviewer and name in written:
                reviewer.repeated(key, written[name])
            elif value is not None or name in cls.nullable:
                written[name or key] = key
                if reviewer and name in cls.without_effect and to_data(value):
                    reviewer.ignored(key)
        return {name: data[key] for name, key in written.items()}

    @classmethod
    def from_shorthand(cls, data: Any) -> Any:
        return data


def invalid(message: str, help: str, *at: str | int, code: str = "bad-value") -> PydanticCustomError:
    """An error for a validator to raise. `at` leads from what is being validated to the culprit."""
    return PydanticCustomError("cuecard", "{message}", {"message": message, "help": help, "at": at, "code": code})


def about(description: str, default: Any = None, **limits: Any) -> Any:
    return Field(default, description=description, **limits)


def required(description: str, **limits: Any) -> Any:
    return Field(description=description, **limits)


class _OneOrMore:
    """Lets a list of one be written without its brackets."""

    def __get_pydantic_core_schema__(self, source: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
        return core_schema.no_info_before_validator_function(
            lambda value: [value] if isinstance(value, str) or callable(value) else value, handler(source)
        )

    def __get_pydantic_json_schema__(self, schema: CoreSchema, handler: GetJsonSchemaHandler) -> Any:
        return {"anyOf": [{"type": "string"}, handler(schema)]}


def _lowered(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def card_name(text: str) -> str:
    # macOS spells the accents of a file's name differently from a keyboard.
    return unicodedata.normalize("NFC", text.strip()).replace(" ", "_")


def _card_name(value: Any) -> Any:
    return card_name(value) if isinstance(value, str) else value


AnyCase = BeforeValidator(_lowered)
Many = Annotated[tuple[T, ...], _OneOrMore()]
Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
CardName = Annotated[Text, BeforeValidator(_card_name)]
Data = Annotated[dict[str, Any], BeforeValidator(to_data)]
