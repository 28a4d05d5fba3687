"""Writes the JSON Schemas that editors use: `python -m cuecard.cli.schemas schemas`."""

import json
import sys
from pathlib import Path
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, models_json_schema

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


def schema_files() -> dict[str, str]:
    schemas = {"card": card_schema(), "config": Config.model_json_schema(schema_generator=_ForEditors)}
    dialect = {"$schema": GenerateJsonSchema.schema_dialect}
    return {f"{name}.schema.json": json.dumps(dialect | each, indent=2) + "\n" for name, each in schemas.items()}


if __name__ == "__main__":
    for name, text in schema_files().items():
        Path(sys.argv[1], name).write_text(text, encoding="utf-8")
