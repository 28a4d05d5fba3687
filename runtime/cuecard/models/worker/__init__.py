"""The warm worker. A resident process has imported litellm, and forks a child to make the calls of each command."""

import os
from contextlib import suppress
from typing import TYPE_CHECKING

from cuecard.errors import CuecardError

if TYPE_CHECKING:
    from cuecard.models.protocol import Model

_OFF = ("0", "false", "no", "off")


class NoWorkerError(CuecardError):
    """No worker can be had here, so calls are to be made in this process."""


def is_wanted() -> bool:
    if setting := os.environ.get("CUECARD_WARM"):
        return setting.lower() not in _OFF
    # A job's machine is thrown away before a second command could gain from it.
    return os.environ.get("CI", "").lower() in ("", *_OFF)


def warm_worker(model: str | None = None) -> "Model | None":
    """The worker for `Runtime(worker=...)`, or None if it is turned off. Call this early: it never waits."""
    if not is_wanted():
        return None
    from cuecard.models.worker.residents import connect

    connection = None
    if model not in ("passthrough", "playback"):
        with suppress(NoWorkerError):
            connection = connect()

    from cuecard.models.worker.client import WorkerModel

    return WorkerModel(connection)
