"""How a command gets at the journal, and at a Runtime like the one that wrote a session."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cuecard.journal.store import Journal


@contextmanager
def opened(env: Path | None, config: Path | None = None, *, create: bool = False) -> Iterator["Journal"]:
    """Only looking leaves no file behind."""
    from cuecard.journal.store import Journal
    from cuecard.project.layout import JOURNAL_NAME
    from cuecard.project.settings import find_layout

    home = find_layout(Path.cwd(), env, config, use_home=True).home
    assert home
    path = home / JOURNAL_NAME
    with closing(Journal(path if create or path.exists() else None)) as journal:
        yield journal


def like_session(journal: "Journal", session: str, given: dict[str, Any]) -> dict[str, Any]:
    """The session's own options, under those that were given now. Rules and servers add up."""
    from cuecard.app.setup import options_of

    options = options_of(journal, session)
    for name, value in given.items():
        if name in ("allow", "servers", "exclude_tools"):
            options[name] = [*options.get(name, ()), *value]
        elif name == "hooks":
            options[name] = value and options.get(name, True)
        elif value or name not in options:
            options[name] = value
    return options | {"env": journal.path and journal.path.parent}
