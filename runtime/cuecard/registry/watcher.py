"""Tells a registry's owner when its files may have changed. Events are hints; the files' content decides."""

import asyncio
import logging
import os
from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection, Iterable
from contextlib import aclosing
from pathlib import Path

from cuecard.cards.parse import CARD_SUFFIXES
from cuecard.concurrency import cancelled, preload
from cuecard.registry.registry import Registry

# Is given the known files that may have changed, or None to look at everything.
Refresh = Callable[[Collection[Path] | None], Awaitable[object]]

_QUIET_MS = 8
_BURST_MS = 400
# For what the system does not report, as on network drives or when it has run out of watches.
_SWEEP_SECONDS = 2.0


class Watcher:
    def __init__(self, registry: Registry, refresh: Refresh) -> None:
        self._registry, self._refresh = registry, refresh
        self._plan = _Plan(registry)
        self._outdated = asyncio.Event()
        self._suspects: set[Path] | None = set()
        self._alerted = asyncio.Event()
        self.watching = asyncio.Event()

    async def run(self) -> None:
        listener = asyncio.create_task(self._listen())
        try:
            while True:
                try:
                    async with asyncio.timeout(_SWEEP_SECONDS):
                        await self._alerted.wait()
                except TimeoutError:
                    self._suspects = None
                self._alerted.clear()
                suspects, self._suspects = self._suspects, set()
                await self._refresh(suspects)
                self._replan(suspects)
        finally:
            listener.cancel()
            self._outdated.set()
            await cancelled(listener)

    def _replan(self, suspects: Collection[Path] | None) -> None:
        if (
            suspects is None
            or self._plan.generation != self._registry.files.generation
            or self._plan.links & {*suspects}
        ):
            before, self._plan = self._plan, _Plan(self._registry)
            if before.folders != self._plan.folders:
                self._outdated.set()

    async def _listen(self) -> None:
        await preload("watchfiles")
        from watchfiles import awatch

        logging.getLogger("watchfiles").setLevel(logging.ERROR)
        while True:
            self._outdated.clear()
            # These run once the new watches stand, and cover the moment in which there were none.
            asyncio.get_running_loop().call_soon(self._alert, None)
            asyncio.get_running_loop().call_soon(self.watching.set)
            batches = awatch(
                *self._plan.folders,
                watch_filter=None,
                recursive=False,
                step=_QUIET_MS,
                debounce=_BURST_MS,
                stop_event=self._outdated,
                ignore_permission_denied=True,
            )
            try:
                async with aclosing(batches):
                    async for batch in batches:
                        self._note(path for _, path in batch)
            except (OSError, RuntimeError):  # A folder went away, or no watch is to be had: the sweeps go on.
                await asyncio.sleep(0.2 if self._plan.folders != _Plan(self._registry).folders else _SWEEP_SECONDS)

    def _note(self, paths: Iterable[str]) -> None:
        for path in paths:
            if path in self._plan.folders:
                self._outdated.set()  # A folder that is made anew can even have its old inode.
            elif path in self._plan.files:
                self._alert(self._plan.files[path])
            elif self._plan.could_matter(path):
                self._alert(None)

    def _alert(self, suspects: Iterable[Path] | None) -> None:
        self._suspects = None if suspects is None or self._suspects is None else self._suspects.union(suspects)
        self._alerted.set()


class _Plan:
    """What to watch, by real path. Only folders are watched: a watch on a file ends with its first atomic save."""

    def __init__(self, registry: Registry) -> None:
        self.generation = registry.files.generation
        self.files: dict[str, list[Path]] = defaultdict(list)
        self.links: set[Path] = set()
        # With their inodes, so that a folder that was replaced makes a different plan.
        self.folders: dict[str, int] = {}
        self._on_the_way: set[str] = set()
        # Folders whose list of names is itself an input.
        self._listed: set[str] = set()
        self._real: dict[str, str] = {}
        self._card_folders = {self._add_folder(str(folder)) for folder in registry.discovery.folders}
        for path in registry.files.paths:
            folder, name = os.path.split(path)
            self.files[os.path.join(self._add_folder(folder), name)].append(path)
            if registry.files.read(path).is_folder:
                self._listed.add(self._add_folder(str(path)))
            elif os.path.islink(path):
                self.links.add(path)
                self.files[target := os.path.realpath(path)].append(path)
                self._add_folder(os.path.dirname(target))

    def could_matter(self, path: str) -> bool:
        if path in self._on_the_way or os.path.dirname(path) in self._listed:
            return True
        is_card = path.lower().endswith(CARD_SUFFIXES)
        return os.path.dirname(path) in self._card_folders and (is_card or os.path.isdir(path))

    def _add_folder(self, folder: str) -> str:
        if folder not in self._real:
            real = self._real[folder] = os.path.realpath(folder) if "\0" not in folder else os.sep
            parent, name = os.path.split(folder)
            try:
                self.folders[real] = os.stat(real).st_ino
            except OSError:
                self._on_the_way.add(real)
                self._add_folder(os.path.dirname(real))
            if os.path.islink(folder):
                self._on_the_way.add(os.path.join(self._add_folder(parent), name))
        return self._real[folder]
