import json
from contextlib import asynccontextmanager

import httpx2
import pytest

from cuecard import Runtime
from cuecard.errors import PersonNeededError
from cuecard.evals.runner import Runner
from cuecard.evals.suite import load_suite
from cuecard.studio.server import OwnersService, studio
from support.project import AGENTS
from support.serving import PAY, write_worker

FILE = f"{AGENTS}/helper.md"


@asynccontextmanager
async def opened():
    """A client of the API of a Studio on the working folder."""
    addresses = []
    async with Runtime(watch=True, model="passthrough") as runtime, studio(OwnersService(runtime), 0, addresses.append):
        root, _, token = addresses[0].partition("#token=")
        async with httpx2.AsyncClient(base_url=f"{root}api/", headers={"Authorization": f"Bearer {token}"}) as api:
            api.runtime, api.root, api.timeout = runtime, root, 60
            yield api


async def read(api, path, /, **params):
    return (await api.get(f"studio/{path}", params=params)).raise_for_status().json()


async def save(api, file, text, digest):
    return await api.put("studio/card", params={"file": file}, json={"text": text, "digest": digest})


async def test_only_the_pages_own_files_need_no_token(project):
    async with opened() as api:
        nobody = {"Authorization": ""}

        page = await api.get(api.root, headers=nobody)

        assert "default-src 'none'" in page.headers["content-security-policy"]
        assert (await api.get("studio/runs", headers=nobody)).status_code == 401
        assert (await api.get(f"{api.root}page/%2e%2e/server.py", headers=nobody)).status_code == 401
        assert (await api.get(api.root, headers={"Host": "other.example"})).status_code == 403
        assert (await api.get("studio/runs", headers={"Origin": "http://other.example"})).status_code == 403


async def test_the_graph_has_cards_tools_steps_and_cards_that_never_loaded(project):
    project.config(mcp={"servers": {"crm": {"command": "true"}}})
    write_worker(project, servers=["crm"])
    project.card("broken", agents=["nobody"])
    project.write(f"{AGENTS}/flow.yaml", "type: graph\nnodes: {a: worker}\nedges: [{from: a, to: a, max: 2}]")
    async with opened() as api:
        graph, card = await read(api, "graph"), await read(api, "card", file=f"{AGENTS}/broken.md")

        boxes = ("flow", "a", "worker", "wait", "pay", "crm", "broken.md")
        assert {node["label"] for node in graph["nodes"]} == {*boxes, "start", "runs", "at most 2"}
        assert [node["label"] for node in graph["nodes"] if node.get("held")] == ["broken.md"]
        assert sum(edge["pointed"] for edge in graph["edges"]) == 6
        assert [each["line"] for each in card["problems"]] == [2]


async def test_a_save_goes_live_and_keeps_the_mark_the_line_ends_the_mode_and_the_link(project):
    real = project.write("elsewhere.md", b"\xef\xbb\xbf---\r\nname: helper\r\n---\r\nOld.\r\n")
    real.chmod(0o640)
    (project.root / AGENTS).mkdir(parents=True)
    (project.root / FILE).symlink_to(real)
    async with opened() as api:
        card = await read(api, "card", file=FILE)

        saved = await save(api, FILE, card["text"].replace("Old", "Née"), card["digest"])

        now = await read(api, "card", file=FILE)
        assert (now["prompt"], now["digest"]) == ("Née.", saved.json()["digest"])
        assert real.read_bytes() == "\ufeff---\r\nname: helper\r\n---\r\nNée.\r\n".encode()
        assert real.stat().st_mode & 0o777 == 0o640


async def test_a_save_never_overwrites_another_editors_change(project):
    project.card("helper")
    async with opened() as api:
        card = await read(api, "card", file=FILE)
        path = project.card("helper", "Theirs.")

        assert (await save(api, FILE, "Mine.", card["digest"])).status_code == 409
        assert "Theirs." in path.read_text()
        assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("file", [".env", f"{AGENTS}/tools.py", f"{AGENTS}/../../.env", f"{AGENTS}/new.md"])
async def test_only_cards_are_read_and_written(project, file):
    write_worker(project)
    project.write(".env", "A=1")
    async with opened() as api:
        assert (await api.get("studio/card", params={"file": file})).status_code == 404
        assert (await save(api, file, "x", "")).status_code == 404


async def test_runs_are_searched_filtered_and_paged(project):
    project.card("helper"), project.card("other")
    async with opened() as api:
        await api.runtime.run("other", "apple pie")
        for number in range(51):
            await api.runtime.run("helper", f"apple {number}")

        first, second = await read(api, "runs", q="apple"), await read(api, "runs", q="apple", offset=50)

        assert (len(first["runs"]), first["next"], second["next"]) == (50, 50, None)
        assert [run["title"] for run in second["runs"]] == ["apple 0", "apple pie"]
        assert [run["title"] for run in (await read(api, "runs", q="app", agent="other"))["runs"]] == ["apple pie"]
        assert (await read(api, "runs", status="failed"))["runs"] == (await read(api, "runs", q='"\0('))["runs"] == []


async def test_a_run_shows_nested_steps_their_inputs_and_guardrail_verdicts(project):
    project.card("helper", agents=["kid"], guardrails={"output": [{"pii": ["email"], "action": "redact"}]})
    project.card("kid")
    async with opened() as api:
        session, arguments = api.runtime.session("helper"), {"message": "jo@example.org"}
        await session.send(f"***CALL_TOOL agent__kid {json.dumps(arguments)}")

        [turn] = (await read(api, f"runs/{session.id}"))["turns"]
        call = await read(api, f"runs/{session.id}/step", turn=1, path=turn["steps"][1]["path"])

        shape = [(step["agent"], step["kind"], step["depth"]) for step in turn["steps"]]
        assert shape == [("helper", "model", 0), ("helper", "tool", 0), ("kid", "model", 1), ("helper", "model", 0)]
        assert json.loads(call["input"][0]["text"]) == arguments
        assert turn["guardrails"] == [{"agent": "helper", "stage": "output", "check": "pii", "action": "redact"}]


async def test_the_pages_of_a_long_run_hold_every_step_once(project):
    project.card("kid")
    project.write(f"{AGENTS}/long.yaml", f"type: chain\nsequence: {['kid'] * 120}")
    async with opened() as api:
        session = api.runtime.session("long")
        await session.send("one"), await session.send("two")

        pages = [await read(api, f"runs/{session.id}", offset=offset) for offset in (0, 200)]

        steps = [(turn["number"], step["path"]) for page in pages for turn in page["turns"] for step in turn["steps"]]
        assert len(steps) == len(set(steps)) == 240
        assert [page["next"] for page in pages] == [200, None]


async def test_a_turn_begun_with_other_options_is_left_to_the_command(project):
    write_worker(project)
    async with Runtime(model="passthrough", exclude_tools=["wait"]) as other:
        with pytest.raises(PersonNeededError):
            await other.run("worker", PAY)
    async with opened() as api:
        [waiting] = await read(api, "approvals")

        answer = await api.post(f"sessions/{waiting['session']}/approvals/{waiting['id']}", json={"answer": "yes"})

        assert f"cuecard approve {waiting['id']}" in answer.json()["error"]["message"]
        assert not (project.root / "paid").exists()


async def test_verdicts_are_summed_by_card_version(project):
    def write(word):
        project.card("helper", tests=[{"name": "echoes", "input": "hello", "expect": {"contains": word}}])

    write("bye")
    async with opened() as api:
        for word in ("bye", "hello"):
            write(word)
            await api.runtime.reload()
            await Runner(api.runtime).run(load_suite(api.runtime.live.registry).tests)

        results = await read(api, "results")

        assert [(each["test"], each["verdict"]) for each in results["tests"]] == [("echoes", "passed")]
        assert [each["passed"] for each in results["passes"]["version"]] == [1, 0]
        assert results["passes"]["agent"] == [{"name": "helper", "tests": 2, "passed": 1}]
        assert [each["name"] for each in results["passes"]["model"]] == ["passthrough"]
