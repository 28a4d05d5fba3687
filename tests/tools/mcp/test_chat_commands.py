import pytest

from support.mcp_servers import alive, order, serving, tiny
from support.sdk_server import build
from support.terminal import CTRL_C, Terminal


@pytest.fixture
def library():
    with serving(lambda url: build().streamable_http_app()) as url:
        yield url


@pytest.fixture
def chat(project):
    project.card("a", mcp_connect=[tiny(), tiny("down", does={"exit": 3, "stderr": "no \x1b[2Jlicence"})])
    terminal = Terminal("go", cwd=project.root, rows=60)
    terminal.idle()
    yield terminal
    terminal.close()


@pytest.mark.slow
def test_a_person_connects_a_server_and_uses_its_prompts_resources_and_forms(chat, library):
    chat.enter("/mcp", then="down  not started")
    chat.enter(f"/connect lib={library}", then="lib  connected  http, MCP 2026-07-28")
    chat.enter("/prompt", then="lib:review title [tone]  Review a book.")
    chat.enter("/mcp", then="last error: exited with code 3")

    chat.enter('/prompt review tone=dry "Ender\'s Game"', then="Write a dry review of Ender's Game.")
    chat.enter("/prompt greet", then="Sorry")
    chat.enter("/prompt review", then="the prompt `review` needs `title`")
    chat.type(CTRL_C)
    chat.prompt_is("❯")
    chat.enter("/resource", then="lib notes://public/hours  When we open.")
    chat.enter("/resource notes://public/shelf/7", then="will be attached")
    chat.enter("Where?", then="Shelf 7.")

    chat.enter(order("lib__book"))
    chat.sees("How many guests?", "Enter answers")
    chat.enter("4")
    chat.sees("1. send")
    chat.enter("1", then="A table for 4")

    chat.enter("/mcp disconnect lib", then="tiny  connected")
    chat.enter("/prompt", then="error: the MCP server `down` exited")
    assert "\x1b[2Jlicence" not in chat.raw
    chat.enter("/quit")
    assert (chat.exit_status(), alive()) == (0, [])
