"""`@agent` and `@path` in a message."""

import os
import re
from pathlib import Path

from cuecard.cards.files import absolute
from cuecard.diagnostics import Diagnostic, did_you_mean
from cuecard.errors import CardError
from cuecard.registry.snapshot import Snapshot

_MENTION = re.compile(r'(?<![^\s(])@(?:"([^"\n]+)"|(\S+))')
_CODE = re.compile(r"```.*?(?:```|\Z)|`[^`\n]*`", re.DOTALL)
_PUNCTUATION = ".,;:!?)'\""


def addressee(line: str, snapshot: Snapshot) -> tuple[str | None, str]:
    """The agent that the line begins with, if any, and the rest. A slip in its name must not reach another agent."""
    if not (mention := _MENTION.match(line)):
        return None, line
    word = mention[1] or mention[2]
    if (name := word if word in snapshot.entries else word.rstrip(",:")) in snapshot.entries:
        return name, line[mention.end() :]
    if _file_meant(word, snapshot.layout.workspace):
        return None, line
    help = did_you_mean(name, snapshot.entries, "/agents lists the agents; to send it as text, start with a space")
    raise CardError(Diagnostic("unknown-agent", f"no agent or file is named `{name}`", None, help))


def files_in(text: str, workspace: Path) -> tuple[tuple[str, ...], list[str]]:
    """The files that are mentioned outside code, and the mentions that look like paths and lead to no file."""
    words = dict.fromkeys(quoted or bare for quoted, bare in _MENTION.findall(_CODE.sub(" ", text)))
    meant = {word: _file_meant(word, workspace) for word in words}
    unmet = (word.rstrip(_PUNCTUATION) for word, file in meant.items() if not file)
    return tuple(dict.fromkeys(filter(None, meant.values()))), [word for word in unmet if re.search("[./]", word)]


def _file_meant(word: str, workspace: Path) -> str | None:
    return next((path for path in (word, word.rstrip(_PUNCTUATION)) if os.path.isfile(absolute(path, workspace))), None)
