"""What the step and its wrappers both need to know about a tool call."""

import json
from typing import Any

from cuecard.errors import ToolError
from cuecard.messages import Message, ToolCall, well_formed


def arguments_of(call: ToolCall) -> dict[str, Any]:
    try:
        arguments = json.loads(call.arguments)
    except (ValueError, RecursionError) as error:
        raise ToolError(f"the arguments are not valid JSON ({error}): {call.arguments[:500]}") from None
    if not isinstance(arguments, dict | None):
        raise ToolError(f"the arguments must be a JSON object, not: {call.arguments[:500]}")
    return arguments or {}


def refusal(call: ToolCall, reason: str) -> Message:
    return Message("tool", well_formed(reason), call_id=call.id, failed=True)
