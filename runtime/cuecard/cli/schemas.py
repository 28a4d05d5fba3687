"""Writes the JSON Schemas that editors use, and the reference page: `python -m cuecard.cli.schemas .`."""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, models_json_schema

from cuecard.cards.fields import Fields
from cuecard.cards.models import Card
from cuecard.cards.workflows import CARD_TYPES
from cuecard.project.config import Config


class _ForEditors(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def card_schema() -> dict[str, Any]:
    models = list(dict.fromkeys(CARD_TYPES.values()))
    _, schema = models_json_schema([(model, "validation") for model in models], schema_generator=_ForEditors)
    branches = []
    for model in models:
        names = [name for name, each in CARD_TYPES.items() if each is model]
        chosen = {"properties": {"type": {"enum": names}}, "required": [] if "agent" in names else ["type"]}
        branches.append({"if": chosen, "then": {"$ref": f"#/$defs/{model.__name__}"}})
        del schema["$defs"][model.__name__]["properties"]["name"]["default"]  # It is the file's name.
    return {
        "title": "cuecard card",
        "description": "A YAML card, or the front matter of a Markdown card.",
        "type": "object",
        "properties": {"type": {"description": "The kind of card.", "enum": list(CARD_TYPES), "default": "agent"}},
        "allOf": branches,
        **schema,
    }


def generated_files() -> dict[str, str]:
    """By their paths in the repository."""
    card, config = card_schema(), Config.model_json_schema(schema_generator=_ForEditors)
    dialect = {"$schema": GenerateJsonSchema.schema_dialect}
    return {
        "schemas/card.schema.json": json.dumps(dialect | card, indent=2) + "\n",
        "schemas/config.schema.json": json.dumps(dialect | config, indent=2) + "\n",
        "docs/reference.md": "\n".join(_reference({**card["$defs"], "Config": config, **config["$defs"]})),
    }


def _reference(definitions: dict[str, Any]) -> Iterator[str]:
    yield "# Reference\n\nGenerated from the models of cards and config. † marks what is read but not acted on."
    models: dict[str, type[Fields]] = {}
    waiting: list[type[Fields]] = [Fields]
    while waiting:
        model = waiting.pop()
        models[model.__name__] = model
        waiting += model.__subclasses__()
    common = [name for name in Card.model_fields if name != "type"]
    first = {"Every card": {"properties": {name: definitions["AgentCard"]["properties"][name] for name in common}}}
    types = {model.__name__: definitions[model.__name__] for model in CARD_TYPES.values()}
    for title, definition in (first | types | definitions).items():
        yield f"\n## {title}\n\n{definition.get('description', 'The fields that all types have.')}\n"
        yield "| Field | Type | Default | Meaning |\n|---|---|---|---|"
        model = models.get(title, Card)
        for name, field in definition["properties"].items():
            if (title in types and name in common) or (title == "RequestParams" and name not in model.model_fields):
                continue
            default = "required" if name in definition.get("required", ()) else ""
            default = f"`{json.dumps(field['default'])}`" if field.get("default") not in (None, [], {}, "") else default
            mark = " †" * (name in model.without_effect)
            yield f"| `{name}`{mark} | {_type(field)} | {default} | {field['description']} |"
    yield ""


def _type(schema: Any) -> str:
    if not isinstance(schema, dict):
        return "any"
    if name := schema.get("$ref", "").rpartition("/")[2]:
        return f"[{name}](#{name.lower()})"
    if "anyOf" in schema:
        return " or ".join(dict.fromkeys(_type(each) for each in schema["anyOf"] if each.get("type") != "null"))
    if choices := schema.get("enum") or ([schema["const"]] if "const" in schema else ()):
        return ", ".join(f"`{each}`" for each in choices)
    if schema.get("type") in ("array", "object"):
        inner = _type(schema.get("items") or schema.get("additionalProperties"))
        return f"{'list' if schema['type'] == 'array' else 'map'} of {inner}".removesuffix(" of any")
    return str(schema.get("type", "any")).replace("string", "text")


if __name__ == "__main__":
    for path, text in generated_files().items():
        Path(sys.argv[1], path).write_text(text, encoding="utf-8")
