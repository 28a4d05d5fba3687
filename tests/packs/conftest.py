import functools
import json
import os
import subprocess
import threading
from dataclasses import dataclass
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from cuecard.cli.main import run
from support.project import Project


class Author(Project):
    """A folder of someone else's, which may be a git repository."""

    def pack(self, files=None, /, *, at=".", name="notes", **manifest):
        """Writes the files, and a manifest that installs each by its folder."""
        files = files or {"agent-cards/notes.md": "---\n---\nTake notes."}
        install = {"agent_cards": [], "tool_cards": [], "files": []}
        for path, content in files.items():
            self.write(f"{at}/{path}", content)
            folder = os.path.dirname(path).replace("-", "_")
            if path != "README.md":
                install[folder if folder in install and path.endswith(".md") else "files"].append(path)
        self.write(f"{at}/card-pack.yaml", json.dumps({"name": name, "install": install, **manifest}, indent=1))
        return self.root / at

    def git(self, *arguments):
        done = subprocess.run(["git", *map(str, arguments)], cwd=self.root, check=True, capture_output=True, text=True)
        return done.stdout.strip()

    def commit(self):
        if not (self.root / ".git").exists():
            self.git("init", "--initial-branch=main")
        self.git("add", "--all")
        self.git("commit", "--message=Change")
        return self.git("rev-parse", "HEAD")

    @property
    def url(self):
        return self.root.as_uri()


@dataclass
class Outcome:
    status: int
    out: str
    err: str


@pytest.fixture(autouse=True)
def _git_of_our_own(tmp_path, monkeypatch):
    """GitHub is a folder of the test's, so the default registry is never reached."""
    config = tmp_path / "gitconfig"
    github = f'[url "{(tmp_path / "github").as_uri()}/"]\ninsteadOf = https://github.com/\n'
    config.write_text(f"[user]\nname = Ada\nemail = ada@example.test\n{github}")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(config))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")


@pytest.fixture
def author_at(tmp_path):
    def make(name):
        (root := tmp_path.resolve() / name).mkdir(parents=True)
        return Author(root)

    return make


@pytest.fixture
def author(author_at):
    return author_at("author")


@pytest.fixture
def home(project):
    return project.root / ".fast-agent"


@pytest.fixture
def cuecard(project, capfd):
    """The command, run in this process. It must end with `status`."""

    def command(*arguments, status=0):
        outcome = Outcome(run([*map(str, arguments)]), *capfd.readouterr())
        assert outcome.status == status, outcome.out + outcome.err
        return outcome

    return command


@pytest.fixture
def cards(cuecard):
    return functools.partial(cuecard, "cards")


@pytest.fixture
def contents():
    """Every file under a folder, but for the notes that the packs' folder keeps for itself."""

    def read(folder):
        files = {str(path.relative_to(folder)): path for path in Path(folder).rglob("*") if path.is_file()}
        return {name: path.read_bytes() for name, path in files.items() if not name.startswith("card-packs/.")}

    return read


@pytest.fixture
def site(author):
    """The author's folder on a loopback web server. A function in `routes` answers for its path instead."""

    class Handler(SimpleHTTPRequestHandler):
        def do_GET(self):
            server.asked.append(self.path)
            server.routes.get(self.path, SimpleHTTPRequestHandler.do_GET)(self)

        def log_message(self, *arguments):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=author.root))
    server.routes, server.asked, server.url = {}, [], f"http://127.0.0.1:{server.server_port}"
    server.handle_error = lambda *arguments: None  # Clients hang up on purpose.
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()
