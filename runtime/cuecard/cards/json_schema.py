"""JSON Schemas that users write in cards."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any

from pydantic import AfterValidator

from cuecard.cards.fields import Data, invalid
from cuecard.diagnostics import did_you_mean

_TYPES = ("string", "number", "integer", "boolean", "array", "object", "null")


def violations(schema: Mapping[str, Any], value: Any) -> list[str]:
    """How the value fails the schema, in words that a model can act on."""
    from jsonschema import Draft202012Validator, validators
    from referencing import Registry

    # An empty registry: by default a `$ref` to a URL would be fetched.
    validator = validators.validator_for(schema, Draft202012Validator)(schema, registry=Registry())
    return [
        f"{error.json_path.removeprefix('$.')}: {error.message[:300]}" if error.path else error.message[:300]
        for error in validator.iter_errors(value)
    ]


def _valid(schema: dict[str, Any]) -> dict[str, Any]:
    if _plainly_valid(schema):
        return schema
    from jsonschema import Draft202012Validator, SchemaError, validators

    if not isinstance(schema.get("$schema", ""), str):
        raise invalid("`$schema` must be a URL", "remove it", "$schema", code="bad-schema")
    try:
        validators.validator_for(schema, Draft202012Validator).check_schema(schema)
    except SchemaError as error:
        path = error.absolute_path
        help = "see https://json-schema.org/understanding-json-schema"
        if path and path[-1] == "type":
            help = did_you_mean(str(error.instance), _TYPES, f"use one of {', '.join(_TYPES)}")
        raise invalid(f"invalid JSON Schema: {error.message[:200]}", help, *path, code="bad-schema") from None
    for reference, at in _references(schema):
        if not _resolves(reference, schema):
            message = f"`{reference}` is not a part of this schema"
            raise invalid(message, "define it under `$defs`; nothing is fetched", *at, code="bad-schema")
    return schema


def _plainly_valid(schema: Any) -> bool:
    """True of most schemas in cards, which are spared jsonschema's 0.1 s import and 2 ms a check."""
    if not isinstance(schema, dict):
        return False
    for keyword, value in schema.items():
        match keyword, value:
            case "type", str() if value in _TYPES:
                pass
            case ("description" | "title", str()) | ("additionalProperties", bool()) | ("default", _):
                pass
            case ("enum", list()) | ("minimum" | "maximum", int() | float()) if not isinstance(value, bool):
                pass
            case "required", list() if len({each for each in value if isinstance(each, str)}) == len(value):
                pass
            case "items", _ if _plainly_valid(value):
                pass
            case "properties", dict() if all(map(_plainly_valid, value.values())):
                pass
            case _:
                return False
    return True


def _references(node: Any, *at: str | int) -> Iterator[tuple[str, tuple[str | int, ...]]]:
    items = node.items() if isinstance(node, dict) else enumerate(node) if isinstance(node, list) else ()
    for key, value in items:
        if key == "$ref" and isinstance(value, str):
            yield value, (*at, key)
        else:
            yield from _references(value, *at, key)


def _resolves(reference: str, schema: dict[str, Any]) -> bool:
    from referencing import Registry, exceptions, jsonschema

    try:
        Registry().resolver_with_root(jsonschema.DRAFT202012.create_resource(schema)).lookup(reference)
    except exceptions.Unresolvable:
        return False
    return True


def _arguments(schema: dict[str, Any]) -> dict[str, Any]:
    if schema.get("type") != "object":
        message = "a tool's arguments are an object, so its schema needs `type: object`"
        raise invalid(message, "put the values under `properties`", "type", code="bad-schema")
    properties = schema.get("properties", {})
    for index, name in enumerate(schema.get("required", ())):
        if name not in properties:
            help = did_you_mean(name, properties, "add it to `properties`")
            raise invalid(f"`{name}` is required but not a property", help, "required", index, code="bad-schema")
    return schema


JsonSchema = Annotated[Data, AfterValidator(_valid)]
ArgumentSchema = Annotated[JsonSchema, AfterValidator(_arguments)]
