"""The public API."""

from cuecard.app.runtime import Runtime
from cuecard.app.session import Reply, Session

__all__ = ["Reply", "Runtime", "Session"]
