"""The process that waits for commands. Run as `-m ... ADDRESS DESCRIPTOR fork|spawn` by `residents.start`."""

import gc
import os
import select
import socket
import sys
import time
from contextlib import suppress
from pathlib import Path

from cuecard.models.worker.residents import is_own, start, withdraw

IDLE_SECONDS = 600
_LOOK_AROUND_SECONDS = 1


class Resident:
    def __init__(self, path: Path, listener: socket.socket, *, spawning: bool) -> None:
        self._path, self._listener, self._spawning = path, listener, spawning
        self._inode = path.stat().st_ino
        self._environment = dict(os.environ)
        self._idle_seconds = float(os.environ.get("CUECARD_WARM_SECONDS") or IDLE_SECONDS)
        self._children: set[int] = set()

    def run(self) -> None:
        gc.disable()  # Nearly all that imports make is kept, so looking for garbage in it is a fifth of the time lost.
        from cuecard.models.litellm.internals import reserve_for_forking
        from cuecard.models.litellm.rehearsal import rehearsals
        from cuecard.models.worker.child import serve

        self._serve = serve
        self._spawning = self._spawning or not reserve_for_forking()
        unrehearsed, last_busy = list(rehearsals()), time.monotonic()
        while self._is_reachable() and (unrehearsed or time.monotonic() - last_busy < self._idle_seconds):
            # A command that is waiting comes first. The rehearsals are for the ones after it.
            patience = 0 if unrehearsed else min(_LOOK_AROUND_SECONDS, self._idle_seconds)
            if select.select([self._listener], [], [], patience)[0]:
                self._accept()
            elif unrehearsed:
                unrehearsed.pop(0)()
            if self._children or patience == 0:
                last_busy = time.monotonic()
            self._children = {pid for pid in self._children if not os.waitpid(pid, os.WNOHANG)[0]}
        withdraw(self._path, self._inode)

    def _is_reachable(self) -> bool:
        with suppress(OSError):
            return self._path.stat().st_ino == self._inode
        return False

    def _accept(self) -> None:
        with self._listener.accept()[0] as connection:
            if not is_own(connection):
                return
            gc.freeze()  # Or the child's collector would touch, and so copy, every page.
            # A thread does not live on in a fork, and the locks that it held stay held.
            if self._spawning or len(os.listdir("/proc/self/task")) > 1:
                start(self._listener, self._environment, spawning=self._spawning)
            elif pid := os.fork():
                self._children.add(pid)
                return
            self._listener.close()
            gc.set_threshold(20_000)
            gc.enable()
            self._serve(connection)


if __name__ == "__main__":
    address, descriptor, manner = sys.argv[1:]
    Resident(Path(address), socket.socket(fileno=int(descriptor)), spawning=manner == "spawn").run()
    os._exit(0)
