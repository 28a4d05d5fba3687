"""What a tool call would touch, and what permission rules say about that."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Literal

from cuecard.cards.tooling import RULE, Permissions

# Says whether a rule's pattern describes one thing that a call touches.
Subject = Callable[[str], bool]
Verdict = Literal["allow", "ask", "deny"]


@dataclass(frozen=True)
class Access:
    # To allow the call, patterns must cover every one of these. With none, no pattern can.
    subjects: Sequence[Subject] = ()
    # To deny it or ask, a pattern need only cover one of these or of the subjects.
    suspects: Sequence[Subject] = ()
    asks_by_default: bool = False
    may_write: Sequence[Path] = ()
    # The pattern that would allow just this, and what an answer of "always" covers.
    pattern: str = "*"
    always: str = ""
    # What the person is shown. Made only when they are asked, since a diff takes time.
    detail: Callable[[], str] | None = None
    language: str = "json"


def matching(*spellings: str) -> Subject:
    return lambda pattern: any(matches(pattern, spelling) for spelling in spellings)


def matches(pattern: str, text: str) -> bool:
    """Only `*` is special: commands and paths are full of brackets and question marks."""
    return bool(_compiled(pattern).fullmatch(text))


@lru_cache(maxsize=512)
def _compiled(pattern: str) -> re.Pattern[str]:
    first, *rest = map(re.escape, pattern.split("*"))
    # Atomic groups keep many stars linear in the length of the text.
    middle = "".join(f"(?>.*?{part})" for part in rest[:-1])
    return re.compile(first + middle + (f".*{rest[-1]}" if rest else ""), re.DOTALL)


class Rules:
    def __init__(self, sources: Iterable[Permissions | None]) -> None:
        self._sources = [each for each in sources if each]

    def verdict(self, tool: str, access: Access) -> Verdict:
        if self.denies(tool, access):
            return "deny"
        if self.asks(tool, access):
            return "ask"
        return "allow" if not access.asks_by_default or _covers(self._patterns("allow", tool), access) else "ask"

    def denies(self, tool: str, access: Access) -> bool:
        limits = (_patterns_in(each.only, tool) for each in self._sources)
        return self._touches("deny", tool, access) or any(only and not _covers(only, access) for only in limits)

    def asks(self, tool: str, access: Access) -> bool:
        return self._touches("ask", tool, access)

    def bans(self, tool: str) -> bool:
        return any(pattern in (None, "*") for pattern in self._patterns("deny", tool))

    def singles_out(self, tool: str, access: Access) -> bool:
        """Whether a pattern, and not the tool as such, is why this would be denied or asked about."""
        asks = self.asks(tool, access) and not self.asks(tool, Access())
        return asks or (self.denies(tool, access) and not self.bans(tool))

    def names(self, tool: str, subject: Subject) -> bool:
        """Whether an allow rule has a pattern for this, rather than allowing the tool as such."""
        return any(pattern and subject(pattern) for pattern in self._patterns("allow", tool))

    def _touches(self, kind: str, tool: str, access: Access) -> bool:
        touched = (*access.subjects, *access.suspects)
        return any(p is None or p == "*" or any(each(p) for each in touched) for p in self._patterns(kind, tool))

    def _patterns(self, kind: str, tool: str) -> list[str | None]:
        return _patterns_in((rule for source in self._sources for rule in getattr(source, kind)), tool)


def _patterns_in(rules: Iterable[str], tool: str) -> list[str | None]:
    parsed = filter(None, map(RULE.fullmatch, rules))
    return [rule["subject"] for rule in parsed if matches(rule["tool"].lower(), tool.lower())]


def _covers(patterns: list[str | None], access: Access) -> bool:
    if None in patterns or "*" in patterns:
        return True
    return bool(access.subjects) and all(any(p and subject(p) for p in patterns) for subject in access.subjects)
