import fcntl
import subprocess

import keyring
import keyring.backends.fail
import pytest

from support.mcp_servers import TinyHttp
from support.project import REPOSITORY

PEERS = [f"@modelcontextprotocol/server-{name}@2026.8.31" for name in ("everything", "filesystem")]


@pytest.fixture(autouse=True)
def _offline_model_and_no_keyring(monkeypatch):
    monkeypatch.setenv("DEFAULT_MODEL", "passthrough")
    monkeypatch.setenv("PYTHON_KEYRING_BACKEND", "keyring.backends.fail.Keyring")
    keyring.set_keyring(keyring.backends.fail.Keyring())


@pytest.fixture
def http():
    server = TinyHttp()
    yield server
    server.close()


@pytest.fixture(scope="session")
def npm_programs():
    """The folder with the programs of the reference servers."""
    folder = REPOSITORY / ".peers" / "npm"
    folder.mkdir(parents=True, exist_ok=True)
    programs = folder / "node_modules" / ".bin"
    with open(folder.parent / "npm.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not all((programs / f"mcp-server-{name}").exists() for name in ("everything", "filesystem")):
            subprocess.run(["npm", "install", "--prefix", folder, "--no-audit", *PEERS], check=True, timeout=600)
    return programs
