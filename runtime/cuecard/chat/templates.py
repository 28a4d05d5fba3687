"""Prompt templates: `ENV/prompts/NAME.md` is the command `/NAME`. Each is read when it is used."""

import re
from pathlib import Path

from cuecard.cards.files import MAX_FILE_BYTES, read_once
from cuecard.cards.parse import MARKDOWN_SUFFIXES, has_front_matter, read_fields, written
from cuecard.diagnostics import Diagnostic, Span, counted
from cuecard.errors import CardError
from cuecard.terminal.output import one_line

# `$10` and `$1.50` are prices.
_PLACEHOLDER = re.compile(r"(\\?)\$(ARGUMENTS\b|[1-9](?![.,]?\d))")
# Not shlex, to which the apostrophe of "what's" opens a quotation.
_WORD = re.compile(r""""([^"]*)"(?!\S)|'([^']*)'(?!\S)|(\S+)""")


def find(home: Path | None) -> dict[str, Path]:
    paths = sorted((home / "prompts").glob("[!.]*")) if home else ()
    return {"-".join(path.stem.split()): path for path in paths if path.suffix.lower() in MARKDOWN_SUFFIXES}


def summary(path: Path) -> str:
    try:
        description, body = _read(path)
    except CardError as error:
        return f"broken: {error.diagnostics[0].message}"
    return one_line(description or body, 70)


def expand(path: Path, arguments: str) -> str:
    _, body = _read(path)
    words = ["".join(groups) for groups in _WORD.findall(arguments)]
    used = {name for escaped, name in _PLACEHOLDER.findall(body) if not escaped}
    needed = max((int(name) for name in used if name.isdigit()), default=0)
    if len(words) < needed:
        message = f"the template needs {counted(needed, 'argument')}, and got {len(words)}"
        raise CardError(Diagnostic("bad-command", message, Span(path), 'put "quotes" around one that has spaces'))

    def value(found: re.Match[str]) -> str:
        escaped, name = found.groups()
        return f"${name}" if escaped else words[int(name) - 1] if name.isdigit() else arguments

    # Nothing that was typed is dropped.
    unused = "" if "ARGUMENTS" in used else " ".join(words[needed:]) if needed else arguments
    if not body or not (text := f"{_PLACEHOLDER.sub(value, body)}\n\n{unused}".strip()):
        raise CardError(Diagnostic("bad-command", "the template gives an empty message", Span(path)))
    return text


def _read(path: Path) -> tuple[str, str]:
    file = read_once(path, MAX_FILE_BYTES)
    if not has_front_matter(file):
        return "", file.text.strip()
    fields, body = read_fields(file, [])
    return str(written(fields, "description") or ""), str(body or "")
