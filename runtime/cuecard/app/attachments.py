from collections.abc import Sequence
from pathlib import Path

from cuecard.cards.content import attached
from cuecard.cards.files import absolute, read_once
from cuecard.messages import Message

MAX_ATTACHMENT_BYTES = 20 * 2**20


def with_files(message: Message, paths: Sequence[str | Path], workspace: Path) -> Message:
    for path in paths:
        file = read_once(absolute(path, workspace), MAX_ATTACHMENT_BYTES).readable()
        message = attached(message, file.content, str(path))
    return message
