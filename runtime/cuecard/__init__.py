"""Write an agent as a card, save the file, and it is live."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from cuecard.app import Reply, Runtime, Session
    from cuecard.cards.models import AgentCard
    from cuecard.errors import CardError, CuecardError, RunError, ToolError
    from cuecard.messages import Attachment, Message, Question
    from cuecard.tools.tool import Caller

__version__ = "0.1.0"
__all__ = [
    "AgentCard",
    "Attachment",
    "Caller",
    "CardError",
    "CuecardError",
    "Message",
    "Question",
    "Reply",
    "RunError",
    "Runtime",
    "Session",
    "ToolError",
]


def __getattr__(name: str) -> object:
    # On demand, so that `cuecard --help` pays for none of it.
    if name in __all__:
        for module in ("errors", "messages", "cards.models", "tools.tool", "app"):
            if found := getattr(import_module(f"cuecard.{module}"), name, None):
                return found
    raise AttributeError(f"module 'cuecard' has no attribute {name!r}")
