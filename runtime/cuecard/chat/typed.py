"""What was typed in earlier chats of this project."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from prompt_toolkit.history import FileHistory, History, InMemoryHistory

from cuecard.app import Runtime
from cuecard.journal.store import create_private
from cuecard.project.layout import JOURNAL_NAME


def typed_history(runtime: Runtime) -> History:
    home = runtime.snapshot.layout.home
    return _Private(home / f"{JOURNAL_NAME}-typed", runtime) if home else InMemoryHistory()


class _Private(FileHistory):
    """A folder that cannot be written to only makes it forget."""

    def __init__(self, path: Path, runtime: Runtime) -> None:
        super().__init__(path)
        self._path, self._runtime = path, runtime

    def load_history_strings(self) -> Iterable[str]:
        with suppress(OSError):
            return super().load_history_strings()
        return ()

    def store_string(self, string: str) -> None:
        with suppress(OSError):
            create_private(self._path)
            super().store_string(self._runtime.snapshot.secrets.mask(string))
