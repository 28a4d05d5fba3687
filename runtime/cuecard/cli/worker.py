"""`cuecard worker`: the process that keeps litellm loaded between commands."""

import time
from contextlib import suppress

import typer

from cuecard.models.worker import is_wanted

app = typer.Typer(help="See or stop the process that makes commands start fast.", no_args_is_help=True)


@app.command()
def status() -> None:
    """Say which workers are running."""
    import psutil

    from cuecard.models.worker.residents import address, running

    if not is_wanted():
        print("The worker is turned off here, by CUECARD_WARM or CI.")
    residents, own = running(), address()
    for path, process in residents.items():
        with suppress(psutil.Error):
            serving = sum(child.status() != psutil.STATUS_ZOMBIE for child in process.children())
            minutes, megabytes = (time.time() - process.create_time()) // 60, process.memory_info().rss / 1e6
            whose = "" if path == own else " (for other versions or settings)"
            print(f"pid {process.pid}: up {minutes:.0f} min, {megabytes:.0f} MB, serving {serving}, at {path}{whose}")
    if not residents:
        print("No worker is running.")


@app.command()
def stop() -> None:
    """End every worker. Commands that are running go on."""
    from cuecard.models.worker.residents import stop_all

    stopped = stop_all()
    print(f"Stopped {stopped} worker{'s' * (stopped > 1)}." if stopped else "No worker is running.")
