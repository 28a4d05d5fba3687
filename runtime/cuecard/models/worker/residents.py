"""Finding, starting and stopping residents. Each has a socket and a pid file in the user's private folder."""

import fcntl
import os
import socket
import stat
import struct
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from cuecard.models.worker import NoWorkerError
from cuecard.models.worker.identity import fingerprint, must_spawn, resident_environment

if TYPE_CHECKING:
    import psutil

_MODULE = "cuecard.models.worker.resident"
# Kept because Python warns of a process that is dropped while it runs.
_started: list[subprocess.Popen[bytes]] = []


def private_folder() -> Path:
    if runtime := os.environ.get("XDG_RUNTIME_DIR"):
        folder = Path(runtime, "cuecard").absolute()
    else:
        folder = Path(os.environ.get("TMPDIR") or "/tmp", f"cuecard-{os.getuid()}").absolute()
    try:
        folder.mkdir(0o700, exist_ok=True)
        facts = folder.lstat()
    except OSError as error:
        raise NoWorkerError(f"{folder} cannot be made: {error.strerror}") from None
    if not stat.S_ISDIR(facts.st_mode) or facts.st_uid != os.getuid() or facts.st_mode & 0o077:
        raise NoWorkerError(f"{folder} is not a folder that only you can open")
    return folder


def address() -> Path:
    return private_folder() / f"{fingerprint()}.sock"


def connect() -> socket.socket:
    """A connection to this command's resident. One that is still starting answers when it is ready."""
    path, connection = address(), socket.socket(socket.AF_UNIX)
    try:
        connection.setblocking(False)
        with _locked(path.parent):
            try:
                connection.connect(str(path))
            except (FileNotFoundError, ConnectionRefusedError):
                with socket.socket(socket.AF_UNIX) as listener:
                    path.unlink(missing_ok=True)
                    listener.bind(str(path))
                    listener.listen(socket.SOMAXCONN)
                    connection.connect(str(path))
                    start(listener, resident_environment(), spawning=must_spawn())
        if not is_own(connection):
            raise PermissionError("another user is listening there")
    except OSError as error:
        connection.close()
        raise NoWorkerError(f"{path}: {error}") from None
    return connection


def start(listener: socket.socket, environment: Mapping[str, str], *, spawning: bool) -> None:
    """The resident has none of this process's pipes, its terminal, its working folder or its environment."""
    path, nothing = listener.getsockname(), subprocess.DEVNULL
    process = subprocess.Popen(
        [sys.executable, "-P", "-m", _MODULE, path, str(listener.fileno()), "spawn" if spawning else "fork"],
        stdin=nothing,
        stdout=nothing,
        stderr=nothing,
        pass_fds=[listener.fileno()],
        cwd="/",
        env=environment,
        start_new_session=True,
    )
    _started[:] = [each for each in (*_started, process) if each.poll() is None]
    Path(path).with_suffix(".pid").write_text(str(process.pid))


def is_own(connection: socket.socket) -> bool:
    """Whether the process at the other end is this user's."""
    if sys.platform == "linux":
        credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)  # pid, uid, gid
    else:
        credentials = connection.getsockopt(0, 1, 128)  # LOCAL_PEERCRED: version, uid, groups
    return bool(struct.unpack_from("II", credentials)[1] == os.getuid())


def running() -> dict[Path, "psutil.Process"]:
    """This user's residents, by address."""
    import psutil

    found = {}
    for pid_file in sorted(private_folder().glob("*.pid")):
        path = pid_file.with_suffix(".sock")
        with suppress(OSError, ValueError, psutil.Error):
            process = psutil.Process(int(pid_file.read_text()))
            if {_MODULE, str(path)} <= set(process.cmdline()):  # After a crash the id may be another's.
                found[path] = process
    return found


def stop_all() -> int:
    """Ends every resident and says how many there were. Commands that are running keep their children."""
    import psutil

    with _locked(private_folder()) as folder:
        residents = running()
        for process in residents.values():
            with suppress(psutil.Error):
                process.kill()
        for path in (*folder.glob("*.sock"), *folder.glob("*.pid")):
            path.unlink(missing_ok=True)
    return len(residents)


def withdraw(path: Path, inode: int) -> None:
    """Removes the files of a resident that is leaving, unless they are by now another's."""
    with suppress(OSError), _locked(path.parent):
        if path.stat().st_ino == inode:
            path.unlink()
            path.with_suffix(".pid").unlink()


@contextmanager
def _locked(folder: Path) -> Iterator[Path]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield folder
    finally:
        os.close(descriptor)
