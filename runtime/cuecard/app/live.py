"""The live cards of a runtime, and how an edit gets to be one of them."""

import asyncio
from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path

from cuecard.cards.files import File
from cuecard.cards.models import ModelCard
from cuecard.cards.servers import Server
from cuecard.diagnostics import Diagnostic, errors_in
from cuecard.engine.compiler import Compiler
from cuecard.engine.loading import load_code
from cuecard.engine.toolkit import Policy, Resources
from cuecard.errors import CardError
from cuecard.events import Listener, Reloaded
from cuecard.project.endpoints import ModelChoice
from cuecard.registry.changes import describe, renames
from cuecard.registry.entry import Entry
from cuecard.registry.protected import first_to_go_live
from cuecard.registry.registry import Registry
from cuecard.tools.mcp.pool import ServerPool

# An editor that truncates a file and then writes it has not broken it.
_SAVE_SECONDS = 0.08


class LiveCards:
    def __init__(
        self,
        registry: Registry,
        models: ModelChoice,
        policy: Policy,
        emit: Listener,
        on_rename: Callable[[str, str], None],
        extra_servers: Callable[[], Iterable[Server]],
    ) -> None:
        self.registry, self._emit, self._on_rename = registry, emit, on_rename
        pool = ServerPool(registry.layout.workspace, lambda: self._servers_in_use() | self._identities(extra_servers()))
        self.resources = Resources(pool, policy, partial(first_to_go_live, registry))
        self.compiler = Compiler(registry.snapshot, models, self.resources)
        self._lock = asyncio.Lock()
        self._next_scan: asyncio.Task[None] | None = None
        self._told_errors = errors_in(registry.diagnostics())
        self._in_use: tuple[object, set[str]] = (None, set())

    async def reload(self) -> Reloaded:
        async with self._lock:
            report = await self._apply(None, retry=True) or self._report(())
            self._tell(report)
            return report

    async def catch_up(self) -> None:
        """Make sure that every save that has returned is live or held back. Those who wait together share a scan."""
        self._next_scan = self._next_scan or asyncio.create_task(self._scan_for_all())
        await asyncio.shield(self._next_scan)

    async def _scan_for_all(self) -> None:
        async with self._lock:
            self._next_scan = None  # Whoever comes later may have saved later.
            self._tell_if_news(await self._apply(None))

    async def on_file_event(self, suspects: Collection[Path] | None) -> None:
        async with self._lock:
            report = await self._apply(suspects)
            if report and errors_in(report.diagnostics) not in ([], self._told_errors):
                await asyncio.sleep(_SAVE_SECONDS)
                if later := await self._apply(None):
                    report = later.model_copy(update={"changes": (*report.changes, *later.changes)})
            self._tell_if_news(report)

    def _tell_if_news(self, report: Reloaded | None) -> None:
        if report and (report.changes or errors_in(report.diagnostics) != self._told_errors):
            self._tell(report)

    def _tell(self, report: Reloaded) -> None:
        self._told_errors = errors_in(report.diagnostics)
        self._emit(report)

    async def _apply(self, suspects: Collection[Path] | None, *, retry: bool = False) -> Reloaded | None:
        # Shielded: once files have been scanned they count as seen, so stopping halfway would lose the edit.
        work = asyncio.ensure_future(self._scan_and_settle(suspects, retry))
        try:
            return await asyncio.shield(work)
        except asyncio.CancelledError:
            await asyncio.wait([work])
            self._tell_if_news(work.result())
            raise

    async def _scan_and_settle(self, suspects: Collection[Path] | None, retry: bool) -> Reloaded | None:
        registry, old = self.registry, self.registry.snapshot
        try:
            changed = registry.scan(suspects, retry=retry)
        except CardError as refusal:
            return Reloaded(snapshot=old.digest, held_back=("every file",), diagnostics=refusal.diagnostics)
        if changed is None:
            return None
        for entry in changed:
            if errors := await self._try_out(entry):
                registry.reject(entry, errors)
        registry.settle()
        new = registry.snapshot
        if new is old:
            return self._report(())
        self.compiler = Compiler(new, replace(self.compiler.models, settings=new.settings), self.resources)
        self.resources.servers.prune()
        for before, after in renames(old, new).items():
            self._on_rename(before, after)
        return self._report(tuple(describe(old, new)))

    async def _try_out(self, entry: Entry) -> list[Diagnostic]:
        """Finds the faults that `check` cannot, before a conversation does."""
        card, before = entry.card, self.registry.snapshot.entries.get(entry.name)
        try:
            if before and (lost := _lost_modules(before, entry)):  # An import inside a function would fail only later.
                lost[0].readable(entry.locate("function_tools"))
            if entry.code and (before is None or _code_of(before) != _code_of(entry)):
                await load_code(entry, self.resources.code, hooks=self.resources.policy.hooks)
            if (
                before
                and not entry.foreign
                and isinstance(card, ModelCard)
                and card.model not in (None, getattr(before.card, "model", None))
            ):
                entry.variables.require(card.model)
                self.compiler.models.name_for(card.model)
        except CardError as error:
            return [replace(each, at=each.at or entry.locate("model")) for each in error.diagnostics]
        return []

    def _report(self, changes: tuple[str, ...]) -> Reloaded:
        registry = self.registry
        return Reloaded(
            snapshot=registry.snapshot.digest,
            changes=changes,
            held_back=tuple(registry.held_back),
            diagnostics=tuple(registry.diagnostics()),
        )

    def _servers_in_use(self) -> set[str]:
        snapshot = self.registry.snapshot
        if self._in_use[0] is not snapshot:
            entries = (entry for entry in snapshot.entries.values() if entry.has_links)
            self._in_use = (
                snapshot,
                self._identities(s for entry in entries for s in snapshot.servers_of(entry).values()),
            )
        return self._in_use[1]

    def _identities(self, servers: Iterable[Server]) -> set[str]:
        return {self.registry.snapshot.settings.as_configured(server).identity for server in servers}


def _code_of(entry: Entry) -> object:
    return {spec: [file.digest for file in code.modules.values()] for spec, code in entry.code.items()}


def _lost_modules(before: Entry, now: Entry) -> list[File]:
    """Modules that the code still imports, and that are there no more."""
    had, has = (
        {name: file for code in each.code.values() for name, file in code.modules.items()} for each in (before, now)
    )
    return [now.inputs[file.path] for name, file in had.items() if name not in has and file.path in now.inputs]
