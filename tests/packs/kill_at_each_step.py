"""`python kill_at_each_step.py PROJECT INTO ARGUMENT...` runs the command on one copy of the project after another.

The run in `INTO/N` gets SIGKILL just before its Nth change to the disk. The last one is left to finish.
"""

import itertools
import os
import shutil
import signal
import sys

import cuecard.cli.pack_console  # noqa: F401  Once, rather than in each child.
from cuecard.cli.main import run

CHANGES = ("os.rename", "os.mkdir", "os.remove", "os.rmdir", "fcntl.flock", "subprocess.Popen")


def kill_at(last):
    steps = itertools.count()

    def audit(event, arguments):
        is_change = event in CHANGES or (event == "open" and arguments[2] & os.O_CREAT)
        if is_change and next(steps) == last:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(audit)


if __name__ == "__main__":
    project, into, *command = sys.argv[1:]
    os.chdir(project)
    run(["check"])
    for step in itertools.count():
        os.chdir(shutil.copytree(project, f"{into}/{step}"))
        if not os.fork():
            kill_at(step)
            os._exit(run(command))
        if (status := os.waitstatus_to_exitcode(os.wait()[1])) != -signal.SIGKILL:
            sys.exit(status)
