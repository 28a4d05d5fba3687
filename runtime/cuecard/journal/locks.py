"""One writer for each session. The system frees the lock of a process that dies, which is how a crash shows."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from cuecard.messages import digest_of


class Locks:
    def __init__(self, journal: Path | None) -> None:
        self._journal = journal
        self._held: set[str] = set()

    @contextmanager
    def attempt(self, session: str) -> Iterator[bool]:
        """Whether the lock was free, in which case it is held until the block is left."""
        path = Path(f"{self._journal}-lock-{digest_of(session)[:32]}") if self._journal else None
        descriptor = None if session in self._held or not path else _take(path)
        if session in self._held or (path and descriptor is None):
            yield False
            return
        self._held.add(session)
        try:
            yield True
        finally:
            self._held.remove(session)
            if path and descriptor is not None:
                path.unlink(missing_ok=True)
                os.close(descriptor)


def _take(path: Path) -> int | None:
    descriptor = os.open(path, os.O_CREAT | os.O_RDWR, 0o600)
    with suppress(BlockingIOError, FileNotFoundError):
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if os.path.samestat(os.fstat(descriptor), os.stat(path)):  # The last holder may just have removed it.
            return descriptor
    os.close(descriptor)
    return None
