"""A Python function as a Tool."""

import inspect
import typing
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError, create_model
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import to_json

from cuecard.concurrency import in_thread
from cuecard.errors import ToolError
from cuecard.messages import Attachment
from cuecard.tools.tool import Arguments, Caller, Effect, Output, Tool


class _WithoutTitles(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def function_tool(
    function: Callable[..., Any], name: str, description: str | None = None, *, effect: Effect = "unknown"
) -> Tool:
    parameters = inspect.signature(function, eval_str=True).parameters.values()
    named = [each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
    callers = [each.name for each in named if each.annotation is Caller]
    named = [each for each in named if each.name not in callers]
    model = _arguments_model(name, named, takes_any=any(each.kind is each.VAR_KEYWORD for each in parameters))
    schema = model.model_json_schema(schema_generator=_WithoutTitles)
    del schema["title"]
    positional = [each.name for each in named if each.kind is each.POSITIONAL_ONLY]

    async def call(arguments: Arguments, caller: Caller) -> Output:
        try:
            checked = model.model_validate(arguments)
        except ValidationError as error:
            problems = (f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors())
            raise ToolError(f"invalid arguments for `{name}`: {'; '.join(problems)}") from None
        values = {each.name: value for each, value in zip(named, vars(checked).values(), strict=True)}
        values |= dict.fromkeys(callers, caller)
        bound = partial(function, *map(values.pop, positional), **values, **(checked.model_extra or {}))
        result = bound() if inspect.iscoroutinefunction(function) else await in_thread(bound)
        return _output(await result if inspect.isawaitable(result) else result)

    return Tool(name, description or inspect.getdoc(function) or "", schema, call, effect=effect)


def _arguments_model(name: str, parameters: list[inspect.Parameter], *, takes_any: bool) -> type[BaseModel]:
    fields: dict[str, Any] = {}
    for index, parameter in enumerate(parameters):
        kind: Any = Any if parameter.annotation is parameter.empty else parameter.annotation
        notes = typing.get_args(kind)[1:] if typing.get_origin(kind) is Annotated else ()
        for note in notes:
            kind = Annotated[kind, Field(description=note)] if isinstance(note, str) else kind
        default = ... if parameter.default is parameter.empty else parameter.default
        # Under an alias, because names such as `schema` or `_id` cannot be fields.
        fields[f"argument_{index}"] = Annotated[kind, Field(alias=parameter.name)], default
    return create_model(name, __config__=ConfigDict(extra="allow" if takes_any else "forbid"), **fields)


def _output(result: object) -> Output:
    if isinstance(result, Attachment):
        return Output("", (result,))
    if result is None or isinstance(result, str):
        return Output(result or "")
    return Output(to_json(result, fallback=str, bytes_mode="base64").decode())
