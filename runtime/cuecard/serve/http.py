"""One port for MCP, OpenAI's chat API, the native API and A2A."""

import asyncio
import logging
import socket
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager

import uvicorn
from fastapi import APIRouter, FastAPI, Request
from fastapi.exceptions import RequestValidationError
from mcp.server.streamable_http_manager import StreamableHTTPASGIApp, StreamableHTTPSessionManager
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.responses import JSONResponse
from starlette.routing import Route
from starlette.types import ASGIApp

from cuecard import __version__
from cuecard.diagnostics import Diagnostic
from cuecard.errors import CardError, CuecardError
from cuecard.serve import a2a, native, openai
from cuecard.serve.guard import Access, Guard, error_body, refused
from cuecard.serve.mcp import CardServer
from cuecard.serve.service import MAX_REQUEST_BYTES, Refusal, Service

_BACKLOG = 4096
_STALL_MILLISECONDS = 60_000


def listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=_BACKLOG)
    except OSError as error:
        message = f"cannot listen on {host}, port {port}: {(error.strerror or '').partition(' (')[0]}"
        raise CardError(Diagnostic("cannot-listen", message, None, "choose another `--port` or `--host`")) from None
    # Connections inherit these. The second has the kernel drop a client that stops reading, or is no longer there.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    if hasattr(socket, "TCP_USER_TIMEOUT"):
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, _STALL_MILLISECONDS)
    return listener


@asynccontextmanager
async def serving(
    service: Service,
    listener: socket.socket,
    access: Access,
    routers: Sequence[APIRouter] = (),
    outermost: Callable[[ASGIApp], ASGIApp] = lambda app: app,
) -> AsyncIterator["asyncio.Future[None]"]:
    """More `routers` lie behind the guard, and `outermost` goes around it."""
    mcp = StreamableHTTPSessionManager(CardServer(service), max_request_body_size=MAX_REQUEST_BYTES)
    api = _api(service)
    api.router.routes.append(Route("/mcp", StreamableHTTPASGIApp(mcp)))
    for router in routers:
        api.include_router(router, include_in_schema=False)
    guard = Guard(api, access)
    app: ASGIApp = guard
    if access.origins:
        app = CORSMiddleware(
            guard, list(access.origins), ["*"], ["*"], expose_headers=["Mcp-Session-Id", "Retry-After"]
        )
    config = uvicorn.Config(
        outermost(app),
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        server_header=False,
        backlog=_BACKLOG,
        # Longer than clients keep an idle connection, so that it is never closed just as they send on it.
        timeout_keep_alive=120,
        timeout_graceful_shutdown=2,
    )
    server = _Server(config)
    # A stream that is ended because the server stops is no fault.
    logging.getLogger("uvicorn.error").addFilter(lambda record: not server.should_exit)
    async with mcp.run(), a2a.published(service) as routes:
        api.router.routes.extend(routes)
        running = asyncio.create_task(server.serve([listener]))
        try:
            yield running
        finally:
            server.should_exit = True
            guard.end_idle_streams()
            await running


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # The command has them, and drains the runs before it stops this.


def _api(service: Service) -> FastAPI:
    api = FastAPI(title="cuecard", version=__version__, docs_url=None, redoc_url=None, redirect_slashes=False)
    api.state.service = service
    api.include_router(openai.router, include_in_schema=False)
    api.include_router(native.router)
    api.include_router(native.open_router)

    @api.exception_handler(CuecardError)
    async def cannot(request: Request, error: CuecardError) -> JSONResponse:
        message = service.runtime.snapshot.secrets.mask(str(error))
        return refused(error if isinstance(error, Refusal) else Refusal(500, "failed", message))

    @api.exception_handler(RequestValidationError)
    async def invalid(request: Request, error: RequestValidationError) -> JSONResponse:
        problems = (f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors()[:5])
        return refused(Refusal(400, "invalid_request", "; ".join(problems)))

    @api.exception_handler(HTTPException)
    async def unrouted(request: Request, error: HTTPException) -> JSONResponse:
        return JSONResponse(error_body("invalid_request", error.detail), error.status_code, error.headers)

    return api
