"""`cuecard cards`."""

import shlex
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cuecard.cli.options import ConfigPath, Env, Where
from cuecard.diagnostics import printable, short_path

if TYPE_CHECKING:
    from cuecard.terminal.packs import PackCommands

app = typer.Typer(help="Install, update and publish packs of cards.", rich_markup_mode=None)

PackOption = Annotated[
    str | None, typer.Option("--pack", "--card-pack", help="Install this pack if it is absent, and start its agent.")
]
RegistryOption = Annotated[
    str | None, typer.Option("--registry", "--pack-registry", help="Where packs are listed: a URL, a folder or a file.")
]
Yes = Annotated[
    bool, typer.Option("-y", "--yes", help="Agree to what a pack or a URL card can do, without a question.")
]
Force = Annotated[bool, typer.Option("--force", help="Replace files that are edited or not the pack's; keep copies.")]
Installed = Annotated[str, typer.Argument(metavar="PACK", help="An installed pack's name or number.")]


@contextmanager
def with_remote_cards(
    where: Where, pack: str | None, registry: str | None, *, yes: bool
) -> Iterator[tuple[Where, str | None]]:
    """Where the cards are once the pack is installed and URLs are fetched, and the pack's own agent."""
    if not pack and not where.urls:
        yield where, None
        return
    import tempfile

    from cuecard.cli.pack_console import Console

    with tempfile.TemporaryDirectory(prefix="cuecard-") as scratch:
        console = Console(where, yes=yes)
        console.with_urls(Path(scratch))
        agent = console.with_pack(pack, registry) if pack else None
        yield console.where, agent


def _commands(context: typer.Context) -> "AbstractContextManager[PackCommands]":
    """The shared options may stand before or after the subcommand."""
    from cuecard.cli.pack_console import Console

    outer = context.parent.params if context.parent else {}
    given = outer | {name: value for name, value in context.params.items() if value}
    where = Where(None, None, given.get("env"), given.get("config"))
    return Console(where, yes=bool(given.get("yes"))).commands(given.get("registry"))


@app.callback(invoke_without_command=True)
def _cards(context: typer.Context, registry: RegistryOption = None, env: Env = None, config: ConfigPath = None) -> None:
    if not context.invoked_subcommand:
        list_packs(context)


@app.command("list")
def list_packs(context: typer.Context, env: Env = None, config: ConfigPath = None) -> None:
    """List the installed packs."""
    with _commands(context) as commands:
        commands.show_installed()


@app.command()
def search(
    context: typer.Context,
    words: Annotated[list[str] | None, typer.Argument(help="Words of a name or a description.")] = None,
    registry: RegistryOption = None,
    env: Env = None,
    config: ConfigPath = None,
) -> None:
    """List the packs of the registries."""
    with _commands(context) as commands:
        commands.search(words or ())


@app.command()
def readme(
    context: typer.Context,
    pack: Annotated[str | None, typer.Argument(help="Installed or not.")] = None,
    registry: RegistryOption = None,
    env: Env = None,
    config: ConfigPath = None,
) -> None:
    """Print a pack's README."""
    with _commands(context) as commands:
        commands.readme(pack)


@app.command()
def add(
    context: typer.Context,
    source: Annotated[
        str, typer.Argument(help="A name in a registry, a git URL[#REF[:PATH]], a folder or an archive.")
    ],
    ref: Annotated[str | None, typer.Option("--ref", help="A branch, a tag or a commit.")] = None,
    path: Annotated[str | None, typer.Option("--path", help="The pack's folder in the repository or archive.")] = None,
    force: Force = False,
    yes: Yes = False,
    registry: RegistryOption = None,
    env: Env = None,
    config: ConfigPath = None,
) -> None:
    """Install a pack, after showing what it can do."""
    with _commands(context) as commands:
        commands.add(source, ref, path, force=force)


@app.command()
def update(
    context: typer.Context,
    pack: Annotated[str | None, typer.Argument(help="A name, a number or `all`.")] = None,
    force: Force = False,
    yes: Yes = False,
    registry: RegistryOption = None,
    env: Env = None,
    config: ConfigPath = None,
) -> None:
    """Update a pack. With none named, only say which have changed."""
    with _commands(context) as commands:
        commands.update(pack, force=force)


@app.command()
def remove(
    context: typer.Context,
    pack: Installed,
    force: Force = False,
    yes: Annotated[bool, typer.Option("-y", "--yes", hidden=True)] = False,
    env: Env = None,
    config: ConfigPath = None,
) -> None:
    """Remove a pack."""
    with _commands(context) as commands:
        commands.remove(pack, force=force)


@app.command()
def sync(
    context: typer.Context, force: Force = False, yes: Yes = False, env: Env = None, config: ConfigPath = None
) -> None:
    """Install exactly the packs that cards.lock pins."""
    with _commands(context) as commands:
        commands.sync(force=force)


@app.command()
def new(folder: Annotated[Path, typer.Argument(help="Its last part is the pack's name.")]) -> None:
    """Start a pack of your own."""
    from cuecard.packs.authoring import new_pack

    for path in new_pack(folder := folder.resolve()):
        print(printable(f"created  {short_path(path)}"))
    print(printable(f"\nWork on it live: cuecard go --agent-cards {shlex.quote(short_path(folder / 'agent-cards'))}"))


@app.command()
def publish(
    context: typer.Context,
    pack: Annotated[str, typer.Argument(help="An installed pack; or, with --registry, a pack's folder.")],
    message: Annotated[str | None, typer.Option("-m", "--message", help="The commit's message.")] = None,
    push: Annotated[bool, typer.Option("--push/--no-push", help="Push the commit.")] = True,
    temp_dir: Annotated[
        Path | None, typer.Option("--temp-dir", exists=True, file_okay=False, help="Where to clone the repository.")
    ] = None,
    keep_temp: Annotated[bool, typer.Option("--keep-temp", help="Keep the clone.")] = False,
    registry: RegistryOption = None,
    env: Env = None,
    config: ConfigPath = None,
) -> None:
    """Commit a pack. Your edits go to where it came from; a pack's folder goes to a registry."""
    from cuecard.packs.authoring import Publisher

    with _commands(context) as commands:
        publisher = Publisher(commands.packs, message=message, push=push, temp_dir=temp_dir, keep_temp=keep_temp)
        for line in publisher.publish(pack):
            commands.say([(line, "help")])
