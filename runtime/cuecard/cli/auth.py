"""`auth`: signing in to MCP servers that use OAuth."""

import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated

import typer

from cuecard.cli.options import AgentCards, CardTools, ConfigPath, Env, NoEnv, Where
from cuecard.diagnostics import Diagnostic, did_you_mean, listed
from cuecard.errors import CardError, RunError
from cuecard.terminal.output import write_parts

if TYPE_CHECKING:
    from cuecard.cards.servers import Server

_STATES = {"authorized": "signed in", "not_authorized": "not signed in", "expired": "expired"}


def auth(
    server: Annotated[
        str | None, typer.Argument(help="A server's name or URL. Without it, list where you are signed in.")
    ] = None,
    logout: Annotated[bool, typer.Option("--logout", help="Revoke and forget the server's tokens.")] = False,
    no_browser: Annotated[bool, typer.Option("--no-browser", help="Only print the address to visit.")] = False,
    agent_cards: AgentCards = None,
    card_tools: CardTools = None,
    env: Env = None,
    noenv: NoEnv = False,
    config: ConfigPath = None,
) -> None:
    """Sign in to an MCP server. The tokens go into the system's keyring."""
    import asyncio

    if logout and not server:
        raise typer.BadParameter("--logout needs a server")
    registry = Where(agent_cards, card_tools, env, config, noenv).registry()
    if errors := [*registry.discovery.problems, *registry.config_errors]:
        raise CardError(*errors)
    snapshot = registry.snapshot
    known = dict(snapshot.settings.servers)
    for entry in snapshot.entries.values():
        known |= snapshot.servers_of(entry)
    if not server:
        asyncio.run(
            _list({name: each for name, each in known.items() if each.uses_oauth and "${" not in each.endpoint})
        )
        return
    chosen = _chosen(server, known)
    for variables in (snapshot.settings.variables, *(entry.variables for entry in snapshot.entries.values())):
        variables.require(chosen)
    asyncio.run(_sign_out(chosen) if logout else _sign_in(chosen, not no_browser))


def _chosen(given: str, known: Mapping[str, "Server"]) -> "Server":
    from cuecard.app.servers import server_for

    if given not in known and "://" not in given:
        help = did_you_mean(given, known, f"give its URL, or one of {listed(known)}" if known else "give its URL")
        raise CardError(Diagnostic("unknown-server", f"no MCP server is named `{given}`", None, help))
    server = server_for(given, known)
    # The scopes of a configured server are part of its sign-in.
    same = (each for each in known.values() if each.uses_oauth and each.endpoint == server.endpoint)
    return server if given in known else next(same, server)


async def _list(servers: Mapping[str, "Server"]) -> None:
    from cuecard.tools.mcp.oauth import account_at

    width = max(map(len, servers), default=0)
    for name, server in servers.items():
        status = await account_at(server).status()
        write_parts([(name.ljust(width + 2), "place"), (_STATES[status.state], "text")], sys.stdout)
    if not servers:
        print("No MCP server here is reached by URL without a token of its own.", file=sys.stderr)


async def _sign_in(server: "Server", open_browser: bool) -> None:
    from cuecard.tools.mcp.oauth import has_keyring, sign_in

    def show(url: str) -> None:
        write_parts([("To sign in, open this in a browser on this machine: ", "text"), (url, "place")], sys.stderr)

    in_memory = server.auth is not None and server.auth.persist == "memory"
    if server.uses_oauth and (in_memory or not has_keyring()):
        reason = "`auth.persist` is `memory`" if in_memory else "this system has no keyring that can be used"
        raise RunError(
            f"{reason}, so a sign-in would end with this command. "
            f"Use `/mcp login {server.label}` in the chat, or set the server's `access_token`"
        )
    await sign_in(server, show, open_browser=open_browser)
    write_parts([(f"Signed in to `{server.label}`.", "text")], sys.stderr)


async def _sign_out(server: "Server") -> None:
    from cuecard.tools.mcp.oauth import account_at

    await account_at(server).delete_tokens()
    write_parts([(f"Signed out of `{server.label}`.", "text")], sys.stderr)
