"""Copies of tool schemas that providers accept. The tool itself still checks the original."""

from collections.abc import Mapping
from typing import Any

_UNIONS = ("oneOf", "anyOf", "allOf")
_MAPS_OF_SCHEMAS = ("properties", "$defs", "definitions", "patternProperties")
_HOLD_SCHEMAS = (*_UNIONS, "items", "prefixItems", "additionalProperties", "not")
_MOST_INLINED = 500


def adapted(schema: Mapping[str, Any], *, gemini: bool) -> dict[str, Any]:
    root = _one_object(schema, schema, ())
    root |= {key: schema[key] for key in ("$defs", "definitions") if key in schema}
    return _Rewriter(root, gemini).copy(root, ())  # type: ignore[no-any-return]


def _one_object(node: Mapping[str, Any], root: Mapping[str, Any], trail: tuple[str, ...]) -> dict[str, Any]:
    """Providers want an object with `properties` at the root, and no union there."""
    if isinstance(reference := node.get("$ref"), str) and reference not in trail:
        return _one_object({**_target(reference, root), **_without(node, "$ref")}, root, (*trail, reference))
    merged = _without(node, *_UNIONS, "$ref", "enum", "not") | {"type": "object"}
    properties = dict(own) if isinstance(own := node.get("properties"), dict) else {}
    required = list(names) if isinstance(names := node.get("required"), list) else []
    for union in _UNIONS:
        branches = [_one_object(each, root, trail) for each in _list(node.get(union)) if isinstance(each, dict)]
        for branch in branches:
            for name, choice in branch["properties"].items():
                if properties.setdefault(name, choice) != choice:
                    properties[name] = {"anyOf": [properties[name], choice]}
            everywhere = (
                name for name in branch.get("required", ()) if all(name in b.get("required", ()) for b in branches)
            )
            required += branch.get("required", ()) if union == "allOf" else everywhere
    merged = _without(merged, "required") | {"properties": properties}
    return merged | ({"required": list(dict.fromkeys(map(str, required)))} if required else {})


class _Rewriter:
    def __init__(self, root: Mapping[str, Any], gemini: bool) -> None:
        self._root, self._gemini, self._inlined = root, gemini, 0

    def copy(self, node: Any, trail: tuple[str, ...]) -> Any:
        if isinstance(node, list):
            return [self.copy(each, trail) for each in node]
        if not isinstance(node, dict):
            return node
        if self._gemini and isinstance(reference := node.get("$ref"), str):
            self._inlined += 1
            ends_here = reference in trail or self._inlined > _MOST_INLINED
            target = {"type": "object"} if ends_here else _target(reference, self._root)
            return self.copy({**target, **_without(node, "$ref")}, (*trail, reference))
        result = _without(node, "$schema", *(("$defs", "definitions", "$id") if self._gemini else ()))
        for key, value in result.items():
            if key in _MAPS_OF_SCHEMAS and isinstance(value, dict):
                result[key] = {
                    name: self.copy({} if each is True else each, trail)
                    for name, each in value.items()
                    if each is not False
                }
            elif key in _HOLD_SCHEMAS:
                result[key] = self.copy(value, trail)
        if "array" in _list(result.get("type")) and not result.get("items"):
            result["items"] = {"type": "string"} if self._gemini else {}
        return _for_gemini(result) if self._gemini else result


def _for_gemini(node: dict[str, Any]) -> dict[str, Any]:
    """Gemini reads a subset of OpenAPI 3.0, and litellm drops what lies outside it, meaning and all."""
    if "const" in node:
        node["enum"] = [node.pop("const")]
    if "enum" in node and all(isinstance(each, str) for each in _list(node["enum"])):
        node.setdefault("type", "string")
    if "oneOf" in node:
        node["anyOf"] = node.pop("oneOf")
    for part in _list(node.pop("allOf", None)):
        if isinstance(part, dict):
            properties = part.get("properties", {}) | node.get("properties", {})
            node = part | node | ({"properties": properties} if properties else {})
    if isinstance(node.get("items"), list):
        node["items"] = {"anyOf": node["items"]}
    return node


def _target(reference: str, root: Mapping[str, Any]) -> dict[str, Any]:
    node: Any = root
    for part in reference.split("/")[1:]:
        node = node.get(part.replace("~1", "/").replace("~0", "~")) if isinstance(node, Mapping) else None
    return dict(node) if isinstance(node, Mapping) else {}


def _without(node: Mapping[str, Any], *keys: str) -> dict[str, Any]:
    return {key: value for key, value in node.items() if key not in keys}


def _list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]
