import shlex

import pytest

from cuecard import CardError, Runtime, ToolError
from cuecard.app.servers import Servers
from support.mcp_servers import alive, offered, order, pids, tiny
from support.project import until


def command_line(server):
    return shlex.join([server["command"], *server["args"]])


async def test_states_tell_what_runs_and_keep_the_last_error(project, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "a-long-secret")
    project.card("a", mcp_connect=[tiny(), tiny("down", does={"exit": 3, "stderr": "bad ${SHOP_TOKEN}"})])

    async with Runtime() as runtime:
        servers = Servers(runtime, runtime.session())
        seen = [servers.states()]
        await offered(runtime)
        seen.append(servers.states())
        project.write("mended", "")
        await offered(runtime)
        seen.append(servers.states())

    assert [[each.state for each in states] for states in seen] == [
        ["not started", "not started"],
        ["connected", "failed"],
        ["connected", "connected"],
    ]
    assert (seen[1][0].protocol_version, seen[1][0].tools) == ("2025-11-25", 1)
    assert {states[1].last_error for states in seen[1:]} == {"exited with code 3; the end of its stderr:\nbad [secret]"}


async def test_a_server_is_added_to_one_session_and_taken_away_again(project):
    project.config(mcp={"servers": [tiny("configured")]})
    project.card("a")

    async with Runtime() as runtime:
        servers = Servers(runtime, session := runtime.session())
        await servers.connect(command_line(tiny()), "extra")
        await servers.connect("configured")
        await session.send(order("configured__echo"))

        assert [int((await session.send(order("extra__echo", do="pid"))).text)] == pids()
        assert await offered(runtime) == []
        servers.disconnect("extra")
        await until(lambda: not alive())


async def test_what_cannot_be_connected_is_explained_and_not_kept(project):
    project.config(mcp={"servers": [tiny("needy", env={"A": "${NOT_SET_ANYWHERE}"})]})
    project.card("a", mcp_connect=[tiny()])

    async with Runtime() as runtime:
        servers = Servers(runtime, runtime.session())
        for target, name, error, problem in [
            ("no-such-program", None, ToolError, "there is no program"),
            ("'unclosed", None, CardError, "cannot be split"),
            ("other", "tiny", CardError, "already named `tiny`"),
            ("needy", None, CardError, "`NOT_SET_ANYWHERE` is not set"),
        ]:
            with pytest.raises(error, match=problem):
                await servers.connect(target, name)
        with pytest.raises(CardError, match="was not added in this session"):
            servers.disconnect("tiny")

        assert [state.name for state in servers.states()] == ["tiny"]
