"""History files: a card's `messages`, and the prompt file of `go -p`."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Literal

from cuecard.cards.content import attached, from_blocks
from cuecard.cards.files import File, Inputs, absolute
from cuecard.diagnostics import Diagnostic, Span
from cuecard.errors import CardError
from cuecard.messages import Message, ToolCall

_MARKER = re.compile(r"(?i)^---(USER|ASSISTANT|RESOURCE)[ \t]*$", re.MULTILINE)
_JSON_SHAPE = 'write `{"messages": [{"role": "user", "content": {"type": "text", "text": "Hi"}}]}`'


def parse_history(file: File, inputs: Inputs) -> list[Message]:
    return _from_json(file) if file.path.suffix.lower() == ".json" else _from_text(file, inputs)


def _from_text(file: File, inputs: Inputs) -> list[Message]:
    markers = list(_MARKER.finditer(file.text))
    ends = [marker.start() for marker in markers] + [len(file.text)]
    messages = [Message("user", file.text[: ends[0]].strip())]
    for marker, end in zip(markers, ends[1:], strict=True):
        text = file.text[marker.end() : end].strip()
        if marker[1].upper() != "RESOURCE":
            messages.append(Message("user" if marker[1].upper() == "USER" else "assistant", text))
            continue
        name, _, rest = text.partition("\n")
        resource = inputs.read(absolute(name.strip(), file.path.parent)).readable(file.span(*marker.span()))
        message = attached(messages[-1], resource.content, name.strip())
        messages[-1] = replace(message, text=f"{message.text}\n\n{rest}".strip())
    return [message for message in messages if message.text or message.attachments]


def _from_json(file: File) -> list[Message]:
    try:
        data = json.loads(file.text)
    except (json.JSONDecodeError, RecursionError) as error:
        at = file.span(position := getattr(error, "pos", 0), position + 1)
        problem = getattr(error, "msg", "it is nested too deeply")
        raise CardError(Diagnostic("bad-history", f"invalid JSON: {problem}", at, _JSON_SHAPE)) from None
    entries = data.get("messages") if isinstance(data, dict) else data
    if not isinstance(entries, list):
        raise CardError(Diagnostic("bad-history", "expected a list of `messages`", Span(file.path), _JSON_SHAPE))
    messages: list[Message] = []
    for number, entry in enumerate(entries, 1):
        try:
            messages += _messages_in(entry)
        except (KeyError, TypeError, AttributeError, ValueError) as error:
            problem = f"lacks {error}" if isinstance(error, KeyError) else f"is malformed: {error}"
            raise CardError(
                Diagnostic("bad-history", f"message {number} {problem}", Span(file.path), _JSON_SHAPE)
            ) from None
    _require_paired(messages, file)
    return messages


def _messages_in(entry: dict[str, Any]) -> Iterator[Message]:
    if entry["role"].lower() not in ("user", "assistant"):
        raise ValueError("its role must be `user` or `assistant`")
    role: Literal["user", "assistant"] = entry["role"].lower()
    for call_id, result in (entry.get("tool_results") or {}).items():
        text, attachments = from_blocks(result.get("content"))
        yield Message("tool", text, attachments, call_id=call_id, failed=bool(result.get("isError")))
    calls = tuple(
        ToolCall(call_id, str(call["params"]["name"]), json.dumps(call["params"].get("arguments") or {}))
        for call_id, call in (entry.get("tool_calls") or {}).items()
    )
    text, attachments = from_blocks(entry.get("content"))
    if text or attachments or calls:
        yield Message(role, text, attachments, calls)


def _require_paired(messages: list[Message], file: File) -> None:
    calls = {call.id for message in messages for call in message.calls}
    if unpaired := calls ^ {message.call_id for message in messages if message.role == "tool"}:
        message = f"the tool call `{min(unpaired)}` and its result are not both there"
        raise CardError(Diagnostic("bad-history", message, Span(file.path), "providers need both, or neither"))
