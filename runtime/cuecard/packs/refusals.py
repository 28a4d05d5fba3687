from typing import NoReturn

from cuecard.diagnostics import Diagnostic
from cuecard.errors import CardError


class TransferError(CardError):
    """A server or git failed. The same command may work later."""

    exit_status = 1


class NotServedError(TransferError):
    """The server is there, and answered with an error."""


def refuse(code: str, message: str, help: str) -> NoReturn:
    raise CardError(Diagnostic(code, message, None, help))


def failed(message: str, help: str = "check the address and the connection") -> TransferError:
    return TransferError(Diagnostic("transfer-failed", message, None, help))
