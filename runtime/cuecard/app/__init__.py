"""The public API."""

from cuecard.app.runtime import Runtime
from cuecard.app.session import Session
from cuecard.app.turn import Reply

__all__ = ["Reply", "Runtime", "Session"]
