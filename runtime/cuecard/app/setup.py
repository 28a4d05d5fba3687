"""The options that a runtime was started with, stored with each turn so that another process can go on from it."""

import glob
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from cuecard.cards.files import absolute
from cuecard.cards.models import Card
from cuecard.cards.servers import Server
from cuecard.journal.history import read_turns
from cuecard.journal.store import Journal
from cuecard.project.scripts import Script, read_script

_PATH_LISTS = ("agent_cards", "card_tools", "mcp_config")


def storable(options: Mapping[str, Any], workspace: Path) -> dict[str, Any]:
    """Without what only Python can hold, and without credentials."""

    def source(each: Any) -> Any:
        if isinstance(each, Script):
            return {"path": str(each.path), "values": dict(each.values), "has_message": each.prompt is None}
        return str(absolute(each, workspace))

    stored = {**options, "workspace": str(workspace), "config": options["config"] and source(options["config"])}
    for name in (name for name in _PATH_LISTS if options[name] is not None):
        given = [options[name]] if isinstance(options[name], str | Path | Card) else options[name]
        stored[name] = [source(each) for each in given if not isinstance(each, Card)]
    private = {"access_token", "headers", "env"}
    stored["servers"] = [
        s if isinstance(s, str) else s.model_dump(exclude_unset=True, exclude=private) for s in options["servers"]
    ]
    return stored | {"base_url": None if "@" in (options["base_url"] or "") else options["base_url"]}


def options_of(journal: Journal, session: str) -> dict[str, Any]:
    """Arguments for a Runtime like the one of the session's last turn."""
    stored = [turn.started.data["setup"] for turn in read_turns(journal, session) if "setup" in turn.started.data]
    if not stored:
        row = journal.session(session)
        return options_of(journal, row.forked_from) if row and row.forked_from else {}
    options: dict[str, Any] = journal.data(stored[-1])
    if not (workspace := Path(options["workspace"])).is_dir():  # The project has moved.
        return {}
    for name in _PATH_LISTS:  # A folder may be gone. An unfinished turn has its own copy of the cards.
        options[name] = options[name] and [
            e for e in options[name] if not isinstance(e, str) or glob.glob(e) or Path(e).exists()
        ]
    options["agent_cards"] = options["agent_cards"] and [
        each
        if isinstance(each, str)
        else read_script(Path(each["path"]), each["values"], workspace, has_message=each["has_message"])
        for each in options["agent_cards"]
    ]
    return options | {"servers": [each if isinstance(each, str) else Server(**each) for each in options["servers"]]}
