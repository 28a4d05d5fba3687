"""YAML text to nodes, within limits that make a hostile file harmless."""

from collections.abc import Iterator
from typing import Any, NoReturn

import yaml

from cuecard.cards.files import MAX_FILE_BYTES, File
from cuecard.cards.nodes import Map, Place, Scalar, Seq, span_of
from cuecard.diagnostics import Diagnostic
from cuecard.errors import CardError
from cuecard.messages import well_formed

MAX_NODES = 100_000
MAX_DEPTH = 64
_NULLS = frozenset(("", "~", "null", "Null", "NULL"))
_CORE_TAG = "tag:yaml.org,2002:"
_CORE_TAGS = frozenset(_CORE_TAG + name for name in ("str", "int", "float", "bool", "null", "map", "seq"))


def parse_yaml(file: File, problems: list[Diagnostic], start: int = 0, end: int | None = None) -> Map:
    """The mapping in `file.text[start:end]`. Raises CardError when there is nothing to go on with."""
    text = file.text[start:end]
    try:
        tree = _Tree(file, start, yaml.parse(text, Loader=yaml.CBaseLoader))
    except yaml.YAMLError:
        # libyaml is 25 times faster but reads only YAML 1.1, so ruamel has the last word on what it refuses.
        tree = _parse_yaml_1_2(file, start, text)
    problems += tree.problems
    if tree.root is None:
        return Map.at({}, (file, 0, 3))
    if not isinstance(tree.root, Map):
        help = "write one `field: value` on each line, with a space after the colon"
        raise CardError(Diagnostic("not-a-mapping", "expected a map of fields", span_of(tree.root), help))
    return tree.root


def _parse_yaml_1_2(file: File, start: int, text: str) -> "_Tree":
    from ruamel.yaml import YAML
    from ruamel.yaml.error import YAMLError

    try:
        return _Tree(file, start, YAML(typ="safe", pure=True).parse(text))
    except (YAMLError, AssertionError) as error:  # An unknown %YAML version fails an assertion.
        raise CardError(_syntax_error(error, file, start)) from None


def _syntax_error(error: Any, file: File, offset: int) -> Diagnostic:
    problem = getattr(error, "problem", None) or getattr(error, "reason", None) or str(error)
    context = getattr(error, "context", None) or ""
    mark = getattr(error, "problem_mark", None)
    help = "check the indentation, and put quotes around values that hold `: `, `#` or brackets"
    if "mapping values are not allowed" in problem:
        help = "put quotes around a value that holds `: `, and line up the fields of one map"
    elif "'\\t'" in problem:
        help = "indent with spaces; YAML does not allow tabs there"
    elif "quoted scalar" in context and "escape" not in problem:
        mark, problem, help = error.context_mark, "this quote is never closed", "add the closing quote"
    elif "flow" in context and "expected ','" in problem:
        mark, problem = error.context_mark, "this bracket is not closed where it should be"
        help = "add the closing bracket; inside brackets, put quotes around values such as `${NAME}`"
    elif "simple key" in context:
        mark, problem = error.context_mark, "expected `field: value`"
        help = "add the colon and a space, or indent the line if it continues the one above"
    index = offset + (mark.index if mark else getattr(error, "position", 0))
    return Diagnostic("yaml-syntax", f"invalid YAML: {problem}", file.span(index, index + 1), help)


class _Tree:
    """Builds nodes from the events of either parser, which agree in all but their classes."""

    def __init__(self, file: File, offset: int, events: Iterator[Any]) -> None:
        self._file, self._offset, self._events = file, offset, events
        # Each with the nodes, characters and levels that an alias of it stands for.
        self._anchors: dict[str, tuple[Any, int, int, int]] = {}
        self._nodes = self._characters = self._deepest = 0
        self.problems: list[Diagnostic] = []
        self.root: Any = None
        for event in events:
            if type(event).__name__ == "DocumentStartEvent" and (node := self._node(next(events), 1)):
                if self.root is not None:
                    help = "a YAML file holds one card; for front matter and a body, name the file `.md`"
                    self._refuse("multiple-documents", "a second YAML document begins here", event, help)
                self.root = node

    def _node(self, event: Any, depth: int) -> Any:
        kind = type(event).__name__
        if kind == "AliasEvent":
            return self._alias(event, depth)
        if event.tag and str(event.tag) not in _CORE_TAGS:
            self._refuse("yaml-syntax", "YAML tags are not supported", event, "put quotes around the value")
        nodes, characters, deepest = self._nodes, self._characters, self._deepest
        self._deepest = 0
        node: Any
        if kind == "ScalarEvent":
            self._grow(event, 1, len(event.value), depth - 1)
            plain = not event.style and str(event.tag) != _CORE_TAG + "str"
            is_null = plain and event.value in _NULLS
            node = None if is_null else Scalar.at(well_formed(event.value), self._place(event), plain)
        else:
            self._grow(event, 1, 0, depth)
            node = self._mapping(event, depth) if kind == "MappingStartEvent" else self._list(event, depth)
        if event.anchor:
            size = self._nodes - nodes, self._characters - characters, self._deepest - depth
            self._anchors[event.anchor] = (node, *size)
        self._deepest = max(self._deepest, deepest)
        return node

    def _list(self, start: Any, depth: int) -> Seq:
        items = Seq.at((), self._place(start))
        while type(event := next(self._events)).__name__ != "SequenceEndEvent":
            items.append(self._node(event, depth + 1))
        return items

    def _mapping(self, start: Any, depth: int) -> Map:
        mapping = Map.at((), self._place(start))
        keys: dict[str, Scalar] = {}
        merged: dict[str, Any] = {}
        while type(event := next(self._events)).__name__ != "MappingEndEvent":
            key, value = self._node(event, depth + 1), self._node(next(self._events), depth + 1)
            if not isinstance(key, Scalar):
                help = 'put quotes around a value that starts with a brace, as in "{{currentDate}}"'
                self._refuse("yaml-syntax", "a key must be text", event, help)
            if key == "<<" and key.plain:
                for base in value if isinstance(value, Seq) else [value]:
                    if not isinstance(base, Map):
                        self._refuse("yaml-syntax", "only maps can be merged", event, "merge a map's alias")
                    merged = base | merged
                continue
            if keys.setdefault(key, key) is not key:
                self.problems.append(duplicate_key(key, keys[key]))
                del mapping[key]
            mapping[key] = value
        mapping.update({key: value for key, value in merged.items() if key not in mapping})
        return mapping

    def _alias(self, event: Any, depth: int) -> Any:
        if event.anchor not in self._anchors:
            message = f"no anchor `&{event.anchor}` ends before this alias"
            self._refuse("yaml-syntax", message, event, "put quotes around a value that starts with `*`")
        node, nodes, characters, levels = self._anchors[event.anchor]
        self._grow(event, nodes, characters, depth + levels)
        return node

    def _grow(self, event: Any, nodes: int, characters: int, depth: int) -> None:
        self._nodes += nodes
        self._characters += characters
        self._deepest = max(self._deepest, depth)
        if depth > MAX_DEPTH:
            message = f"the YAML is nested deeper than the limit of {MAX_DEPTH} levels"
            self._refuse("yaml-too-deep", message, event, "flatten it")
        if self._nodes > MAX_NODES or self._characters > MAX_FILE_BYTES:
            limit = f"{MAX_NODES:,} nodes" if self._nodes > MAX_NODES else "2 MiB"
            message = f"with its aliases filled in, the YAML is larger than the limit of {limit}"
            self._refuse("yaml-too-large", message, event, "make it smaller, or use fewer aliases")

    def _place(self, event: Any) -> Place:
        return self._file, self._offset + event.start_mark.index, self._offset + event.end_mark.index

    def _refuse(self, code: str, message: str, event: Any, help: str) -> NoReturn:
        _, start, end = self._place(event)
        raise CardError(*self.problems, Diagnostic(code, message, self._file.span(start, end), help))


def duplicate_key(key: str, first: str) -> Diagnostic:
    related = (("first set here", span),) if (span := span_of(first)) else ()
    return Diagnostic("duplicate-key", f"`{key}` is set twice", span_of(key), "keep one", related=related)
