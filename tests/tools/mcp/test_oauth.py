import asyncio
import webbrowser
from contextlib import ExitStack

import httpx2
import keyring
import pytest

from cuecard import CardError, RunError, Runtime, ToolError
from cuecard.app.servers import Servers
from support.mcp_servers import failures, offered, order, serving, tiny, use
from support.oauth_server import BROWSER, Authority, FileKeyring
from support.project import REPOSITORY


@pytest.fixture
def authority():
    """`authority.serve()` starts it with its MCP server, and gives the server's URL."""
    with ExitStack() as stack:
        authority = Authority()
        authority.serve = lambda kind="http": stack.enter_context(serving(lambda url: authority.app(url, kind)))
        yield authority


@pytest.fixture
def vault(tmp_path, monkeypatch):
    monkeypatch.setenv("KEYRING_FILE", str(tmp_path / "keyring.json"))
    monkeypatch.setenv("PYTHON_KEYRING_BACKEND", "support.oauth_server.FileKeyring")
    monkeypatch.setenv("PYTHONPATH", str(REPOSITORY / "tests"), prepend=":")
    keyring.set_keyring(FileKeyring())
    return tmp_path / "keyring.json"


@pytest.fixture(autouse=True)
def browsed(monkeypatch):
    """The addresses that a browser was opened at. It follows their redirects."""
    urls = []
    monkeypatch.setenv("BROWSER", BROWSER)
    monkeypatch.setattr(webbrowser, "open", lambda url: (urls.append(url), httpx2.get(url, follow_redirects=True)))
    return urls


async def sign_in(runtime, name="lib"):
    return await Servers(runtime, runtime.session()).sign_in(name, lambda url: None)


@pytest.mark.parametrize(("kind", "path"), [("http", ""), ("sse", "/sse")])
async def test_a_run_never_opens_a_browser_and_works_after_a_sign_in(project, authority, browsed, kind, path):
    project.card("a", mcp_connect={"lib": authority.serve(kind) + path})

    async with Runtime() as runtime:
        assert "it needs a sign-in: run `cuecard auth lib`" in (await failures(runtime))["lib"]
        assert browsed == []
        assert (await sign_in(runtime)).state == "connected"
        assert await use(runtime, "lib__add", a=1, b=2) == "3"

    assert [bool(request.code_challenge) for request in authority.requests] == [True]


async def test_tokens_are_renewed_once_for_all_calls_and_kept_only_in_the_keyring(project, authority, vault):
    project.card("a", mcp_connect={"lib": {"target": authority.serve(), "auth": {"scope": "read write"}}})

    async with Runtime() as runtime:
        await sign_in(runtime)
        authority.access.clear()
        sums = await asyncio.gather(*(use(runtime, "lib__add", a=n, b=0) for n in range(3)))
        [token] = authority.access
        authority.access.clear()
        authority.refresh.clear()
        assert "run `cuecard auth lib`" in await use(runtime, "lib__add", a=1, b=2)

    assert sums == ["0", "1", "2"]
    assert authority.requests[0].scopes == ["read", "write"]
    assert token in vault.read_text()
    assert not any(token.encode() in path.read_bytes() for path in project.root.rglob("*") if path.is_file())


async def test_tokens_that_are_to_stay_in_memory_do(project, authority, vault):
    auth = {"persist": "memory", "redirect_path": "/back"}
    project.card("a", mcp_connect={"lib": {"target": authority.serve(), "auth": auth}})

    async with Runtime() as runtime:
        await sign_in(runtime)
        assert "lib__add" in await offered(runtime)

    assert not vault.exists()
    assert authority.requests[0].redirect_uri.path == "/back"


async def test_a_server_added_in_a_session_stays_until_it_is_signed_in_to(project, authority):
    project.card("a")

    async with Runtime() as runtime:
        servers = Servers(runtime, session := runtime.session())
        with pytest.raises(ToolError, match="/mcp login lib"):
            await servers.connect(authority.serve(), "lib")
        await servers.sign_in("lib", lambda url: None)

        assert (await session.send(order("lib__add", a=1, b=2))).text == "3"


async def test_a_sign_in_that_cannot_work_says_why(project, authority):
    odd = {"name": "odd", "url": "http://127.0.0.1:9", "auth": {"client_metadata_url": "nowhere"}}
    project.card("a", mcp_connect=[{"name": "lib", "url": authority.serve()}, tiny(), odd])
    authority.denies = True

    async with Runtime() as runtime:
        with pytest.raises(RunError, match=r"signing in to `lib` failed: .*denied"):
            await sign_in(runtime)
        with pytest.raises(CardError, match="`tiny` has no sign-in"):
            await sign_in(runtime, "tiny")
        with pytest.raises(CardError, match="client_metadata_url must be HTTPS"):
            await sign_in(runtime, "odd")


@pytest.mark.slow
def test_the_command_signs_in_for_later_runs_and_out_again(project, authority, vault):
    project.config(mcp={"servers": {"lib": authority.serve()}})
    project.card("a", servers=["lib"])
    adding = ("go", "-m", order("lib__add", a=1, b=2))

    assert "run `cuecard auth lib`" in project.run(*adding).stderr
    assert project.run("auth", "lib").stderr.endswith("Signed in to `lib`.\n")
    assert project.run("auth").stdout == "lib  signed in\n"
    assert project.run(*adding).stdout == "3\n"
    assert project.run("auth", "lib", "--logout").returncode == 0
    assert (project.run("auth").stdout, authority.access) == ("lib  not signed in\n", {})


def test_the_command_refuses_a_sign_in_that_it_could_not_keep(project):
    project.card("a", mcp_connect={"library": "http://127.0.0.1:9"})

    without_keyring, misspelt = project.run("auth", "library"), project.run("auth", "libary")

    assert (without_keyring.returncode, misspelt.returncode) == (1, 2)
    assert "no keyring" in without_keyring.stderr
    assert "did you mean `library`?" in misspelt.stderr
