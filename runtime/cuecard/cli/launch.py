"""The options of a run, which `go` and `run` share, and the Runtime that they make."""

import shlex
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from cuecard.diagnostics import Diagnostic
from cuecard.errors import CardError

if TYPE_CHECKING:
    from cuecard.cards.servers import Server


def _many(flag: str, help: str, metavar: str) -> Any:
    return typer.Option(flag, help=help, metavar=metavar)


Message = Annotated[str | None, typer.Option("-m", "--message", help="Send this, print the answer and exit.")]
Attach = Annotated[list[Path] | None, typer.Option("-a", "--attach", help="A text file, image or PDF to send too.")]
BaseUrl = Annotated[str | None, typer.Option("--base-url", help="The address of the model's API.")]
Quiet = Annotated[bool, typer.Option("-q", "--quiet", help="Print only the answer, and errors.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print events as JSON Lines instead.")]
SchemaFile = Annotated[Path | None, typer.Option("--json-schema", help="A JSON Schema that the answer must fit.")]
Timeout = Annotated[float | None, typer.Option("-t", "--timeout", min=0, help="Give up after this many seconds.")]
Shell = Annotated[bool, typer.Option("-x", "--shell", help="Give the start agent the shell and file tools.")]
NoSession = Annotated[bool, typer.Option("--no-session", help="Save nothing of this run.")]
NoHooks = Annotated[bool, typer.Option("--no-hooks", help="Run no hooks.")]
Allow = Annotated[list[str] | None, _many("--allow", "Run these calls without asking: 'execute(git diff *)'.", "RULE")]
Tools = Annotated[list[str] | None, _many("--tools", "Offer only these tools. * matches anything.", "A,B")]
ExcludeTools = Annotated[list[str] | None, _many("--exclude-tools", "Never offer these tools.", "A,B")]
Servers = Annotated[list[str] | None, _many("--servers", "Configured MCP servers for the start agent.", "A,B")]
Urls = Annotated[list[str] | None, _many("--url", "An MCP server over HTTP.", "URL")]
Npx = Annotated[list[str] | None, _many("--npx", "An MCP server from npm, with its arguments.", "PACKAGE")]
Uvx = Annotated[list[str] | None, _many("--uvx", "An MCP server from PyPI, with its arguments.", "PACKAGE")]
Stdio = Annotated[list[str] | None, _many("--stdio", "An MCP server's command line.", "COMMAND")]
Auth = Annotated[str | None, typer.Option("--auth", metavar="TOKEN", help="A bearer token for each --url.")]


def names(lists: Sequence[str] | None) -> list[str]:
    return [name.strip() for each in lists or () for name in each.split(",") if name.strip()]


def tool_options(
    shell: bool, allow: list[str] | None, tools: list[str] | None, exclude_tools: list[str] | None, no_hooks: bool
) -> dict[str, Any]:
    narrowed = {"tools": None if tools is None else names(tools), "exclude_tools": names(exclude_tools)}
    return {"shell": shell, "allow": allow or (), "hooks": not no_hooks, **narrowed}


def servers_from(
    urls: list[str] | None, token: str | None, npx: list[str] | None, uvx: list[str] | None, stdio: list[str] | None
) -> list["Server"]:
    from pydantic import ValidationError

    from cuecard.cards.servers import Server

    if token and not urls:
        raise typer.BadParameter("--auth needs --url")
    wanted: list[dict[str, Any]] = [{"url": url, "access_token": token} for url in names(urls)]
    commands = (*(f"npx -y {each}" for each in npx or ()), *(f"uvx {each}" for each in uvx or ()), *(stdio or ()))
    servers: dict[str, Server] = {}
    for settings in (*wanted, *({"target": command} for command in commands)):
        try:
            server = Server.model_validate(settings)
        except ValidationError as error:
            raise typer.BadParameter(
                f"{shlex.quote(next(iter(settings.values())))}: {error.errors()[0]['msg']}"
            ) from None
        if server.label in servers:  # Such as two that `python` starts.
            server = Server.model_validate(settings | {"name": f"{server.label}{len(servers) + 1}"})
        servers[server.label] = server
    return list(servers.values())


def read_schema(path: Path | None) -> dict[str, Any] | None:
    if path is None:
        return None
    from cuecard.cards.files import Files
    from cuecard.cards.models import AgentCard
    from cuecard.cards.nodes import Map
    from cuecard.cards.validation import validate
    from cuecard.cards.yaml_tree import parse_yaml

    file = Files().read(path.absolute())
    problems: list[Diagnostic] = []
    schema = parse_yaml(file, problems)
    card = validate(AgentCard, Map.at({"output_schema": schema}, schema.place), problems, "the schema")
    if problems or not card:
        raise CardError(*problems)
    return card.output_schema


def require_extra(command: str, modules: tuple[str, ...]) -> None:
    """For a command whose packages come with the extra of the same name."""
    if not all(map(find_spec, modules)):
        help = f"install them: pip install 'cuecard[{command}]'"
        raise CardError(Diagnostic("missing-extra", f"`cuecard {command}` needs more packages", None, help))
