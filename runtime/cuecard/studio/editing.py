"""A card's text: how it is coloured, and how it is saved."""

import codecs
import os
import re
import shutil
import tempfile
from pathlib import Path

from pygments.lexers import get_lexer_by_name

from cuecard.cards.files import MAX_FILE_BYTES, File, read_once
from cuecard.messages import well_formed
from cuecard.serve.service import Refusal

_MOST_COLOURED = 50_000
_FRONT_MATTER = re.compile(r"---\n(?:.*\n)*?---\n")


def save(path: Path, text: str, digest: str) -> str:
    """Replaces the version that has this digest and no other, keeping its line ends and mode. Returns the new one."""
    target = path.resolve()
    before = read_once(target, MAX_FILE_BYTES).content
    content = well_formed(text).replace("\r\n", "\n").replace("\n", "\r\n" if b"\r\n" in before else "\n").encode()
    content = (codecs.BOM_UTF8 if before.startswith(codecs.BOM_UTF8) else b"") + content
    if len(content) > MAX_FILE_BYTES:
        raise Refusal(413, "too_large", f"a card may not be larger than {MAX_FILE_BYTES // 2**20} MiB")
    try:
        with tempfile.TemporaryDirectory(prefix=".cuecard-", dir=target.parent) as folder:
            with (draft := Path(folder, "draft")).open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            # Last of all, so that another editor has as little time as can be to come between.
            if read_once(target, MAX_FILE_BYTES).digest != digest:
                raise Refusal(409, "changed_on_disk", "the file has changed on disk since it was loaded")
            if not os.access(target, os.W_OK):
                raise Refusal(403, "cannot_save", "the file is read-only")
            shutil.copymode(target, draft)
            draft.replace(target)
    except OSError as error:
        raise Refusal(500, "cannot_save", f"the file cannot be saved: {error.strerror}") from None
    return File(path, content).digest


def coloured(name: str, text: str) -> list[list[tuple[str, str]]]:
    """For each line, its pieces with their kinds, such as `Name Tag`. A very long text has none."""
    if len(text) > _MOST_COLOURED:
        return []
    front = _FRONT_MATTER.match(text)
    split = len(text) if name.lower().endswith((".yaml", ".yml", ".json")) else front.end() if front else 0
    lines: list[list[tuple[str, str]]] = [[]]
    for language, part in (("yaml", text[:split]), ("markdown", text[split:])):
        for kind, piece in get_lexer_by_name(language, stripnl=False, ensurenl=False).get_tokens(part):
            first, *later = ((" ".join(kind), each) for each in piece.split("\n"))
            lines[-1].append(first)
            lines += ([each] for each in later)
    return lines
