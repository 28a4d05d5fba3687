import asyncio
import json
import os
import random
import socket
import stat
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import psutil
import pytest

from cuecard import Message, Runtime
from cuecard.errors import ModelError
from cuecard.events import ModelRetried, TextStreamed
from cuecard.models.protocol import ModelRequest
from cuecard.models.worker import warm_worker
from cuecard.models.worker.residents import address, connect, running, stop_all
from cuecard.project.endpoints import Endpoint
from support.project import AGENTS, COMMAND, REPOSITORY, until
from support.providers import KEY, provider_blocks
from support.scripted import Raw, chunk, fail, say

LINUX = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")
SECRET = "sk-never-in-the-resident"


@pytest.fixture
def fresh(monkeypatch):
    """A runtime folder in which no worker has run."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        monkeypatch.setenv("XDG_RUNTIME_DIR", folder)
        yield Path(folder, "cuecard")
        if Path(folder, "cuecard").is_dir() and not Path(folder, "cuecard").is_symlink():
            os.chmod(f"{folder}/cuecard", 0o700)
            stop_all()


def resident():
    return running()[address()]


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def serving(model_port):
    """The process that has a connection to the scripted server."""
    (child,) = (
        each
        for each in resident().children()
        if is_alive(each) and any(link.raddr and link.raddr.port == model_port for link in each.net_connections())
    )
    return child


def port_of(model):
    return int(model.root.rpartition(":")[2])


def imported_by(project, *arguments):
    command = [sys.executable, "-X", "importtime", *COMMAND[1:], *arguments]
    result = subprocess.run(command, cwd=project.root, input="", capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, result.stderr[-2000:]
    return {line.rpartition("|")[2].strip().partition(".")[0] for line in result.stderr.splitlines()}


async def ask_worker(message="Go"):
    async with Runtime(worker=warm_worker()) as runtime:
        return await runtime.run(None, message)


def test_a_command_gets_its_answer_without_importing_litellm(project, model):
    model.will("Hi")

    assert imported_by(project, "go", "-m", "Go") & {"cuecard", "litellm", "openai", "mcp"} == {"cuecard"}
    assert model.requests[0].last == "Go"


@pytest.mark.parametrize("command", ["--help", "check", "list"])
def test_looking_at_cards_needs_neither_litellm_nor_mcp_nor_a_worker(project, fresh, command):
    project.config(mcp={"servers": {"files": {"command": "true"}}})
    project.card("helper", model="sonnet", servers=["files"])

    assert imported_by(project, command) & {"cuecard", "litellm", "mcp"} == {"cuecard"}
    assert not running()


def test_the_example_in_the_docs_uses_the_worker(project, model):
    example = (REPOSITORY / "docs/performance.md").read_text().split("```python\n")[1].partition("```")[0]
    model.will("Hi")

    command = [sys.executable, "-c", f"{example}import sys; print('litellm' in sys.modules)"]

    assert subprocess.check_output(command, text=True, timeout=120) == "Hi\nFalse\n"


def test_the_command_closes_the_files_that_a_tool_has_left_open(project):
    project.card("helper", function_tools=["notes.py:note"])
    project.write(f"{AGENTS}/notes.py", "LOG = open('log.txt', 'w')\ndef note():\n    LOG.write('kept')\n")

    project.run("go", "--model", "passthrough", "-m", "***CALL_TOOL note")

    assert (project.root / "log.txt").read_text() == "kept"


def test_an_offline_model_starts_no_worker(project, fresh):
    assert project.run("go", "--model", "passthrough", "-m", "Echo").stdout == "Echo\n"
    assert not running()


async def test_every_provider_answers_through_the_worker_as_it_does_in_process(project, model, provider, clock):
    project.config(**provider_blocks(model.root))
    project.card("helper", model=provider.model, request_params={"metadata": {"store": False}}, **clock)
    replies = [provider.call("clock", zone="Oslo"), provider.say("It is ", "noon")]
    model.will(*replies, *replies)
    outcomes = []

    for worker in (None, warm_worker()):
        async with Runtime(worker=worker) as runtime:
            pieces = [each.text async for each in runtime.session().stream("Time?") if isinstance(each, TextStreamed)]
            outcomes.append(pieces)

    assert outcomes == [["It is ", "noon"]] * 2
    assert model.requests[0].body == model.requests[2].body
    assert "noon in Oslo" in json.dumps(model.requests[3].body)


async def test_histories_that_grow_shrink_and_fork_arrive_whole(project, model):
    generator, worker = random.Random(1), warm_worker()
    endpoint = Endpoint("generic", "local", "openai/local", access={"api_base": model.url, "api_key": KEY})
    histories, sent = [[Message("user", str(n))] for n in range(40)], []
    model.always("Hi")

    for step in range(90):
        history = histories[step % 40 if step < 45 else generator.randrange(8)]
        history[generator.randint(1, len(history)) :] = [Message("user", f"{step}.{n}") for n in range(step % 3)]
        sent.append([each.text for each in history])
        await worker.complete(ModelRequest(endpoint, "", tuple(history)), lambda *_: None)
    await worker.close()

    assert [request.texts for request in model.requests] == sent


async def test_a_failure_comes_back_with_its_advice_on_retrying(project, model):
    model.will(fail(429, Retry_After="0.01"), fail(400, "not like this"))

    with pytest.raises(ModelError, match=r"\(HTTP 400\): not like this"):
        await ask_worker()


async def test_calls_at_the_same_time_are_kept_apart(project, model):
    everyone = threading.Barrier(12)

    def echo(request):
        everyone.wait(60)
        return say(*request.last)

    model.always(echo)
    async with Runtime(worker=warm_worker()) as runtime:
        replies = await asyncio.gather(*(runtime.run(None, f"number {n}") for n in range(12)))

    assert [reply.text for reply in replies] == [f"number {n}" for n in range(12)]


@LINUX
async def test_cancelling_a_turn_hangs_up_on_the_provider(project, model):
    model.will(gate := model.gate("Too late"), "Next")

    async with Runtime(worker=warm_worker()) as runtime:
        turn = asyncio.create_task(runtime.run(None, "Go"))
        await until(gate.reached.is_set, 90)
        child = serving(port_of(model))
        turn.cancel()
        await until(lambda: not child.net_connections())

        assert (await runtime.run(None, "Again")).text == "Next"


@LINUX
async def test_a_child_ends_with_its_command(project, model):
    model.will(gate := model.gate("Too late"))
    with project.start("go", "-m", "Go") as command:
        await until(gate.reached.is_set, 90)
        try:
            child = serving(port_of(model))
            assert child.cwd() == str(project.root)
        finally:
            command.kill()

    await until(lambda: not psutil.pid_exists(child.pid))


async def test_each_child_has_the_environment_of_its_own_command(project, model, monkeypatch):
    project.card("helper", model="perplexity/sonar")
    monkeypatch.setenv("PERPLEXITY_BASE_URL", model.url)
    model.always("Hi")

    # Only litellm knows of this variable.
    for key in ("first", "second"):
        monkeypatch.setenv("PERPLEXITYAI_API_KEY", key)
        await ask_worker()
    monkeypatch.delenv("PERPLEXITYAI_API_KEY")
    await ask_worker()

    assert [each.headers["authorization"] for each in model.requests] == [
        "Bearer first",
        "Bearer second",
        "Bearer none",
    ]


@LINUX
async def test_a_call_whose_child_dies_is_made_again_unnoticed(project, model):
    project.config(llm_retries=0)
    model.will(gate := model.gate("Lost"), "Found")

    turn = asyncio.create_task(ask_worker())
    await until(gate.reached.is_set, 90)
    serving(port_of(model)).kill()

    assert (await turn).text == "Found"


@LINUX
async def test_half_a_reply_from_a_child_that_dies_is_taken_back(project, model):
    over, events = threading.Event(), []

    def half():
        yield chunk({"content": "Half"})
        over.wait(60)

    model.will(Raw(half()), "Whole")
    async with Runtime(worker=warm_worker()) as runtime:
        async for event in runtime.session().stream("Go"):
            events.append(event)
            if isinstance(event, TextStreamed) and event.text == "Half":
                serving(port_of(model)).kill()
    over.set()

    shown = [getattr(each, "text", "again") for each in events if isinstance(each, TextStreamed | ModelRetried)]
    assert shown == ["Half", "again", "Whole"]


@LINUX
@pytest.mark.slow
async def test_first_starts_at_once_share_one_resident_that_holds_nothing_of_theirs(project, model, fresh, monkeypatch):
    monkeypatch.setenv("GENERIC_API_KEY", SECRET)
    monkeypatch.setenv("SOME_PASSWORD", SECRET)
    monkeypatch.setenv("ftp_proxy", f"http://me:{SECRET}@127.0.0.1:1")
    model.always(lambda request: request.last)
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    reading, writing = os.pipe()

    commands = [subprocess.Popen([*COMMAND, "go", "-qm", str(n)], pass_fds=[writing], **pipes) for n in range(3)]
    os.close(writing)

    # Each of these returns only when every copy of the pipe is closed.
    assert [command.communicate(timeout=120)[0] for command in commands] == [b"0\n", b"1\n", b"2\n"]
    with open(reading, "rb") as inherited:
        assert inherited.read() == b""
    (process,) = running().values()
    assert SECRET not in str(process.environ())
    assert (process.cwd(), os.getsid(process.pid)) == ("/", process.pid)
    assert stat.S_IMODE(fresh.stat().st_mode) == 0o700

    assert f"pid {process.pid}: up" in project.run("worker", "status").stdout
    assert project.run("worker", "stop").stdout == "Stopped 1 worker.\n"
    await until(lambda: not is_alive(process))
    assert project.run("worker", "status").stdout == "No worker is running.\n"
    assert not list(fresh.iterdir())


@LINUX
async def test_the_resident_stays_fit_to_fork_after_its_rehearsals(project, model):
    model.always("Hi")
    await ask_worker()
    process = resident()

    await until(lambda: process.status() == psutil.STATUS_SLEEPING and not process.net_connections(), 90)
    await ask_worker()

    assert (resident().pid, process.num_threads()) == (process.pid, 1)


@pytest.mark.slow
async def test_a_resident_that_is_killed_is_replaced_and_an_idle_one_leaves(project, model, fresh, monkeypatch):
    monkeypatch.setenv("CUECARD_WARM_SECONDS", "0.2")
    model.will("Hi")

    async with Runtime(worker=warm_worker()) as runtime:
        resident().kill()
        assert (await runtime.run(None, "Go")).text == "Hi"
        second = resident()

    await until(lambda: not is_alive(second), 90)
    assert not list(fresh.iterdir())


@pytest.mark.slow
async def test_a_resident_leaves_when_its_folder_is_emptied(fresh):
    with connect() as connection:
        connection.settimeout(90)
        connection.recv(1)
    process = resident()

    address().unlink()

    await until(lambda: not is_alive(process), 90)


@pytest.mark.slow
async def test_without_forking_each_resident_serves_one_command_and_starts_the_next(project, model, fresh, monkeypatch):
    monkeypatch.setenv("CUECARD_WARM", "spawn")
    monkeypatch.setenv("GENERIC_API_KEY", SECRET)
    model.always("Hi")

    for _ in range(2):
        async with Runtime(worker=warm_worker()) as runtime:
            before = resident()
            assert (await runtime.run(None, "Go")).text == "Hi"
            assert resident().pid != before.pid
        await until(lambda: not is_alive(before))  # noqa: B023

    assert SECRET not in str(resident().environ())


@pytest.mark.slow
async def test_a_proxy_that_is_set_later_is_used(project, model, fresh, monkeypatch):
    model.always("Hi")
    await ask_worker()
    for name in ("no_proxy", "NO_PROXY", "HTTP_PROXY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("http_proxy", model.root)

    await ask_worker()

    assert [each.path for each in model.requests] == ["/v1/chat/completions", f"{model.url}/chat/completions"]


@pytest.mark.parametrize("name", ["HTTPS_PROXY", "no_proxy", "SSL_CERT_FILE", "LITELLM_LOG", "DEFAULT_MAX_TOKENS"])
def test_a_setting_that_litellm_reads_early_means_another_resident(monkeypatch, name):
    before = address()

    monkeypatch.setenv(name, "changed")

    assert address() != before


def test_keys_and_the_working_folder_do_not(project, monkeypatch):
    before = address()

    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.chdir("/")

    assert address() == before


def test_an_upgrade_means_another_resident(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path, str(tmp_path)])
    (tmp_path / "aiohttp-1.0.dist-info").mkdir()
    before = address()

    (tmp_path / "aiohttp-1.0.dist-info").rename(tmp_path / "aiohttp-1.1.dist-info")

    assert address() != before


@pytest.mark.parametrize(
    ("variables", "used"),
    [
        ({}, True),
        ({"CUECARD_WARM": "0"}, False),
        ({"CI": "true"}, False),
        ({"CI": "false"}, True),
        ({"CI": "true", "CUECARD_WARM": "1"}, True),
    ],
)
def test_the_worker_can_be_turned_off_and_is_off_in_ci(monkeypatch, variables, used):
    for name in ("CI", "CUECARD_WARM"):
        monkeypatch.setenv(name, variables.get(name, ""))

    assert (warm_worker("passthrough") is not None) == used


@pytest.mark.parametrize("fault", ["open to others", "a link", "missing", "too deep"])
async def test_without_a_private_folder_calls_are_made_in_process(project, model, fresh, monkeypatch, fault):
    if fault == "open to others":
        fresh.mkdir()
        fresh.chmod(0o755)
    elif fault == "a link":
        fresh.with_name("elsewhere").mkdir(0o700)
        fresh.symlink_to("elsewhere")
    else:
        monkeypatch.setenv("XDG_RUNTIME_DIR", str(deep := fresh.with_name("x" * 120)))
        if fault == "too deep":
            deep.mkdir()
    model.will("Hi")

    assert (await ask_worker()).text == "Hi"
    assert not list(fresh.parent.rglob("*.pid"))


def test_status_says_why_there_can_be_no_worker(project, fresh):
    fresh.mkdir()
    fresh.chmod(0o755)

    result = project.run("worker", "status")

    assert (result.returncode, result.stderr) == (1, f"error: {fresh} is not a folder that only you can open\n")


def test_stop_spares_a_process_that_only_has_a_dead_residents_id(project, fresh):
    address().with_suffix(".pid").write_text(str(os.getpid()))

    assert project.run("worker", "stop").stdout == "No worker is running.\n"


def as_nobody(code, end):
    """Runs the code as another user, on a socket of this test that it is handed as `end`."""
    prelude = f"import os, socket; end = socket.socket(fileno={end.fileno()}); os.seteuid(65534)\n"
    subprocess.run([sys.executable, "-c", prelude + code], pass_fds=[end.fileno()], check=True, timeout=60)


ROOT = pytest.mark.skipif(os.getuid() != 0 or sys.platform != "linux", reason="it takes root to be a second user")


@ROOT
async def test_nothing_is_sent_to_a_socket_on_which_another_user_listens(project, model, fresh):
    model.will("Hi")
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(address()))
        as_nobody("end.listen()", listener)

        assert (await ask_worker()).text == "Hi"

        with listener.accept()[0] as connection:
            assert connection.recv(1) == b""


@ROOT
async def test_the_resident_hangs_up_on_another_user(project, model, tmp_path):
    model.will("Hi")
    await ask_worker()
    with tempfile.TemporaryDirectory(dir="/tmp") as folder, socket.socket(socket.AF_UNIX) as stranger:
        # A second name for the suite's own socket, so that only the check of the peer stands in the way.
        os.link(address(), door := f"{folder}/door")
        os.chmod(folder, 0o755)
        os.chmod(door, 0o666)
        as_nobody(f"end.connect({door!r})", stranger)
        stranger.settimeout(60)

        assert stranger.recv(1) == b""
