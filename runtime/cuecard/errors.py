"""Every failure that cuecard expects. Anything else that is raised is a bug."""

from cuecard.diagnostics import Diagnostic


class CuecardError(Exception):
    exit_status = 1


class CardError(CuecardError):
    """The cards, the config or the way they were asked for must be mended first."""

    exit_status = 2

    def __init__(self, *diagnostics: Diagnostic) -> None:
        super().__init__(*diagnostics)
        self.diagnostics = diagnostics

    def __str__(self) -> str:
        return "\n\n".join(map(str, self.diagnostics))


class RunError(CuecardError):
    """A turn began and could not be finished."""


class LimitError(RunError):
    """A turn stopped at a limit, so what it has is not an answer."""


class GuardrailError(RunError):
    """A guardrail blocked something. It passes up through every run below the one that it belongs to."""

    def __init__(self, message: str, depth: int) -> None:
        super().__init__(message)
        self.depth = depth

    def is_above(self, depth: int) -> bool:
        return self.depth < depth


class ModelError(RunError):
    def __init__(self, message: str, *, transient: bool = False, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.transient = transient
        self.retry_after = retry_after


class JournalError(CuecardError):
    """The journal cannot be used. No step may run unrecorded, so this ends the whole turn."""


class PersonNeededError(CuecardError):
    """A step needs a person, and none can be asked."""

    exit_status = 3


class ToolError(RunError):
    """A tool failed. The model reads the message and the turn goes on."""


def cause_of(error: BaseException) -> str:
    """One line for an exception from code that is not ours."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, CuecardError):
        return str(error)
    return f"{type(error).__name__}: {error}".removesuffix(": ")
