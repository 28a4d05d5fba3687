"""The warm worker. A resident process has imported litellm, and forks a child to make the calls of each command."""

import os
from collections.abc import Iterable
from contextlib import suppress
from typing import TYPE_CHECKING

from cuecard.errors import CuecardError

if TYPE_CHECKING:
    from socket import socket

    from cuecard.models.protocol import Model

_OFF = ("0", "false", "no", "off")
_OFFLINE = ("passthrough", "playback", "--model=passthrough", "--model=playback")
# Made by `head_start` for the next `warm_worker`.
_connections: "list[socket]" = []


class NoWorkerError(CuecardError):
    """No worker can be had here, so calls are to be made in this process."""


def is_wanted() -> bool:
    if setting := os.environ.get("CUECARD_WARM"):
        return setting.lower() not in _OFF
    # A job's machine is thrown away before a second command could gain from it.
    return os.environ.get("CI", "").lower() in ("", *_OFF)


def head_start(arguments: Iterable[str | None]) -> None:
    """Lets the worker get ready while the command does, unless an offline model is asked for. It never waits."""
    if is_wanted() and not _connections and not any(each in _OFFLINE for each in arguments):
        from cuecard.models.worker.residents import connect

        with suppress(NoWorkerError):
            _connections.append(connect())


def warm_worker(model: str | None = None) -> "Model | None":
    """The worker for `Runtime(worker=...)`, or None if it is turned off. Call this early."""
    if not is_wanted():
        return None
    head_start([model])

    from cuecard.models.worker.client import WorkerModel

    return WorkerModel(_connections.pop() if _connections else None)
