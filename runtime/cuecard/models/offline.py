"""Models that need no network, for trying and testing cards. All that they know is in the request."""

import json
import re
from collections.abc import Sequence
from itertools import takewhile

from cuecard.errors import ModelError
from cuecard.messages import Message, ToolCall

_CALL = re.compile(r"\*\*\*CALL_TOOL\s+(\S+)\s*(.*)", re.DOTALL)
_FIXED = "***FIXED_RESPONSE"
_LOADED = "HISTORY LOADED"


def passthrough(messages: Sequence[Message]) -> Message:
    """Echoes the user, or the results of tools. Obeys `***CALL_TOOL name {...}` and `***FIXED_RESPONSE text`."""
    last = messages[-1]
    trailing = [message.text for message in takewhile(lambda each: each.role == last.role, reversed(messages))][::-1]
    if last.role == "tool":
        return Message("assistant", " ".join(filter(None, trailing)) or "<empty>")
    if call := _CALL.match(last.text):
        try:
            arguments = json.dumps(json.loads(call[2] or "{}"))
        except ValueError as error:
            raise ModelError(f"the arguments after ***CALL_TOOL are not JSON: {error}") from None
        return Message("assistant", calls=(ToolCall(f"call_{len(messages)}", call[1], arguments),))
    fixed = (each.text for each in reversed(messages) if each.role == "user" and each.text.startswith(_FIXED))
    return Message("assistant", next(fixed, "").removeprefix(_FIXED).strip() or "\n".join(trailing))


def playback(messages: Sequence[Message]) -> Message:
    """Takes its first input as a script, then gives that script's assistant messages one by one."""
    replies = [(index, message) for index, message in enumerate(messages) if message.role == "assistant"]
    size = next((index for index, message in replies if message.text.startswith(_LOADED)), None)
    if size is None:
        return Message("assistant", f"{_LOADED} ({len(messages)}) messages")
    script = [message for index, message in replies if index < size]
    played = len(replies) - len(script) - 1
    if played < len(script):
        return script[played]
    return Message("assistant", f"MESSAGES EXHAUSTED (list size {size}) ({played - len(script)} overage)")
