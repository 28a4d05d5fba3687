import os
import sys
from importlib import import_module
from itertools import pairwise

import typer

from cuecard import __version__
from cuecard.errors import CuecardError
from cuecard.terminal.output import complain

INTERRUPTED = 130
_OWN_OPTIONS = ("--help", "-h", "--version", "--install-completion", "--show-completion")

# Each is a function, or a group of commands, in a module beside this one.
_COMMANDS = {
    "go": "go.go",
    "run": "run.run",
    "check": "check.check",
    "test": "test.run_tests",
    "batch": "batch.batch",
    "list": "inspect.list_cards",
    "show": "inspect.show",
    "graph": "graph.graph",
    "init": "init.init",
    "studio": "studio.studio",
    "cards": "packs.app",
    "convert": "convert.convert",
    "sessions": "sessions.app",
    "approve": "approvals.approve",
    "deny": "approvals.deny",
    "replay": "replay.replay",
    "auth": "auth.auth",
    "worker": "worker.app",
    "serve": "serve.serve",
}


def _app(wanted: str) -> typer.Typer:
    """typer builds every command that it is given, so it is given only the one that was named, if one was."""
    app = typer.Typer(
        help="Write an agent as a card, save the file, and it is live.",
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
        epilog="Add --debug to any command to see the traceback of a failure.",
    )
    app.callback(invoke_without_command=True)(_options)
    for name in [wanted] if wanted in _COMMANDS else _COMMANDS:
        module, attribute = _COMMANDS[name].split(".")
        if isinstance(command := getattr(import_module(f"cuecard.cli.{module}"), attribute), typer.Typer):
            app.add_typer(command, name=name)
        else:
            app.command(name)(command)
    return app


def _options(version: bool = typer.Option(False, "--version", help="Print the version.")) -> None:
    if version:
        print(f"cuecard {__version__}")
        raise typer.Exit


def run(arguments: list[str]) -> int:
    """Runs a command line and returns its exit status."""
    given = arguments
    arguments = [b for a, b in pairwise(("", *given)) if b != "--debug" or a in ("-m", "--message", "--")]
    debug = len(arguments) < len(given)
    if arguments and arguments[0].startswith("-") and arguments[0] not in _OWN_OPTIONS:
        arguments.insert(0, "go")
    while flag := next((each for each in arguments[:-1] if each.startswith("--args:")), None):  # mcphost's `--var`.
        at = arguments.index(flag)
        arguments[at : at + 2] = ["--var", f"{flag.removeprefix('--args:')}={arguments[at + 1]}"]
    if "--resume" in arguments and (arguments[(at := arguments.index("--resume")) + 1 :] or ["-"])[0].startswith("-"):
        arguments[at] = "--resume="  # typer has no option whose value may be left out.
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        _app(arguments[0] if arguments else "")(arguments, prog_name="cuecard")
    except SystemExit as stop:
        return int(stop.code or 0)
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except Exception as error:
        if debug:
            sys.excepthook(type(error), error, error.__traceback__)
        expected = isinstance(error, CuecardError | OSError)
        complain(error if expected else f"{error!r}\nThis is a bug in cuecard. `--debug` shows where it is.")
        return error.exit_status if isinstance(error, CuecardError) else 1
    return 0
