"""The interactive chat."""

import sys

from cuecard.app import Runtime
from cuecard.concurrency import in_thread
from cuecard.diagnostics import printable
from cuecard.errors import CuecardError
from cuecard.terminal.output import complain
from cuecard.terminal.progress import log_progress


async def chat(runtime: Runtime, attachments: list[str]) -> None:
    session = runtime.session()
    runtime.subscribe(log_progress)
    while line := await in_thread(sys.stdin.readline):
        try:
            if line.strip():
                print(printable((await session.send(line.strip(), attachments=attachments)).text))
                attachments = []
        except CuecardError as error:
            complain(error)
