"""The SDK's client: starting it, keeping it informed and alive, and the meaning of its errors."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import httpx2
import mcp_types
from mcp import Client
from mcp.client.oauth import AuthorizationRequiredError, OAuthError
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from cuecard import __version__
from cuecard.cards.servers import Server
from cuecard.errors import ToolError, cause_of

_MAX_PAGES = 1000
_RELISTEN_SECONDS = 5
_LIST_CHANGES = (mcp_types.ToolListChangedNotification, mcp_types.ResourceListChangedNotification)
# What the SDK says in place of an HTTP status.
_STAND_INS = ("Server returned an error response", "Not Found", "Connection closed")


def client_for(server: Server, transport: Any, probe: bool, on_change: Callable[[], None], **callbacks: Any) -> Client:
    """Enter and leave it in one task; the SDK allows nothing else."""

    async def on_message(message: object) -> None:
        if isinstance(message, _LIST_CHANGES):
            on_change()

    identity = server.implementation.model_dump() if server.implementation else {}
    return Client(
        transport,
        mode="auto" if probe else "legacy",
        client_info=mcp_types.Implementation(**identity or {"name": "cuecard", "version": __version__}),
        message_handler=on_message,
        cache=None,
        # The tool has run. A result that strays from its own schema still tells the model more than an error would.
        validate_tool_results=False,
        **callbacks,
    )


def is_modern(client: Client) -> bool:
    return client.protocol_version in MODERN_PROTOCOL_VERSIONS


async def everything(client: Client, kind: str) -> list[Any]:
    """Every page of `tools`, `prompts`, `resources` or `resource_templates`."""
    if getattr(client.server_capabilities, kind.replace("_template", "")) is None and kind != "tools":
        return []
    items: list[Any] = []
    cursors: set[str | None] = set()
    cursor = None
    while cursor not in cursors:  # The last page has no cursor, like the first.
        if len(cursors) == _MAX_PAGES:
            raise ToolError(f"its list of {kind} has more than the limit of {_MAX_PAGES:,} pages")
        cursors.add(cursor)
        try:
            page = await getattr(client, f"list_{kind}")(cursor=cursor)
        except MCPError as error:
            if error.code != mcp_types.METHOD_NOT_FOUND or isinstance(error, SessionNotFoundError):
                raise
            break
        items += getattr(page, kind)
        cursor = page.next_cursor or None
    return items


async def has_resources(client: Client) -> bool:
    """Servers that have none often claim the capability all the same."""
    if client.server_capabilities.resources:
        with suppress(MCPError, ValueError):
            return bool((await client.list_resources()).resources or await everything(client, "resource_templates"))
    return False


async def listen(client: Client, listening: asyncio.Event, on_change: Callable[[], None]) -> None:
    """A modern server tells of changes only while it is asked to."""
    able = client.server_capabilities
    tools, resources = (bool(each and each.list_changed) for each in (able.tools, able.resources))
    while is_modern(client) and (tools or resources):
        with suppress(Exception):
            async with client.listen(tools_list_changed=tools, resources_list_changed=resources) as changes:
                on_change()  # What happened while no one listened is not told.
                listening.set()
                async for _ in changes:
                    on_change()
        listening.set()
        await asyncio.sleep(_RELISTEN_SECONDS)
    listening.set()


def ping(client: Client) -> Awaitable[object]:
    session = client.session
    return session.send_discover(client.protocol_version) if is_modern(client) else session.send_ping()


def ends_the_connection(error: BaseException) -> bool:
    return isinstance(error, ConnectionClosedError | SessionNotFoundError)


def never_ran(error: BaseException) -> bool:
    return isinstance(error, SessionNotFoundError)


def wants_sign_in(error: BaseException) -> bool:
    return isinstance(_root_of(error), AuthorizationRequiredError)


def describe(error: BaseException, label: str, refusal: str) -> str:
    """`refusal` is the last HTTP error status that the server answered with."""
    match error := _root_of(error):
        case AuthorizationRequiredError(challenge=challenge) if challenge and challenge.insufficient_scope:
            return f"it wants the scope `{' '.join(challenge.scopes)}`: add that to `auth.scope`, and sign in again"
        case AuthorizationRequiredError():
            return (
                f"it needs a sign-in: run `cuecard auth {label}` (in the chat, `/mcp login {label}`), "
                "or set its `access_token`"
            )
        case httpx2.HTTPStatusError(response=response):  # Its own text has the URL, where a key may be.
            return f"HTTP {response.status_code} {response.reason_phrase}"
        case MCPError(message=message) if message in _STAND_INS and refusal:
            return refusal
        case MCPError() | OAuthError():
            return str(error)
    return cause_of(error)


def _root_of(error: BaseException) -> BaseException:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error.__cause__ or error if isinstance(error, ConnectionClosedError) else error
