"""Where the built-in tools work, and what they must keep out of."""

import os
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from cuecard.cards.files import absolute
from cuecard.errors import ToolError
from cuecard.project.config import Shell
from cuecard.project.layout import JOURNAL_NAME, SECRETS_NAMES
from cuecard.secrets import Secrets
from cuecard.tools.rules import Access, Rules, Subject, matching

_PRIVATE_NAMES = (*SECRETS_NAMES, ".env")
_SAMPLES = (".example", ".sample", ".template")


@dataclass(frozen=True)
class Workspace:
    root: Path
    # The card's `cwd`. Relative paths start here, and it counts as a part of the workspace.
    cwd: Path
    # The secrets files and the journal, which might also be reached under other names.
    private: Collection[Path]
    rules: Rules
    secrets: Secrets
    shell: Shell

    def real(self, path: object) -> Path:
        return Path(os.path.realpath(absolute(str(path), self.cwd)))

    def resolve(self, path: str) -> Path:
        """The real place of a path that a file tool may use."""
        real = self.real(path)
        if not self.holds(real):
            raise ToolError(f"`{path}` is outside the workspace, {self.root}")
        if self.is_private(real):
            raise ToolError(f"`{path}` holds secrets or the journal, and no file tool may open it")
        return real

    def holds(self, real: Path) -> bool:
        return any(real.is_relative_to(os.path.realpath(folder)) for folder in (self.root, self.cwd))

    def is_private(self, real: Path) -> bool:
        if has_private_name(real.name):
            return True
        for private in self.private:
            with suppress(OSError):
                if os.path.samefile(real, private):
                    return True
        return False

    def shown(self, real: Path) -> str:
        """The path as a later call can give it."""
        return os.path.relpath(real, os.path.realpath(self.cwd))

    def subject(self, real: Path) -> Subject:
        relative = os.path.relpath(real, os.path.realpath(self.root))
        return matching(relative, f"./{relative}", str(real), *([f"{relative}/"] if real.is_dir() else []))

    def reading(self, path: object) -> Access:
        return Access([self.subject(self.real(path))], [matching(os.path.normpath(str(path)))])


def has_private_name(name: str) -> bool:
    name = name.lower()
    return name in _PRIVATE_NAMES or (name.startswith((JOURNAL_NAME, ".env.")) and not name.endswith(_SAMPLES))
