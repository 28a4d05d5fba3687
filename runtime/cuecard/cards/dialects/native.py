"""Writes translated fields as the text of a card."""

import re
import sys
from typing import Any

import yaml

from cuecard.cards.nodes import Scalar
from cuecard.cards.variables import escaped

_LIKE_A_PLACEHOLDER = re.compile(r"\\(?:\{\{|\}\})|\{\{(?=\w)")
_MARKER = re.compile(r"^---[A-Z]", re.MULTILINE)


class _Dumper(yaml.SafeDumper):
    def represent_str(self, data: str) -> yaml.ScalarNode:
        # YAML 1.1 takes these three for line breaks, and only double quotes keep them.
        style = '"' if re.search("[\x85\u2028\u2029]", data) else "|" if "\n" in data else None
        return self.represent_scalar("tag:yaml.org,2002:str", data, style)

    def represent_list(self, data: Any) -> yaml.SequenceNode:
        is_short = all(isinstance(each, str) and re.fullmatch(r"[\w.-]+", each) for each in data)
        return self.represent_sequence("tag:yaml.org,2002:seq", data, flow_style=is_short)


_Dumper.add_representer(str, _Dumper.represent_str)
_Dumper.add_representer(list, _Dumper.represent_list)


def card_text(fields: dict[str, Any], body: str) -> str:
    """A Markdown card whose prompt is exactly `body`."""
    body = _LIKE_A_PLACEHOLDER.sub(r"\\\g<0>", body)
    if _MARKER.search(body):  # In a body, `---USER` would start a conversation.
        fields, body = fields | {"instruction": body}, ""
    text = yaml.dump(_plain(fields), Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=sys.maxsize)
    return f"---\n{text}---\n{body}".rstrip() + "\n"


def _plain(node: Any) -> Any:
    """Translation leaves a Scalar where variables are meant to be expanded, and makes all other text a `str`."""
    if isinstance(node, dict):
        return {str(key): _plain(value) for key, value in node.items()}
    if isinstance(node, list):
        return list(map(_plain, node))
    return str(node) if isinstance(node, Scalar) else escaped(node) if isinstance(node, str) else node
