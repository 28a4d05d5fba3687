"""What every HTTP request passes first: its Host, Origin, token and size. It also notices when a client hangs up."""

import asyncio
import hmac
from collections.abc import Collection
from dataclasses import dataclass, field
from ipaddress import ip_address

from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from cuecard.serve.service import MAX_REQUEST_BYTES, TOO_LARGE, Gone, Refusal

_OPEN_PATHS = ("/health", "/openapi.json")
_RETRY = {"Retry-After": "1"}
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 413: {"Connection": "close"}, 429: _RETRY, 503: _RETRY}


@dataclass(frozen=True)
class Access:
    token: str = field(repr=False)
    # Besides `localhost` and IP addresses, which no one else's DNS can point here.
    hosts: Collection[str] = ()
    # The web pages that may call, such as `http://localhost:3000`.
    origins: Collection[str] = ()

    def check(self, headers: Headers, path: str) -> None:
        host, origin = headers.get("host", "").lower(), headers.get("origin")
        if not self._knows(host):
            raise Refusal(403, "bad_host", "this server does not go by that name; see `--allow-host`")
        if origin is not None and origin.lower() not in (f"http://{host}", f"https://{host}", *self.origins):
            raise Refusal(403, "bad_origin", "pages of that origin may not call this server; see `--allow-origin`")
        scheme, _, token = headers.get("authorization", "").partition(" ")
        is_right = scheme.lower() == "bearer" and hmac.compare_digest(token.strip().encode(), self.token.encode())
        if not is_right and path not in _OPEN_PATHS:
            raise Refusal(401, "bad_token", "send the server's token as `Authorization: Bearer TOKEN`")

    def _knows(self, host: str) -> bool:
        name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
        try:
            return name in ("localhost", *self.hosts) or bool(ip_address(name))
        except ValueError:
            return False


def error_body(code: str, message: str, **more: object) -> dict[str, object]:
    """In OpenAI's form, which serves the native API as well."""
    return {"error": {"message": message, "type": code, "code": code, **more}}


def refused(refusal: Refusal) -> JSONResponse:
    return JSONResponse(error_body(refusal.code, str(refusal)), refusal.status, _HEADERS.get(refusal.status))


class Guard:
    """Puts `gone` in the scope of each request that it lets through."""

    def __init__(self, app: ASGIApp, access: Access) -> None:
        self._app, self._access = app, access
        self._listening: set[Gone] = set()

    def end_idle_streams(self) -> None:
        """Those that wait for notifications would never end by themselves."""
        for gone in list(self._listening):
            gone.cancel()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        try:
            self._access.check(request.headers, scope["path"])
            unread = [b"" if scope["path"] in _OPEN_PATHS else await _body_of(request)]
        except Refusal as refusal:
            return await refused(refusal)(scope, receive, send)
        except ClientDisconnect:
            return None

        async def hang_up() -> None:
            await receive()

        async def replay() -> Message:
            if unread:
                return {"type": "http.request", "body": unread.pop()}
            await asyncio.wait([gone])
            return {"type": "http.disconnect"}

        gone = scope["gone"] = asyncio.create_task(hang_up())
        if request.method == "GET" or request.headers.get("mcp-method") == "subscriptions/listen":
            self._listening.add(gone)
        try:
            await self._app(scope, replay, send)
        finally:
            self._listening.discard(gone)
            gone.cancel()


async def _body_of(request: Request) -> bytes:
    body, too_large = bytearray(), Refusal(413, "too_large", TOO_LARGE)
    if int(request.headers.get("content-length", 0)) > MAX_REQUEST_BYTES:
        raise too_large
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_REQUEST_BYTES:
            raise too_large
    return bytes(body)
