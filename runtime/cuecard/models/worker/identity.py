"""What makes one resident differ from another. A command meets only one that it could have started itself."""

import hashlib
import os
import resource
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from cuecard.models.litellm import SETTINGS

_PACKAGE = Path(__file__).parents[2]
_SOURCES = ("models/*.py", "models/*/*.py", "messages.py", "errors.py", "project/endpoints.py", "project/models.toml")
_FOR_THE_INTERPRETER = (
    *("LANG", "LC_ALL", "LC_CTYPE", "LD_LIBRARY_PATH", "LD_PRELOAD", "DYLD_LIBRARY_PATH"),
    *("PYTHONHOME", "PYTHONUTF8", "PYTHONPYCACHEPREFIX", "PYTHONDONTWRITEBYTECODE", "CUECARD_WARM_SECONDS"),
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "SSL_VERIFY", "SSL_SECURITY_LEVEL", "SSL_ECDH_CURVE", "OPENSSL_CONF"),
)


def resident_environment() -> dict[str, str]:
    """All that a resident is given: what is read while it starts. No key is among that."""
    names = (*_FOR_THE_INTERPRETER, *Path(__file__).with_name("read_at_import.txt").read_text().split())
    given = {name: os.environ[name] for name in names if name in os.environ}
    return SETTINGS | {"PYDANTIC_DISABLE_PLUGINS": "__all__"} | given | {"PYTHONPATH": os.pathsep.join(_import_path())}


def must_spawn() -> bool:
    """Whether to do without forking, which the system libraries of macOS do not survive."""
    return sys.platform != "linux" or os.environ.get("CUECARD_WARM") == "spawn"


def fingerprint() -> str:
    # A proxy's address may hold a password, so it tells residents apart but is not given to them.
    proxies = sorted(item for item in os.environ.items() if item[0].lower().endswith("_proxy"))
    facts = (sys.executable, sys.version, must_spawn(), resident_environment(), proxies, *_code(), *_confinement())
    return hashlib.sha256(ascii(facts).encode()).hexdigest()[:16]


def _import_path() -> list[str]:
    """Without what stands before the standard library unasked: the script's folder, or the working folder."""
    asked = set(map(os.path.abspath, filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))))
    own = str(_PACKAGE.parent)
    standard = next((index for index, folder in enumerate(sys.path) if folder.endswith(".zip")), 0)
    path = [folder for folder in sys.path[:standard] if folder in asked or folder == own] + sys.path[standard:]
    return list(dict.fromkeys(map(os.path.abspath, path)))


def _code() -> Iterator[object]:
    for folder in _import_path():
        with suppress(OSError):
            installed = sorted(name for name in os.listdir(folder) if name.endswith(".dist-info"))
            yield [(name, os.stat(f"{folder}/{name}").st_mtime_ns) for name in installed]
    # In a checkout these change while the version stays.
    yield sorted(path.stat().st_mtime_ns for pattern in _SOURCES for path in _PACKAGE.glob(pattern))


def _confinement() -> Iterator[object]:
    """A worker must neither lead a command out of its sandbox nor hold others to that sandbox."""
    yield os.getgid(), os.getgroups(), os.nice(0)
    yield [resource.getrlimit(limit) for limit in (resource.RLIMIT_AS, resource.RLIMIT_DATA, resource.RLIMIT_CPU)]
    with suppress(OSError):
        yield [os.readlink(f"/proc/self/ns/{kind}") for kind in ("net", "mnt", "pid", "user")]
        status = Path("/proc/self/status").read_bytes().splitlines()
        yield [line for line in status if line.startswith((b"Seccomp", b"NoNewPrivs"))]
