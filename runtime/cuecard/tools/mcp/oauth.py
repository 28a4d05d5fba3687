"""Signing in to a server, and the tokens that come of it. A run only uses tokens; it never opens a browser."""

import threading
import webbrowser
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, suppress
from functools import partial

import httpx2
from mcp.client.oauth import (
    Challenge,
    InMemoryOAuthStore,
    OAuthApp,
    OAuthError,
    ServerSettings,
    StoreKey,
    UserAuth,
    authorize_in_browser,
)

from cuecard.cards.servers import Auth, Server
from cuecard.concurrency import in_thread
from cuecard.diagnostics import Diagnostic
from cuecard.errors import CardError, RunError, cause_of

_SERVICE = "cuecard"
# For as long as the program runs.
_memory = InMemoryOAuthStore()
_writing = threading.Lock()


class _KeyringStore:
    """Tokens in the system's keyring, if it has one that works. The rest, such as a sign-in under way, in memory."""

    async def get(self, key: StoreKey) -> str | None:
        return await _memory.get(key) or (await in_thread(partial(_read, key)) if key.kind == "tokens" else None)

    async def compare_and_set(self, key: StoreKey, expected: str | None, value: str | None, ttl: int | None) -> bool:
        if key.kind == "tokens" and not await _memory.get(key):
            from keyring.errors import KeyringError

            with suppress(KeyringError):
                return await in_thread(partial(_swap, key, expected, value))
            expected = None
        return await _memory.compare_and_set(key, expected, value, ttl)


def _read(key: StoreKey) -> str | None:
    import keyring

    with suppress(keyring.errors.KeyringError):
        return keyring.get_password(_SERVICE, str(key))
    return None


def _swap(key: StoreKey, expected: str | None, value: str | None) -> bool:
    import keyring

    with _writing:
        if keyring.get_password(_SERVICE, str(key)) != expected:
            return False
        if value is None:
            keyring.delete_password(_SERVICE, str(key))
        else:
            keyring.set_password(_SERVICE, str(key), value)
        return True


def has_keyring() -> bool:
    import keyring

    try:
        keyring.get_password(_SERVICE, "probe")
    except keyring.errors.KeyringError:
        return False
    return True


def account_at(server: Server) -> UserAuth:
    if not server.uses_oauth:
        help = "OAuth is for a server with a URL, no `access_token` or `Authorization` header, and no `auth: false`"
        raise CardError(Diagnostic("bad-value", f"`{server.label}` has no sign-in", None, help))
    auth = server.auth or Auth()
    path = (auth.redirect_path or "{issuer_hash}/callback").removeprefix("/")
    try:
        settings = ServerSettings(
            scopes=" ".join(auth.scope).split() or None,
            redirect_uri=f"http://127.0.0.1:{auth.redirect_port}/{path}",
            allow_fixed_redirect_uri=bool(auth.redirect_path),
        )
        app = OAuthApp(
            "cuecard",
            store=_KeyringStore() if auth.persist == "keyring" else _memory,
            client_metadata_url=auth.client_metadata_url,
            server_settings={server.endpoint: settings},
        )
        return app.auth(server.endpoint, user_id="local")
    except ValueError as error:
        raise CardError(Diagnostic("bad-value", f"the `auth` of `{server.label}` cannot be used: {error}")) from None


class TokenWhenAsked(httpx2.Auth):
    """Leaves the keyring alone, which may be slow or locked, unless `auth` is set or the server wants a token."""

    def __init__(self, server: Server) -> None:
        self._account, self._wanted = account_at(server), server.auth is not None

    async def async_auth_flow(self, request: httpx2.Request) -> AsyncGenerator[httpx2.Request, httpx2.Response]:
        if not self._wanted and (yield request).status_code != httpx2.codes.UNAUTHORIZED:
            return
        self._wanted = True
        async with aclosing(self._account.async_auth_flow(request)) as flow:
            with suppress(StopAsyncIteration):
                request = await anext(flow)
                while True:
                    request = await flow.asend((yield request))


async def sign_in(server: Server, show: Callable[[str], None], *, open_browser: bool = True) -> None:
    """`show` is given the address that the person must visit."""

    async def visit(url: str) -> None:
        show(url)
        if open_browser:  # Some browsers return only when they are closed.
            threading.Thread(target=webbrowser.open, args=(url,), daemon=True).start()

    try:
        await authorize_in_browser(account_at(server), await _challenge(server), open_url=visit)
    except (OAuthError, httpx2.HTTPError) as error:
        cause = str(error) if isinstance(error, OAuthError) else cause_of(error)
        raise RunError(f"signing in to `{server.label}` failed: {cause}") from error


async def _challenge(server: Server) -> Challenge | None:
    """How the server refuses a stranger. That says where to sign in, and for which scopes."""
    method, body = ("GET", None) if server.kind == "sse" else ("POST", {"jsonrpc": "2.0", "id": 0, "method": "ping"})
    async with (
        httpx2.AsyncClient(headers=server.http_headers, timeout=server.http_timeout_seconds) as http,
        http.stream(method, server.endpoint, json=body) as response,
    ):
        return Challenge.from_response(response, server.endpoint)
