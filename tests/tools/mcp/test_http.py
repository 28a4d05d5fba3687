import socket

import pytest
from starlette.responses import Response

from cuecard import Runtime
from cuecard.app.servers import Servers
from support.mcp_servers import failures, offered, serving, use
from support.project import until
from support.sdk_server import build


@pytest.mark.parametrize(
    ("written", "settings", "path"),
    [("", {}, "/mcp"), ("/mcp/", {}, "/mcp/"), ("/x?a=1", {}, "/x?a=1"), ("/x", {"exact_url": True}, "/x")],
)
async def test_the_address_gains_mcp_unless_it_is_complete(project, http, written, settings, path):
    project.card("a", mcp_connect={"web": {"target": http.url + written, **settings}})

    async with Runtime() as runtime:
        assert await use(runtime, "web__echo", text="Hi") == "Hi"

    assert {path for path, _, _ in http.requests} == {path}


async def test_variables_are_filled_in_the_address_the_headers_and_the_token(project, http, monkeypatch):
    for name, value in {"ADDRESS": http.url, "TEAM": "blue\n", "TOKEN": "a-long-token"}.items():
        monkeypatch.setenv(name, value)
    headers = {"X-Team": "${TEAM}", "X-Optional": "${UNSET:-}"}
    project.card("a", mcp_connect={"web": {"url": "${ADDRESS}", "headers": headers, "access_token": "${TOKEN}"}})

    async with Runtime() as runtime:
        await use(runtime, "web__echo")

    sent = {(each["X-Team"], each["X-Optional"], each["Authorization"]) for _, each, _ in http.requests}
    assert sent == {("blue", None, "Bearer a-long-token")}


@pytest.mark.parametrize(
    "settings", [{"headers": {"A": "x\r\nB: y"}}, {"headers": {"A b": "x"}}, {"access_token": "ü"}]
)
def test_a_header_that_cannot_be_sent_is_an_error_in_the_card(project, settings):
    project.card("a", mcp_connect={"web": {"url": "http://127.0.0.1:9", **settings}})

    assert ["cannot be sent" in each.message for each in Runtime().diagnostics] == [True]


@pytest.mark.parametrize("status", [404, 400])
async def test_a_forgotten_session_is_opened_again_and_the_call_runs_once(project, http, status):
    project.card("a", mcp_connect={"web": http.url})

    async with Runtime() as runtime:
        await offered(runtime)
        http.status_for_lost_session = status
        http.sessions.clear()
        assert await use(runtime, "web__echo", text="Hi") == "Hi"

    assert len(http.calls) == 1


async def test_a_call_that_may_have_run_is_not_repeated(project, http):
    project.card("a", mcp_connect={"web": http.url})

    async with Runtime() as runtime:
        http.drops_calls = True
        assert (await use(runtime, "web__echo")).startswith("during `echo`, the MCP server `web` was lost")
        assert len(http.calls) == 1
        http.drops_calls = False
        assert await use(runtime, "web__echo", text="Hi") == "Hi"


@pytest.mark.parametrize("path", ["/mcp?key=in-the-address", "/sse?key=in-the-address"])
@pytest.mark.parametrize(("status", "words"), [(401, "Unauthorized"), (404, "Not Found"), (503, "Service Unavailable")])
async def test_a_refusal_gives_its_status(project, http, path, status, words):
    http.status = status
    project.card("a", mcp_connect={"web": {"target": http.url + path, "access_token": "wrong"}})

    async with Runtime() as runtime:
        assert await failures(runtime) == {"web": f"the MCP server `web` cannot be used: HTTP {status} {words}"}


@pytest.mark.parametrize("path", ["/mcp", "/sse"])
async def test_a_server_that_is_not_listening_is_named(project, path):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        project.card("a", mcp_connect={"web": f"http://127.0.0.1:{silent.getsockname()[1]}{path}"})

        async with Runtime() as runtime:
            assert (await failures(runtime))["web"].startswith("the MCP server `web` cannot be used: ConnectError")


@pytest.mark.parametrize(("path", "mode"), [("/mcp", "legacy"), ("/mcp", "modern"), ("/sse", "auto")])
async def test_a_server_that_restarts_between_turns_is_found_again(project, path, mode):
    def app(url):
        return build().sse_app() if path == "/sse" else build().streamable_http_app()

    async with Runtime() as runtime:
        port = 0
        for _ in range(2):
            with serving(app, port) as url:
                port = int(url.rpartition(":")[2])
                project.card(
                    "a", mcp_connect={"web": {"target": url + path, "protocol_mode": mode, "access_token": "t"}}
                )
                await runtime.reload()
                assert await use(runtime, "web__header", name="authorization") == "Bearer t"
            if path == "/sse":  # Its session ends with its stream.
                await until(lambda: Servers(runtime, runtime.session()).states()[0].state == "failed")


async def test_a_reply_past_the_limit_is_refused(project, http):
    project.card("a", mcp_connect={"web": http.url})

    async with Runtime() as runtime:
        assert "larger than the limit of 64 MiB" in await use(runtime, "web__echo", do="repeat", times=64 * 2**20)


async def test_a_message_that_an_sse_server_refuses_fails_at_once(project):
    inner, broken = build().sse_app(), []

    async def app(scope, receive, send):
        await (Response(status_code=502) if broken and scope.get("method") == "POST" else inner)(scope, receive, send)

    with serving(lambda url: app) as url:
        project.card("a", mcp_connect={"web": f"{url}/sse"})
        async with Runtime() as runtime:
            await offered(runtime)
            broken.append(True)
            assert await use(runtime, "web__add") == "during `add`, the MCP server `web` was lost: HTTP 502 Bad Gateway"
