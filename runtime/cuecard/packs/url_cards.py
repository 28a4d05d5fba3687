"""A card that is named by its URL."""

import posixpath
import re
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import unquote, urlsplit

from cuecard.cards.files import MAX_FILE_BYTES, Files
from cuecard.cards.parse import CARD_SUFFIXES
from cuecard.diagnostics import Diagnostic
from cuecard.errors import CardError
from cuecard.packs.fetching import download, public_part
from cuecard.packs.git import Progress
from cuecard.packs.powers import card_powers
from cuecard.packs.preview import NotingEnviron
from cuecard.project.layout import Layout
from cuecard.project.settings import load_settings
from cuecard.registry.entry import Entry, read_card
from cuecard.registry.sources import Origin

_GITHUB_PAGE = re.compile(r"^https://github\.com/([^/]+/[^/]+)/blob/")
_INCLUDE = re.compile(r"(?<!\\)\{\{file(?:_silent)?:")


@dataclass(frozen=True)
class UrlCard:
    shown_url: str
    path: Path
    powers: list[str]


def fetch_card(url: str, layout: Layout, folder: Path, progress: Progress) -> UrlCard:
    """Saves the card in an empty `folder`, so that what was looked at is what runs."""
    content = download(_GITHUB_PAGE.sub(r"https://raw.githubusercontent.com/\1/", url), MAX_FILE_BYTES, progress)
    name = re.sub(r"[^\w.-]", "_", unquote(posixpath.basename(urlsplit(url).path))).lstrip(".")[-100:] or "agent"
    if not name.lower().endswith(CARD_SUFFIXES):
        name += ".md" if len(re.findall(rb"(?m)^(?:\xef\xbb\xbf)?(?:---|\+\+\+)\s*$", content)) > 1 else ".yaml"
    (path := folder / name).write_bytes(content)

    shown, files = public_part(url), Files()
    environ = NotingEnviron(load_settings(layout, files).environ)
    entry = read_card(path, Origin("agent", folder, named_directly=True), layout, files, environ)
    if isinstance(entry, Entry):
        card = entry.card
        reads = {
            "instruction": not entry.foreign and _INCLUDE.search(card.instruction or ""),
            "messages": card.messages,
        }
        for field in (*filter(reads.get, reads), *(at[0] for _, at in card.code())):
            message = f"the card at {shown} cannot use files of this machine"
            help = "save the card and look it over, or install it as part of a pack"
            raise CardError(Diagnostic("url-card-reads-file", message, entry.locate(field), help))
    if entry.errors or not isinstance(entry, Entry):
        raise CardError(*(replace(each, message=f"{shown}: {each.message}") for each in entry.errors))
    return UrlCard(shown, path, list(card_powers(entry, environ.asked)))
