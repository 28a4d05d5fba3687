"""The options that a runtime was started with, stored with each turn so that another process can go on from it."""

import glob
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from cuecard.cards.files import absolute
from cuecard.cards.models import Card
from cuecard.cards.servers import Server
from cuecard.journal.history import read_turns
from cuecard.journal.store import Journal
from cuecard.project.layout import Layout
from cuecard.project.scripts import Script, read_script

_PATH_LISTS = ("agent_cards", "card_tools", "mcp_config")


def storable(options: Mapping[str, Any], layout: Layout) -> dict[str, Any]:
    """Without what only Python can hold, and without credentials."""
    workspace, home = layout.workspace, layout.home

    def source(each: Any) -> Any:
        if isinstance(each, Script):
            return {"path": str(each.path), "values": dict(each.values), "has_message": each.prompt is None}
        return str(absolute(each, workspace))

    stored = {**options, "workspace": str(workspace), "config": options["config"] and source(options["config"])}
    # So that in a copy of the project, the copy is what is worked on.
    stored["home"] = (
        str(home.relative_to(workspace)) if home and home.is_relative_to(workspace) and ".." not in home.parts else None
    )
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
    old, home = Path(options["workspace"]), options.pop("home")
    workspace = (
        Path(os.path.normpath(journal.path.parent / os.path.relpath(".", home))) if journal.path and home else old
    )
    workspace = workspace if workspace.is_dir() else Path.cwd()

    def source(each: Any) -> Any:
        """None for what has gone. An unfinished turn has its own copy of the cards."""
        path = rebased(each if isinstance(each, str) else each["path"], old, workspace)
        if not (path.exists() or glob.glob(str(path))):
            return None
        return (
            path
            if isinstance(each, str)
            else read_script(path, each["values"], workspace, has_message=each["has_message"])
        )

    options |= {name: [*filter(None, map(source, options[name]))] for name in _PATH_LISTS if options[name]}
    options |= {"workspace": workspace, "config": options["config"] and rebased(options["config"], old, workspace)}
    return options | {"servers": [each if isinstance(each, str) else Server(**each) for each in options["servers"]]}


def rebased(path: str, old: Path, new: Path) -> Path:
    return new / Path(path).relative_to(old) if Path(path).is_relative_to(old) else Path(path)
