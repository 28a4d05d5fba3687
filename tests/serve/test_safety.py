import asyncio
import re
import signal
import socket
import subprocess
import sys

import httpx2
import pytest

from support.project import AGENTS, until
from support.serving import TOKEN, WAIT, served, sse, write_worker

PATHS = ("/mcp", "/v1/models", "/api/agents", "/a2a/a", "/.well-known/agent-card.json", "/nothing")


async def test_all_but_health_and_the_openapi_document_needs_the_token(project):
    project.card("a", model="passthrough")

    async with served() as server:
        for given in ("", "Bearer", f"Bearer {TOKEN}x", f"Basic {TOKEN}", "Bearer é".encode("latin-1")):
            statuses = {(await server.http.get(each, headers={"Authorization": given})).status_code for each in PATHS}
            assert statuses == {401}
        for path in ("/health", "/openapi.json"):
            assert (await server.http.get(path, headers={"Authorization": ""})).is_success


async def test_other_names_and_other_pages_are_refused_unless_allowed(project):
    project.card("a", model="passthrough")
    expected = {
        ("Host", "LocalHost:1"): 200,
        ("Host", "[::1]:8000"): 200,
        ("Host", "cards.test"): 200,
        ("Host", "other.test"): 403,
        ("Host", "localhost.other.test"): 403,
        ("Origin", "http://chat.test"): 200,
        ("Origin", "http://localhost:3000"): 403,
        ("Origin", "null"): 403,
    }

    async with served(hosts=["cards.test"], origins=["http://chat.test"]) as server:
        found = {each: (await server.http.get("/v1/models", headers=[each])).status_code for each in expected}
        asking = {"Origin": "http://chat.test", "Access-Control-Request-Method": "POST", "Authorization": ""}
        preflight = await server.http.options("/api/runs", headers=asking)

    assert found == expected
    assert preflight.headers["Access-Control-Allow-Origin"] == "http://chat.test"


async def test_a_body_over_the_limit_is_refused_before_it_is_sent(project):
    async with served() as server:
        reader, writer = await asyncio.open_connection("127.0.0.1", server.port)
        head = f"POST /mcp HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {TOKEN}\r\n"
        writer.write(f"{head}Content-Length: {2**25 + 1}\r\n\r\n".encode())
        response = await reader.read()
        writer.close()

    assert response.startswith(b"HTTP/1.1 413")
    assert b"32 MiB" in response


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("path", ["/api/runs", "/v1/chat/completions"])
async def test_a_full_server_says_429_until_a_client_that_hangs_up_frees_its_place(project, path, stream):
    write_worker(project)
    body = {"message": WAIT} if "runs" in path else {"model": "worker", "messages": [{"role": "user", "content": WAIT}]}

    async with served(max_runs=1) as server:
        _, writer = await server.raw(path, stream=stream, **body)
        await until((project.root / "waiting").exists)
        refused = await server.post(path, stream=stream, **body)
        writer.close()
        await until(lambda: not server.service.runs)

        assert (refused.status_code, refused.headers["Retry-After"]) == (429, "1")
        assert (project.root / "cancelled").exists()
        assert (await server.post("/api/runs", message="Hi")).json()["text"] == "Hi"


@pytest.mark.slow
async def test_a_client_that_stops_reading_has_its_run_cancelled(project):
    project.write(
        f"{AGENTS}/flood.py",
        '''
        import asyncio
        from cuecard import Caller

        async def flood(caller: Caller) -> str:
            """Never ends."""
            while True:
                caller.progress("x" * 200_000)
                await asyncio.sleep(0.005)
        ''',
    )
    project.card("a", model="passthrough", function_tools=["flood.py:flood"])

    async with served() as server:
        _, writer = await server.raw("/api/runs", message="***CALL_TOOL flood", stream=True)
        [run] = (await until(lambda: server.service.runs)).values()
        outcome = await asyncio.wait_for(run.outcome(), 50)
        writer.close()

    assert "did not keep up" in outcome.text


async def test_one_large_answer_is_not_taken_for_a_slow_client(project):
    project.card("a", model="passthrough")

    async with served() as server:
        response = await server.post("/api/runs", message="x" * 5_000_000, stream=True)

    assert len(sse(response.text)[-1]["text"]) == 5_000_000


@pytest.mark.parametrize(("signals", "status"), [(1, "finished"), pytest.param(2, "cancelled", marks=pytest.mark.slow)])
async def test_sigterm_lets_a_run_finish_and_a_second_one_does_not(project, monkeypatch, signals, status):
    monkeypatch.delenv("CUECARD_TOKEN", raising=False)
    write_worker(project)

    with project.start("serve", "--port", "0") as process:
        try:
            url = re.fullmatch(r"serving `worker` at (http://127.0.0.1:\d+)\n", process.stderr.readline())[1]
            headers = {"Authorization": f"Bearer {process.stderr.readline().split()[1]}"}
            async with httpx2.AsyncClient(base_url=url, headers=headers, timeout=60) as http:
                running = asyncio.create_task(http.post("/api/runs", json={"message": WAIT, "stream": True}))
                await until((project.root / "waiting").exists)
                process.send_signal(signal.SIGTERM)
                assert "stopping" in process.stderr.readline()
                late = [await http.get("/health"), await http.post("/api/runs", json={"message": "Hi"})]
                process.send_signal(signal.SIGTERM) if signals == 2 else project.write("go", "")
                result = sse((await running).text)[-1]

            assert [each.status_code for each in late] == [503, 503]
            assert result["status"] == status
            assert (process.communicate(timeout=60), process.returncode) == (("", ""), 0)
        finally:
            process.kill()


@pytest.mark.slow
def test_a_port_that_is_taken_is_said_plainly(project):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = project.run("serve", "--port", taken.getsockname()[1])

    assert result.returncode == 2
    assert "Address already in use" in result.stderr
    assert "Traceback" not in result.stderr


def test_without_the_extra_the_command_says_what_to_install(project):
    without = "import sys; sys.modules['fastapi'] = None; from cuecard.__main__ import main; main()"

    result = subprocess.run([sys.executable, "-c", without, "serve"], capture_output=True, text=True, timeout=60)

    assert result.returncode == 2
    assert "pip install 'cuecard[serve]'" in result.stderr
