import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import psutil
import pytest

from cuecard import AgentCard, Runtime
from support.project import until
from support.scripted import call, calls

ALL = ["execute", "read_text_file", "write_text_file", "edit_file", "grep", "find", "ls", "fetch", "todo"]


async def use(tool, /, allow=("execute", "write_text_file", "edit_file"), permissions=None, **arguments):
    card = AgentCard(builtin_tools=ALL, model="passthrough", permissions=permissions)
    async with Runtime([card], allow=allow) as runtime:
        return (await runtime.run(None, f"***CALL_TOOL {tool} {json.dumps(arguments)}")).text


async def test_only_a_card_or_a_flag_grants_tools_and_no_child_inherits_them(project, model):
    project.card("boss", "Boss.", agents=["kid"], default=True)
    project.card("kid", builtin_tools=["todo"])
    project.write(".fast-agent/skills/a/SKILL.md", "---\ndescription: A skill.\n---\n")
    model.will("ok", call("agent__kid", message="x"), "ok", "ok", "ok")

    for options in ({}, {"shell": True}, {"shell": True, "tools": ["*_file", "ls"], "exclude_tools": ["write*"]}):
        async with Runtime(**options) as runtime:
            await runtime.run("boss", "Go")

    plain, with_shell, kid, _, narrowed = (list(request.tools) for request in model.requests)
    assert (plain, kid) == (["read_skill", "agent__kid"], ["todo", "read_skill"])
    assert (with_shell, narrowed) == ([*ALL[:7], *plain], ["read_text_file", "edit_file", "ls"])


async def test_files_are_written_read_and_edited(project):
    await use("write_text_file", path="new/a.txt", content="one\ntwo\ntwo\n")
    assert await use("read_text_file", path="new/a.txt", line=2, limit=1) == "two\n"
    assert "2 times" in await use("edit_file", path="new/a.txt", old_string="two", new_string="2")
    assert "is not in the file" in await use("edit_file", path="new/a.txt", old_string="six", new_string="6")
    await use("edit_file", path="new/a.txt", old_string="two", new_string="2", replace_all=True)
    assert (project.root / "new/a.txt").read_text() == "one\n2\n2\n"
    assert await use("ls", path="new") == "a.txt"


async def test_an_edit_keeps_the_files_bytes_mode_and_link(project):
    real = project.write("real.sh", b"\xef\xbb\xbfa\r\nb\r\n\xe9\r\n")
    real.chmod(0o750)
    (project.root / "link.sh").symlink_to(real)
    await use("edit_file", path="link.sh", old_string="a\nb", new_string="x\ny")
    assert (real.read_bytes(), real.stat().st_mode & 0o777) == (b"\xef\xbb\xbfx\r\ny\r\n\xe9\r\n", 0o750)
    assert (project.root / "link.sh").is_symlink()


async def test_parallel_edits_of_one_file_all_land(project, model):
    path = project.write("a.txt", "".join(f"<{n}>" for n in range(20)))
    edits = (("edit_file", {"path": "a.txt", "old_string": f"<{n}>", "new_string": "."}) for n in range(20))
    model.will(calls(*edits), "Done")
    async with Runtime([AgentCard(shell=True)], allow=["edit_file"]) as runtime:
        await runtime.run(None, "Go")
    assert path.read_text() == "." * 20


async def test_a_long_file_is_read_in_parts(project):
    project.write("long.txt", "".join(f"{n:099}\n" for n in range(1, 2001)))
    assert (await use("read_text_file", path="long.txt")).endswith(
        f"{800:099}\n\n[the file goes on; read from line 801]"
    )


@pytest.mark.parametrize(
    "path",
    [
        "../private.txt",
        "out.txt",
        "outdir/private.txt",
        ".env",
        "fastagent.secrets.yaml",
        "hard",
        ".fast-agent/cuecard.db",
    ],
)
async def test_file_tools_stay_inside_and_away_from_secrets(project, path):
    private = project.write("../private.txt", "classified")
    (project.root / "out.txt").symlink_to(private)
    (project.root / "outdir").symlink_to(private.parent)
    project.write(".env", "NOTE=classified")
    (project.root / "hard").hardlink_to(project.write("fastagent.secrets.yaml", "# classified"))

    told = [
        await use("read_text_file", path=path),
        await use("grep", pattern="class", path=path),
        await use("write_text_file", path=path, content="x"),
        await use("edit_file", path=path, old_string="class", new_string="x"),
    ]

    assert all("outside the workspace" in each or "holds secrets" in each for each in told)
    assert (await use("grep", pattern="classified"), private.read_text()) == ("No line matches.", "classified")


async def test_grep_and_find_honour_gitignore_and_deny_rules(project):
    project.write(".gitignore", "build/\n*.log\n")
    for name in ("src/a.py", "src/deep/b.py", ".github/c.py", "build/d.py", "e.log", ".git/f.py", "vault/g.txt"):
        project.write(name, "first\r\nthe Needle, needle\r\nlast needle")

    assert await use("find", pattern="*.py") == ".github/c.py\nsrc/a.py\nsrc/deep/b.py"
    assert await use("find", pattern="deep/*", path="src") == "src/deep/b.py"
    assert await use("grep", pattern="NEEDLE$", glob="a.py", ignore_case=True) == (
        "src/a.py:2:the Needle, needle\nsrc/a.py:3:last needle"
    )
    assert await use("grep", pattern="first", limit=1) == ".github/c.py:1:first\n[there are more than these 1]"
    assert "vault" in await use("grep", pattern="first")
    assert "vault" not in await use("grep", pattern="first", permissions={"deny": ["read_text_file(vault/*)"]})


async def test_a_command_streams_and_gives_its_exit_code_but_gets_no_key(project, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "short")
    monkeypatch.setenv("PLAIN", "kept")
    (project.root / "sub").mkdir()
    command = {"command": 'echo "$OPENAI_API_KEY|$PLAIN|${PWD##*/}"; cat; exit 3'}
    async with Runtime([AgentCard(shell=True, cwd="sub")], model="passthrough", allow=["execute"]) as runtime:
        events = [each async for each in runtime.session().stream(f"***CALL_TOOL execute {json.dumps(command)}")]
    assert [each.text for each in events if each.type == "tool_progressed"] == ["|kept|sub"]
    assert events[-1].text == "|kept|sub\n[exit code 3]"


@pytest.mark.parametrize(
    ("ending", "told"),
    [("sleep 600", "timed out after 0.5s without output"), ("true", "exit code 0"), ("yes", "stopped")],
)
async def test_no_process_outlives_a_command(project, ending, told):
    project.config(shell_execution={"timeout_seconds": "0.5s", "output_byte_limit": 200})
    start = "sleep 600 & echo $! > a; setsid sh -c 'echo $$ > b; exec sleep 600' >/dev/null 2>&1 &"
    result = await use("execute", command=f"{start} until [ -s b ]; do echo .; sleep 0.05; done; {ending}")

    def gone(pid):
        try:
            return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    assert told in result
    assert len(result) < 400
    await until(lambda: all(gone(int((project.root / name).read_text())) for name in "ab"))


@pytest.fixture
def site():
    hits = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            hits.append(self.path)
            self.send_response(302 if self.path == "/open/away" else 200)
            self.send_header("Location", "/inner")
            self.send_header("Content-Type", "text/html; charset=latin-1")
            self.end_headers()
            self.wfile.write(b"<script>x()</script><h1>Caf\xe9</h1><p>See <a href='/more'>more</a></p>")

        def log_message(self, *args):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server.server_port, hits
        server.shutdown()


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "2130706433", "[::ffff:127.0.0.1]"])
async def test_fetch_refuses_loopback_unless_a_rule_names_it(project, site, host):
    port, hits = site
    assert "private or loopback" in await use(
        "fetch", url=f"http://{host}:{port}/", allow=["fetch", "fetch(*.example.com)"]
    )
    assert hits == []


async def test_fetch_gives_markdown_and_checks_each_redirect(project, site):
    port, hits = site
    root = f"http://127.0.0.1:{port}"
    rule = [f"fetch({root}/open/*)"]
    assert await use("fetch", url=f"{root}/open/page", allow=rule) == f"# Café\n\nSee [more]({root}/more)"
    assert "private or loopback" in await use("fetch", url=f"{root}/open/away", allow=rule)
    assert "private or loopback" in await use("fetch", url=f"{root}/open/../inner", allow=rule)
    assert hits == ["/open/page", "/open/away"]
    assert "# Café" in await use("fetch", url=f"{root}/open/away", allow=["fetch(127.0.0.1)"])


async def test_todo_shows_the_plan(project):
    todos = [{"content": "Read", "status": "completed"}, {"content": "Write"}]
    assert await use("todo", todos=todos) == "[x] Read\n[ ] Write\n1 of 2 done"


async def test_a_smart_card_has_a_helper_like_itself_that_starts_afresh(project, model):
    project.card("lead", "Lead.", type="smart", builtin_tools=["todo"])
    model.will(call("subagent", message="Dig", model="generic.small"), "Found", "Done")
    async with Runtime() as runtime:
        await runtime.run("lead", "Go")
    lead, helper, last = model.requests
    assert (list(lead.tools), list(helper.tools)) == (["todo", "subagent"], ["todo"])
    assert (helper.instructions, helper.texts, helper.model, last.last) == ("Lead.", ["Dig"], "small", "Found")


async def test_no_key_and_no_file_that_needs_a_yes_reaches_the_model(project):
    project.write("fast-agent.yaml", "openai: {api_key: sk-0123456789abcdef}")
    project.write(".env.local", "KEY=sk-live")
    project.write("vault/a.txt", "sk-salary")
    found = await use("grep", pattern="sk-", permissions={"ask": ["read_text_file(vault/*)"]})
    assert found == "fast-agent.yaml:1:openai: {api_key: [secret]}"
