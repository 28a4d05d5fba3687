import json
import sys
from collections import Counter
from collections.abc import Collection, Sequence
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cuecard.cli.options import AgentCards, CardTools, ConfigPath, Env, McpConfig, NoEnv, Paths, Where
from cuecard.diagnostics import Diagnostic, counted, errors_in, printable, short_path
from cuecard.errors import CardError
from cuecard.terminal.output import report, write_parts

if TYPE_CHECKING:
    from cuecard.registry.entry import Entry
    from cuecard.registry.registry import Registry


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"
    GITHUB = "github"


def check(
    paths: Paths = None,
    agent_cards: AgentCards = None,
    card_tools: CardTools = None,
    env: Env = None,
    noenv: NoEnv = False,
    config: ConfigPath = None,
    mcp_config: McpConfig = None,
    format: Annotated[Format, typer.Option("--format", help="How to print the result.")] = Format.TEXT,
    watch: Annotated[bool, typer.Option("--watch", help="Check again on every save.")] = False,
) -> None:
    """Report every mistake in the cards and the config. Runs no card code and uses no network."""
    try:
        registry = Where(agent_cards, card_tools, env, config, noenv, mcp_config).including(paths).registry()
    except CardError as refusal:
        _print(format, [], refusal.diagnostics)
        raise typer.Exit(1) from None
    diagnostics = _print_state(format, registry)
    if watch:
        import asyncio

        asyncio.run(_watch(format, registry))
    raise typer.Exit(1 if errors_in(diagnostics) else 0)


def summary_of(entry: "Entry") -> dict[str, object]:
    card = entry.card
    return {"name": entry.name, "type": card.type, "path": short_path(entry.path), "description": card.description}


async def _watch(format: Format, registry: "Registry") -> None:
    from cuecard.registry.watcher import Watcher

    async def check_again(suspects: Collection[Path] | None) -> None:
        if registry.scan(suspects) is not None:
            registry.settle(afresh=True)
            _print_state(format, registry)

    await Watcher(registry, check_again).run()


def _print_state(format: Format, registry: "Registry") -> list[Diagnostic]:
    diagnostics = registry.diagnostics(passed_over=True)
    entries = [entry for entry in registry.snapshot.entries.values() if entry.origin.role != "builtin"]
    cards = registry.snapshot.secrets.mask([summary_of(entry) for entry in entries])
    _print(format, cards, diagnostics)
    return diagnostics


def _print(format: Format, cards: Sequence[object], diagnostics: Sequence[Diagnostic]) -> None:
    if format == Format.JSON:
        print(json.dumps({"cards": cards, "diagnostics": [each.as_json() for each in diagnostics]}), flush=True)
        return
    if format == Format.GITHUB:
        for diagnostic in diagnostics:
            print(_annotation(diagnostic))
    else:
        report(diagnostics, sys.stdout)
    counts = Counter(each.severity for each in diagnostics)
    found = ", ".join(counted(counts[kind], kind) for kind in ("error", "warning", "note") if counts[kind])
    role = "error" if counts["error"] else "help"
    write_parts([(f"{counted(len(cards), 'card')} loaded; {found or 'no problems'}", role)], sys.stdout)


def _annotation(diagnostic: Diagnostic) -> str:
    """A GitHub Actions workflow command."""

    def escaped(text: str, special: str = "") -> str:
        return "".join(f"%{ord(char):02X}" if char in f"%\r\n{special}" else char for char in printable(text))

    at = diagnostic.at
    place = f"file={escaped(short_path(at.file), ':,')},line={at.line},col={at.column}," if at else ""
    text = diagnostic.message + (f"\nhelp: {diagnostic.help}" if diagnostic.help else "")
    return f"::{diagnostic.severity.replace('note', 'notice')} {place}title={diagnostic.code}::{escaped(text)}"
