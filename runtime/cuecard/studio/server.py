"""The server of `cuecard serve`, with the Studio's routes behind its guard and the page's files before it."""

import asyncio
import json
import secrets
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from typing import Any

from starlette.datastructures import Headers
from starlette.responses import FileResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from cuecard.app import Session
from cuecard.journal.history import read_turns
from cuecard.messages import to_json
from cuecard.registry.entry import Entry
from cuecard.serve.guard import Access, refused
from cuecard.serve.http import listen, serving
from cuecard.serve.run import Run
from cuecard.serve.service import Refusal, Service
from cuecard.studio.routes import router

_FOLDER = Path(__file__).with_name("page")
_FILES = {"/": _FOLDER / "index.html"} | {f"/page/{file.name}": file for file in _FOLDER.iterdir()}
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src 'self' data:; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
)
_HEADERS = {"Content-Security-Policy": _POLICY, "X-Content-Type-Options": "nosniff", "Cache-Control": "no-cache"}


class OwnersService(Service):
    """The one client is the owner, who may speak to every card and go on with every session."""

    def served(self) -> dict[str, Entry]:
        return dict(self.runtime.snapshot.entries)

    def open(self, agent: Entry, protocol: str, *, keep: bool = True, id: str | None = None) -> Session:
        return super().open(agent, "", keep=keep, id=id)

    def find(self, id: str, protocol: str) -> Session:
        row = self.runtime.journal.session(id)
        return super().find(id, row.label if row else "")

    def answer(self, session: Session, approval_id: int, text: str, **how: Any) -> Run:
        """A turn must not go on with tools, or without limits, that the command which began it did not give it."""
        journal, ours = self.runtime.journal, json.loads(to_json(self.runtime.setup))
        for turn in read_turns(journal, session.id)[-1:]:
            theirs = journal.data(turn.started.data["setup"]) if "setup" in turn.started.data else {}
            if differing := [name for name in theirs if name != "agent" and theirs[name] != ours.get(name)]:
                how_else = f"answer with `cuecard approve {approval_id}` or `cuecard deny {approval_id}`"
                message = f"this run was started with other options ({', '.join(differing)}); {how_else}"
                raise Refusal(409, "other_options", message)
        return super().answer(session, approval_id, text, **how)


@asynccontextmanager
async def studio(service: Service, port: int, ready: Callable[[str], object]) -> AsyncIterator["asyncio.Future[None]"]:
    """`ready` is given the page's address. The token is in its fragment, which a browser sends to no one."""
    access = Access(secrets.token_hex(24))
    with listen("127.0.0.1", port) as listener:
        async with serving(service, listener, access, [router], partial(_with_page, access)) as running:
            ready(f"http://127.0.0.1:{listener.getsockname()[1]}/#token={access.token}")
            yield running


def _with_page(access: Access, guarded: ASGIApp) -> ASGIApp:
    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["path"] not in _FILES or scope["method"] != "GET":
            return await guarded(scope, receive, send)
        try:
            # As open as `/health`: a browser cannot send a token for these, and they hold nothing of the user's.
            access.check(Headers(scope=scope), "/health")
        except Refusal as refusal:
            return await refused(refusal)(scope, receive, send)
        return await FileResponse(_FILES[scope["path"]], headers=_HEADERS)(scope, receive, send)

    return app
