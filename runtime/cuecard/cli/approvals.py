"""`approve` and `deny`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cuecard.cli import launch, options
from cuecard.cli.saved import like_session, opened
from cuecard.diagnostics import Diagnostic
from cuecard.errors import CardError
from cuecard.models.worker import warm_worker
from cuecard.terminal.output import write_parts

if TYPE_CHECKING:
    from cuecard.journal.steps import Approval
    from cuecard.journal.store import Journal

Id = Annotated[str | None, typer.Argument(help="The question's id, or its session. Needed only if several wait.")]


def approve(
    id: Id = None,
    answer: Annotated[str | None, typer.Option("-m", "--answer", help="The answer to an agent's own question.")] = None,
    only_list: Annotated[bool, typer.Option("--list", help="Only show what waits.")] = False,
    quiet: launch.Quiet = False,
    as_json: launch.AsJson = False,
    env: options.Env = None,
) -> None:
    """Say yes to a waiting call, or answer a question. Its turn then goes on."""
    if only_list:
        from cuecard.app.resuming import waiting_approvals

        with opened(env) as journal:
            _show(waiting_approvals(journal, None))
    else:
        _decide(id, True, answer, quiet, as_json, env)


def deny(id: Id = None, quiet: launch.Quiet = False, as_json: launch.AsJson = False, env: options.Env = None) -> None:
    """Say no to a waiting call or question. Its turn then goes on."""
    _decide(id, False, None, quiet, as_json, env)


def _decide(id: str | None, yes: bool, answer: str | None, quiet: bool, as_json: bool, env: Path | None) -> None:
    worker = warm_worker(None)

    from cuecard.app import Runtime
    from cuecard.cli.one_shot import OneShot
    from cuecard.terminal.sessions import approval_lines

    with opened(env) as journal:
        approval = _chosen(journal, id)
        given = like_session(journal, approval.session, {"worker": worker})
    choices = approval.question.choices
    if yes and answer is None and not choices:
        message = f"`{approval.question.agent}` asks: {approval.question.text}"
        raise CardError(Diagnostic("no-input", message, None, "give the answer with -m"))
    if not quiet:
        write_parts(approval_lines(approval), sys.stderr)
    runtime = Runtime(**given)
    session = runtime.resume(approval.session)
    text = answer if answer is not None else choices[0 if yes else -1] if choices else ""
    OneShot(runtime, session, quiet, as_json, None).perform(lambda: session.finish((approval.id, text)))


def _chosen(journal: "Journal", id: str | None) -> "Approval":
    from cuecard.app.resuming import no_such_approval, waiting_approvals

    waiting = waiting_approvals(journal, None)
    if id:
        # A short number that is no longer waiting must not be taken for the start of some session's id.
        by_session = [each for each in waiting if len(id) >= 8 and each.session.startswith(id)]
        if not (waiting := [each for each in waiting if str(each.id) == id] or by_session):
            raise no_such_approval(id)
    if len(waiting) != 1:
        _show(waiting)
        message = "several questions wait" if waiting else "there is nothing to answer"
        raise CardError(Diagnostic("unknown-approval", message, None, "name one by its id" if waiting else None))
    return waiting[0]


def _show(waiting: list["Approval"]) -> None:
    from cuecard.terminal.sessions import approval_lines

    for approval in waiting:
        write_parts(approval_lines(approval), sys.stdout)
