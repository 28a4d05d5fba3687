import compileall
import os
import re
import signal
import tempfile

import pytest
from hypothesis import HealthCheck, settings

from cuecard.models.worker.residents import stop_all
from support.project import REPOSITORY, Project
from support.scripted import ScriptedModel

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

_OUTSIDE = re.compile(r"_API_KEY$|_BASE_URL$|_API_BASE$|^HF_TOKEN$|^FAST_AGENT_|^ENVIRONMENT_DIR$|^DEFAULT_MODEL$")


def pytest_sessionstart():
    # Where Python is told to write no bytecode, every command in a test would compile the package anew.
    compileall.compile_dir(REPOSITORY / "runtime", quiet=1)
    # A background job ignores SIGINT, and so would every command that a test interrupts.
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True, scope="session")
def _own_worker():
    """Commands share a worker that is the suite's alone. Its folder is short, as a socket's path must be."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder, pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_RUNTIME_DIR", folder)
        patch.setenv("CUECARD_WARM", "1")
        yield
        stop_all()


@pytest.fixture(autouse=True)
def _no_real_providers(monkeypatch):
    for name in filter(_OUTSIDE.search, list(os.environ)):
        monkeypatch.delenv(name)


@pytest.fixture
def project(tmp_path, monkeypatch):
    root = tmp_path.resolve() / "workspace"
    root.mkdir()
    monkeypatch.chdir(root)
    return Project(root)


@pytest.fixture
def model(monkeypatch):
    """A scripted server that is the default model, for the Python API and the command alike."""
    scripted = ScriptedModel()
    monkeypatch.setenv("GENERIC_BASE_URL", scripted.url)
    monkeypatch.setenv("FAST_AGENT_MODEL", scripted.name)
    yield scripted
    scripted.close()
