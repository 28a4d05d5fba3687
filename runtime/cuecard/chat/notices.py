"""What the chat itself says: at the start, after a reload, and when something fails."""

from collections.abc import Iterable, Iterator

from cuecard import __version__
from cuecard.app import Runtime
from cuecard.diagnostics import Diagnostic, counted
from cuecard.errors import CardError, CuecardError, cause_of
from cuecard.events import Reloaded

Parts = Iterator[tuple[str, str]]
_MOST_NAMED = 4
_MOST_DIAGNOSTICS = 3


def greeting(runtime: Runtime, attachments: list[str]) -> Parts:
    yield f"cuecard {__version__}", "place"
    edits = "saved edits are live" if runtime.watch else "/reload reads edits"
    yield f" · {counted(len(runtime.snapshot.entries), 'card')} · {edits} · /help", "quiet"
    if attachments:
        yield f"\nyour first message will bring {', '.join(attachments)}", "quiet"


def failure(error: Exception) -> Parts:
    if isinstance(error, CardError):
        yield from diagnosed(error.diagnostics)
        return
    yield "error", "error"
    yield f": {cause_of(error)}", "text"
    if not isinstance(error, CuecardError | OSError):
        yield "\nThis is a bug in cuecard.", "text"


def diagnosed(diagnostics: Iterable[Diagnostic]) -> Parts:
    for number, diagnostic in enumerate(diagnostics):
        yield "\n" if number else "", "text"
        yield from diagnostic.parts()


class ReloadNotices:
    """One line a reload. A diagnostic follows when it is new, and not again with every later save."""

    def __init__(self, runtime: Runtime) -> None:
        self._told = set(map(_identity, runtime.diagnostics))
        self._held_back = tuple(runtime.live.registry.held_back)

    def tell(self, event: Reloaded) -> Parts:
        # A reload that changes nothing was asked for, so it tells all.
        news = [each for each in event.diagnostics if _identity(each) not in self._told]
        if not (news or event.changes or self._held_back != event.held_back):
            news = [each for each in event.diagnostics if each.severity != "warning"]
        mended = [file for file in self._held_back if file not in event.held_back]
        self._told, self._held_back = set(map(_identity, event.diagnostics)), event.held_back
        news.sort(key=lambda each: each.severity != "error")
        if event.changes or not event.held_back:
            yield "↻ ", "good"
            yield _some(event.changes) or (f"{_some(mended)}: mended" if mended else "nothing has changed"), "good"
        if event.held_back:
            yield " · " if event.changes else "↻ ", "caution"
            yield f"held back: {_some(event.held_back)}", "caution"
        if news:
            yield "\n", "text"
            yield from diagnosed(news[:_MOST_DIAGNOSTICS])
        if len(news) > _MOST_DIAGNOSTICS:
            yield f"\nand {len(news) - _MOST_DIAGNOSTICS:,} more, which `cuecard check` shows", "quiet"


def _identity(diagnostic: Diagnostic) -> object:
    # Without the line, which moves when the text above it is edited.
    return diagnostic.code, diagnostic.message, diagnostic.at and diagnostic.at.file


def _some(items: Iterable[str]) -> str:
    items = list(items)
    more = f"; and {len(items) - _MOST_NAMED:,} more" if len(items) > _MOST_NAMED else ""
    return "; ".join(items[:_MOST_NAMED]) + more
