"""The snapshot that a turn began on, from the copy of its cards in the journal."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from types import MappingProxyType

from cuecard.cards.files import File, Files
from cuecard.diagnostics import Diagnostic, errors_in
from cuecard.errors import CardError
from cuecard.registry.entry import Draft, read_card
from cuecard.registry.settle import Settlement, settle
from cuecard.registry.snapshot import Snapshot
from cuecard.registry.sources import Origin


def restore(now: Snapshot, cards: Mapping[Path, Origin], texts: Mapping[Path, str]) -> Snapshot:
    """The config and its secrets are today's, as are cards that were not read from a card's file."""
    files = Files()
    for path, text in texts.items():
        files.pin(File(path, text.encode(errors="surrogateescape")))
    adopted = {entry.path: entry for entry in now.entries.values() if entry.is_adopted}
    drafts: dict[Path, Draft] = {}
    for path, origin in cards.items():
        if path in adopted or path in texts:
            drafts[path] = adopted.get(path) or read_card(path, origin, now.layout, files, now.settings.environ)
    nothing = Settlement(replace(now, entries=MappingProxyType({})), {}, {}, [])
    restored = settle(drafts, now.settings, nothing)
    if restored.held_back or len(drafts) < len(cards):
        reasons = errors_in(each for reasons in restored.held_back.values() for each in reasons)
        help = "give the runtime the cards and servers that it had, or send a new message"
        raise CardError(
            *reasons, Diagnostic("cannot-resume", "the cards of the unfinished turn cannot be loaded", None, help)
        )
    return restored.snapshot
