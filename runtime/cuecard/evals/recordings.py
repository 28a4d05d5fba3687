"""`NAME.recording.json`: what models and tools said in one card's tests. It is meant to be committed."""

import asyncio
import json
import os
from collections import defaultdict
from collections.abc import Collection
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from cuecard.diagnostics import Diagnostic, Span
from cuecard.errors import CardError
from cuecard.messages import Message


class _Step(BaseModel, defer_build=True):
    # For people who read the file.
    step: str
    result: Message


class _Content(BaseModel, defer_build=True, extra="forbid"):
    format: Literal[1]
    # What cards that name no model got, for a machine that has no key to tell it by.
    default_model: str | None = None
    # The keys of the steps that each test took, by test and then by `--model`. They tell which steps are still needed.
    tests: dict[str, dict[str, list[str]]] = {}
    steps: dict[str, _Step] = {}


class Recording:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._content = _read(path)
        self._saved = self._text()
        # Two tests that ask the same get one answer, so that both can be played from it.
        self.locks: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self.fresh: set[str] = set()

    @property
    def default_model(self) -> str | None:
        return self._content.default_model

    def get(self, key: str) -> Message | None:
        found = self._content.steps.get(key)
        return found.result if found else None

    def put(self, key: str, step: str, result: Message) -> None:
        self._content.steps[key] = _Step(step=step, result=result)
        self.fresh.add(key)

    def note(self, test: str, model: str | None, keys: Collection[str], *, whole: bool) -> None:
        """After a run that was cut short, the steps that it did not get to may yet be needed."""
        by_model = self._content.tests.setdefault(test, {})
        before = () if whole else by_model.get(model or "default", ())
        by_model[model or "default"] = sorted({*keys, *before})

    def save(self, default_model: str | None, existing: Collection[str] | None) -> None:
        """Forgets tests that are not among the `existing`, if it is known which those are."""
        content = self._content
        content.default_model = default_model or content.default_model
        content.tests = {name: each for name, each in content.tests.items() if existing is None or name in existing}
        needed = {key for by_model in content.tests.values() for keys in by_model.values() for key in keys}
        content.steps = {key: step for key, step in content.steps.items() if key in needed}
        if (text := self._text()) != self._saved and (content.steps or self.path.exists()):
            draft = self.path.with_name(f".{self.path.name}.{os.getpid()}")
            try:
                draft.write_text(text, encoding="utf-8", errors="backslashreplace")
                draft.replace(self.path)
            finally:
                draft.unlink(missing_ok=True)
            self._saved = text

    def _text(self) -> str:
        data: Any = self._content.model_dump(exclude_defaults=True)
        return json.dumps(data, indent=1, sort_keys=True, ensure_ascii=False) + "\n"


def _read(path: Path) -> _Content:
    try:
        return _Content.model_validate(json.loads(path.read_text(encoding="utf-8-sig")))
    except FileNotFoundError:
        return _Content(format=1)
    except (ValueError, RecursionError) as error:
        newer = isinstance(error, ValidationError) and error.errors()[0]["loc"] == ("format",)
        message = "the recording is from a newer cuecard" if newer else "the recording is damaged"
        at = Span(path, getattr(error, "lineno", 1))
        raise CardError(Diagnostic("bad-recording", message, at, "restore it, or delete it and record anew")) from None
