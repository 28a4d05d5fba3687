"""Front matter that is nearly YAML, read field by field so that one bad value costs no other."""

import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

from cuecard.cards.files import File
from cuecard.cards.nodes import Map, Scalar, Seq, folded
from cuecard.cards.yaml_tree import MAX_NODES, duplicate_key, parse_yaml
from cuecard.diagnostics import Diagnostic
from cuecard.errors import CardError

_MAX_LEVELS = 3
_MAX_FIELDS = MAX_NODES // 100
# Words that label a line of example dialogue, and so belong to the description above them.
_DIALOGUE = frozenset(("user", "assistant", "human", "context", "commentary", "example", "examples", "note"))
# These are fields however they are written, since a missed one could grant more than the file does.
_SURELY = r"(?i:name|description|model|colou?r|mode|permission\w*|(?:(?:dis)?allowed[-_]?)?tools)"
_FIELD = rf"""(?P<quote>["']?)(?P<key>{_SURELY}(?=["' ]*:)|[A-Za-z_][\w-]*(?=["' ]*:(?:\s|\Z)))(?P=quote) *:"""
_INNER_FIELD = r"""(?P<quote>["']?)(?P<key>(?!- )[^\s#].*?)(?P=quote):(?=\s|\Z)"""
_EXAMPLE = re.compile(r"<example>(?:(?!<example>).)*?</example>", re.DOTALL)
_CONTENT = re.compile(r"^([ \t]*)([^\s#].*)", re.MULTILINE)
_BLOCK_HEADER = re.compile(r"\A[|>][-+]?(?=\n)")
_COMMENT = re.compile(r"[ \t]#")
_COMMENT_LINES = re.compile(r"(?:#.*|[ \t]*)")


@dataclass
class LooseYaml:
    """One reading of a file's front matter."""

    file: File
    # What YAML makes of the text, if it refuses it.
    refusal: CardError | None = None
    # The values that YAML refused, taken as the text that was typed.
    mended: list[Scalar] = field(default_factory=list)
    # Whether some line ended up in no field.
    skipped: bool = False
    problems: list[Diagnostic] = field(default_factory=list)

    def read(self, start: int, end: int) -> Map:
        found: list[Diagnostic] = []
        try:
            fields = parse_yaml(self.file, found, start, end)
            if not any(a == "description" and b.lower() in ("user", "assistant") for a, b in pairwise(fields)):
                self.problems += found
                return fields
        except CardError as error:
            self.refusal = _unless_past_a_limit(error)
        fields = self._fields(start, end, 1)
        if not fields and self.refusal:
            raise self.refusal
        return fields

    def _fields(self, start: int, end: int, level: int) -> Map:
        fields = Map.at((), (self.file, start, start))
        heads = list(self._heads(start, end, level))
        if len(heads) > _MAX_FIELDS and self.refusal:
            raise self.refusal
        if heads and (stray := _CONTENT.search(self.file.text, start, heads[0].start())):
            self._skip(stray.start())
        keys: dict[str, Scalar] = {}
        for head, stop in zip(heads, [*(each.start() for each in heads[1:]), end], strict=False):
            key = Scalar.at(head["key"], (self.file, *head.span("key")))
            if keys.setdefault(key, key) is not key:
                self.problems.append(duplicate_key(key, keys[key]))
                del fields[key]
            fields[key] = self._value(head, stop, level)
        return fields

    def _heads(self, start: int, end: int, level: int) -> Iterator[re.Match[str]]:
        text = self.file.text
        if not (first := _CONTENT.search(text, start, end)):
            return
        in_example = {
            example.start() + line.end()
            for example in _EXAMPLE.finditer(text, start, end)
            for line in re.finditer("\n", example[0])
        }
        pattern = re.compile(f"^{first[1]}{_FIELD if level == 1 else _INNER_FIELD}", re.MULTILINE)
        heads = [head for head in pattern.finditer(text, start, end) if head.start() not in in_example]
        keys, in_prose = {head["key"] for head in heads}, False
        for head in heads:
            if not (in_prose and _is_label(head["key"], keys)):
                in_prose = folded(head["key"]) == "description"
                yield head

    def _value(self, head: re.Match[str], end: int, level: int) -> Any:
        is_prose = folded(head["key"]) == "description"
        found: list[Diagnostic] = []
        try:
            own = parse_yaml(self.file, found, head.start(), end)
            if len(own) == 1 or (own and not is_prose):
                self.problems += found
                self.skipped |= len(own) > 1
                return next(iter(own.values()))
        except CardError as error:
            _unless_past_a_limit(error)
        return self._text(head.end(), end) if is_prose else self._mend(head, end, level)

    def _mend(self, head: re.Match[str], end: int, level: int) -> Any:
        text = self.file.text
        lines = list(_CONTENT.finditer(text, head.end(), end))
        for line in lines:
            if len(line[1]) <= head.start("quote") - head.start() and line[2][0] not in "-]}":
                self._skip(line.start())
                return self._value(head, line.start(), level)
        if not lines:
            comment = _COMMENT.search(text, head.end(), end)
            return self._text(head.end(), comment.start() if comment else end)
        if not text[head.end() : lines[0].start()].partition("#")[0].strip():
            if all(line[2].startswith("- ") for line in lines):
                items = (self._text(line.start(2) + 2, line.end()) for line in lines)
                return Seq.at(items, (self.file, *lines[0].span(2)))
            if level < _MAX_LEVELS and (inner := self._fields(lines[0].start(), end, level + 1)):
                return inner
        return self._text(head.end(), end)

    def _skip(self, start: int) -> None:
        help = "make it a `field: value`, or move it below the closing `---`"
        at = self.file.span(start, len(self.file.text))
        self.problems.append(Diagnostic("yaml-syntax", "this text belongs to no field, and is left out", at, help))
        self.skipped = True

    def _text(self, start: int, end: int) -> Scalar:
        raw = self.file.text[start:end]
        first, *rest = raw.split("\n")
        while rest and _COMMENT_LINES.fullmatch(rest[-1]):
            rest.pop()
        text = _BLOCK_HEADER.sub("", f"{first.strip()}\n{textwrap.dedent(chr(10).join(rest))}").strip()
        if len(text) > 1 and text[0] == text[-1] and text[0] in "\"'":
            text = text[1:-1]
        place = self.file, start + len(raw) - len(raw.lstrip()), start + len(raw.rstrip())
        self.mended.append(Scalar.at(text, place))
        return self.mended[-1]


def _unless_past_a_limit(error: CardError) -> CardError:
    if any(each.code in ("yaml-too-deep", "yaml-too-large") for each in error.diagnostics):
        raise error
    return error


def _is_label(key: str, keys: set[str]) -> bool:
    """Such as `user:` or `Triggers:` in the midst of a description."""
    return key.lower() in _DIALOGUE or (key[0].isupper() and (key.lower() in keys or not re.fullmatch(_SURELY, key)))
