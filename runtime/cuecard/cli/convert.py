"""`convert`: other tools' agent files, written as cards."""

import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from cuecard.cli.options import ConfigPath, Env, Where
from cuecard.diagnostics import Diagnostic, Span, errors_in, printable, short_path
from cuecard.errors import CardError
from cuecard.terminal.output import report, write_parts

if TYPE_CHECKING:
    from cuecard.registry.entry import Entry
    from cuecard.registry.snapshot import Snapshot


def convert(
    paths: Annotated[list[Path], typer.Argument(readable=False, help="Agent files, folders or globs.")],
    output: Annotated[
        Path | None,
        typer.Option("-o", "--output", help="A folder, a .md file, or - for stdout. [default: ENV/agent-cards]"),
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace cards that are already there.")] = False,
    env: Env = None,
    config: ConfigPath = None,
) -> None:
    """Write other tools' agents as cards. Reads Claude Code, Copilot, opencode and Gemini CLI."""
    from cuecard.cards.placeholders import HOME_NAME
    from cuecard.project.layout import AGENT_CARDS

    registry = Where(paths, [], env, config).registry()
    snapshot, problems = registry.snapshot, registry.diagnostics(passed_over=True)
    if registry.config_errors:
        raise CardError(*registry.config_errors)
    texts = _converted(snapshot, problems)
    report(problems, sys.stderr)
    if not texts:
        raise CardError(Diagnostic("no-cards", "there is nothing to convert", None, "name another tool's agent files"))
    output = output or (snapshot.layout.home or Path(HOME_NAME)) / AGENT_CARDS
    is_single = str(output) == "-" or (output.suffix == ".md" and not output.is_dir())
    if is_single and len(texts) > 1:
        raise typer.BadParameter(f"there are {len(texts):,} agents, so --output must be a folder")
    if str(output) == "-":
        [text] = texts.values()
        sys.stdout.buffer.write((printable(text) if sys.stdout.isatty() else text).encode())
    else:
        targets = [output] if is_single else _targets(list(texts), output)
        _write(dict(zip(targets, texts.values(), strict=True)), list(registry.discovery.found), force)
    raise typer.Exit(1 if errors_in(problems) else 0)


def _converted(snapshot: "Snapshot", problems: list[Diagnostic]) -> dict[str, str]:
    from cuecard.cards.dialects import read_any
    from cuecard.cards.dialects.native import card_text

    texts: dict[str, str] = {}
    links: dict[str, list[str]] = {}
    for name, entry in snapshot.entries.items():
        if entry.origin.role == "builtin":
            continue
        if not entry.foreign:
            message, help = (
                "not converted: it is a card already",
                "another tool's file is known by its folder or `tools`",
            )
            problems.append(Diagnostic("passed-over", message, Span(entry.path), help, "note"))
            continue
        # Read again, so that no variable's value is written out.
        fields, body, _ = read_any(entry.inputs[entry.path], [])
        links[name] = _children(entry, snapshot, links, problems)
        found = {**fields, "agents": links[name], **_models(fields), **_servers(entry, fields, snapshot)}
        texts[name] = card_text({key: value for key, value in found.items() if value or key == "skills"}, body or "")
    return texts


def _children(
    entry: "Entry", snapshot: "Snapshot", links: dict[str, list[str]], problems: list[Diagnostic]
) -> list[str]:
    """Those that are there, less any that would close a cycle, which cards may not form."""
    kept = []
    for child in snapshot.children_of(entry):
        reached = set(waiting := [child.name])
        while waiting:
            waiting += (new := set(links.get(waiting.pop(), ())) - reached)
            reached |= new
        if entry.name in reached:
            message = f"`{child.name}` is left out of the `agents` of `{entry.name}`, since cards cannot form a cycle"
            problems.append(Diagnostic("cycle", message, entry.locate("agents", 0), None, "warning"))
        else:
            kept.append(child.name)
    return kept


def _models(fields: dict[str, Any]) -> dict[str, Any]:
    from cuecard.project.model_names import check_model

    written = (fields.get("model"), *fields.get("fallback_models", ()))
    models = [model for model in written if model and not check_model(model, None, None)]
    return {"model": models[0] if models else None, "fallback_models": models[1:]}


def _servers(entry: "Entry", fields: dict[str, Any], snapshot: "Snapshot") -> dict[str, Any]:
    own = fields.get("mcp_connect", {})
    servers = [name for name in snapshot.servers_of(entry) if name not in own]
    filters = {name: globs for name, globs in fields.get("tools", {}).items() if name in own or name in servers}
    return {"servers": servers, "tools": filters}


def _targets(names: list[str], folder: Path) -> list[Path]:
    """A name may hold anything, and two may differ only in what a file's name cannot."""
    stems: dict[str, str] = {}
    for name in names:
        stem = base = re.sub(r"[^\w-]+", "-", name)[:60].strip("-") or "agent"
        while stem.lower() in stems or stem.lower() == "skill":
            stem = f"{base}-{len(stems) + 1}" if stem == base else f"{stem}-"
        stems[stem.lower()] = stem
    return [folder / f"{stem}.md" for stem in stems.values()]


def _write(cards: dict[Path, str], sources: list[Path], force: bool) -> None:
    from cuecard.cards.dialects.places import dialect_at

    originals = {path.resolve() for path in sources}
    refusals = []
    for path, text in cards.items():
        if dialect := dialect_at(path.absolute()):
            problem, help = f"would be read as a file of {dialect}", "choose another --output"
        elif path.resolve() in originals:
            problem, help = "is one of the files to convert", "choose another --output"
        elif path.exists() and not force and path.read_bytes() != text.encode():
            problem, help = "is already there", "pass --force to replace it"
        else:
            continue
        refusals.append(Diagnostic("not-written", f"nothing was written: `{short_path(path)}` {problem}", None, help))
    if refusals:
        raise CardError(*refusals)
    for path, text in cards.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode())
        write_parts([(printable(f"wrote {short_path(path)}"), "text")], sys.stdout)
