"""What a conversation is made of, in no provider's terms."""

import base64
import hashlib
import json
import mimetypes
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Self


@dataclass(frozen=True)
class Attachment:
    media_type: str
    data: str = field(repr=False)  # base64
    name: str = ""

    @classmethod
    def of(cls, content: bytes, name: str | Path) -> Self:
        media_type = mimetypes.guess_type(name)[0] or "application/octet-stream"
        return cls(media_type, base64.b64encode(content).decode(), Path(name).name)


@dataclass(frozen=True)
class ToolCall:
    id: str
    name: str
    # As the model wrote them, which is not always JSON.
    arguments: str = "{}"
    provider_state: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Usage:
    # Includes the tokens read from and written to the cache.
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    # US dollars for the calls whose price is known; None when none was.
    cost: float | None = None
    # Of the model that made the latest call, where it is known.
    context_window: int | None = None

    def __add__(self, other: "Usage") -> "Usage":
        costs = [usage.cost for usage in (self, other) if usage.cost is not None]
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cache_read_tokens + other.cache_read_tokens,
            self.cache_write_tokens + other.cache_write_tokens,
            sum(costs) if costs else None,
            other.context_window,
        )


@dataclass(frozen=True)
class Message:
    role: Literal["user", "assistant", "tool"]
    text: str = ""
    attachments: tuple[Attachment, ...] = ()

    # From a model.
    calls: tuple[ToolCall, ...] = ()
    reasoning: str = ""
    model: str = ""
    # Signatures and the like, which the model that made them wants back unchanged.
    provider_state: Mapping[str, Any] = field(default_factory=dict)
    stop: Literal["end", "length", "refusal"] = "end"
    usage: Usage | None = None
    # It came from the journal, so its usage was not paid for again.
    reused: bool = False

    # From a tool.
    call_id: str = ""
    failed: bool = False

    @property
    def spent(self) -> Usage:
        return Usage() if self.reused or not self.usage else self.usage

    @cached_property
    def json(self) -> str:
        return to_json(self)

    @cached_property
    def digest(self) -> str:
        """Of what a model would read, so that equal requests have equal hashes whatever they cost."""
        said = (self.role, self.text, self.attachments, self.calls, self.call_id, self.failed)
        return digest_of(to_json(said))


@dataclass(frozen=True)
class Question:
    """Something for the person. The answer is text: one of `choices`, JSON that fits `form`, or anything."""

    agent: str
    text: str
    # What is to be approved, such as a command, and the lexer that would colour it.
    detail: str = ""
    language: str = "text"
    # The last one declines.
    choices: tuple[str, ...] = ()
    # A JSON Schema of a flat object. An empty answer declines.
    form: Mapping[str, Any] | None = None


def to_json(value: object) -> str:
    """Plain data and dataclasses as JSON. Fields that are empty are left out of a dataclass."""
    return json.dumps(value, default=_filled_fields, separators=(",", ":"))


def _filled_fields(value: Any) -> dict[str, Any]:
    fields = ((name, getattr(value, name)) for name in value.__dataclass_fields__)
    return {name: item for name, item in fields if item or isinstance(item, float)}


def digest_of(*texts: str) -> str:
    return hashlib.sha256("\0".join(texts).encode(errors="surrogatepass")).hexdigest()


def well_formed(text: str) -> str:
    """The text with halves of surrogate pairs joined or replaced, since UTF-8 cannot carry them."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
