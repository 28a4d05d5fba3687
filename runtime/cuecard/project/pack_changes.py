"""How a change of packs reaches the environment folder whole.

A writer stages every new file and then renames a plan into place. From that moment the change counts as made:
whoever finds the plan carries it out before trusting the folder, so a writer may be killed at any point.
"""

import fcntl
import hashlib
import json
import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from cuecard.diagnostics import Diagnostic, Span
from cuecard.errors import CardError
from cuecard.project.layout import CARD_PACKS

_STAGE, _PLAN, _REVISION = f"{CARD_PACKS}/.change", f"{CARD_PACKS}/.change/plan.json", f"{CARD_PACKS}/.revision"


class Blob(NamedTuple):
    content: bytes
    executable: bool = False

    @property
    def hash(self) -> str:
        return hashlib.sha256(self.content).hexdigest()


def hash_of(path: Path) -> str | None:
    """None where there is no file. A link never equals a pack's file, since packs install none."""
    if os.path.islink(path):
        return "<link>"
    if not os.path.isfile(path):
        return None
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def settled_revision(home: Path | None) -> str:
    """Names the last change of packs, once any that has begun is complete.

    Files that were read between two equal answers hold no part of a change.
    """
    if home is None:
        return ""
    if os.path.lexists(home / _PLAN):
        with exclusively(home):
            pass
    try:
        return (home / _REVISION).read_text("latin-1")
    except OSError:
        return ""


@contextmanager
def exclusively(home: Path) -> Iterator[None]:
    """Keeps other writers out, after finishing or clearing what a killed one left."""
    require_inside(home, [_PLAN])
    (home / CARD_PACKS).mkdir(parents=True, exist_ok=True)
    folder = os.open(home / CARD_PACKS, os.O_RDONLY)
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)
        _carry_out(home)
        yield
    finally:
        os.close(folder)


def commit(home: Path, files: Mapping[str, Blob | None], disposable: Mapping[str, str | None], keep_in: str) -> None:
    """Writes these files, and deletes those that are None. Call it inside `exclusively`.

    What is in the way is dropped only if it has its hash in `disposable`; anything else is moved under `keep_in`.
    """
    changes = sorted(files.items(), key=lambda item: item[1] is not None)
    # Last, so that a reader who has seen the new revision has nothing more to wait for.
    changes.append((_REVISION, Blob(os.urandom(8).hex().encode())))
    disposable = {**disposable, _REVISION: hash_of(home / _REVISION)}
    require_inside(home, [*files, f"{keep_in}/."])
    (stage := home / _STAGE).mkdir()
    for number, (_, blob) in enumerate(changes):
        if blob:
            mode = 0o777 if blob.executable else 0o666
            with open(os.open(stage / f"new-{number}", os.O_WRONLY | os.O_CREAT, mode), "wb") as file:
                file.write(blob.content)
    steps = [(path, blob is not None, disposable.get(path)) for path, blob in changes]
    (stage / "draft").write_text(json.dumps({"keep_in": keep_in, "steps": steps}), "utf-8")
    os.rename(stage / "draft", home / _PLAN)
    _carry_out(home)


def require_inside(home: Path, paths: Sequence[str]) -> None:
    real_home = os.path.realpath(home)
    for folder, path in {os.path.dirname(path): path for path in paths}.items():
        if not Path(os.path.realpath(home / folder)).is_relative_to(real_home):
            message = f"`{path}` would lie outside the environment folder"
            raise CardError(Diagnostic("pack-path", message, None, f"`{folder}` must be a folder, not a link"))


def _carry_out(home: Path) -> None:
    if os.path.lexists(home / _PLAN):
        try:
            plan = json.loads((home / _PLAN).read_bytes())
            kept = [f"{plan['keep_in']}/{path}" for path, _, _ in plan["steps"]]
            require_inside(home, [*kept, *(path for path, _, _ in plan["steps"])])
            for number, (path, is_written, disposable) in enumerate(plan["steps"]):
                _step(home, number, home / path, home / kept[number], is_written, disposable)
        except (OSError, ValueError, KeyError, TypeError) as error:
            message = f"a change of packs was begun and cannot be finished: {error}"
            help = f"remove the cause; or delete `{_STAGE}` and run `cuecard cards sync --force`"
            raise CardError(Diagnostic("pack-unfinished", message, Span(home / _PLAN), help)) from None
        os.unlink(home / _PLAN)
    shutil.rmtree(home / _STAGE, ignore_errors=True)


def _step(home: Path, number: int, target: Path, kept: Path, is_written: bool, disposable: str | None) -> None:
    """Safe to repeat: each rename leaves the evidence that it was done."""
    new, old = home / _STAGE / f"new-{number}", home / _STAGE / f"old-{number}"
    if is_written and not new.is_file():
        return
    if (is_written or not (old.exists() or os.path.lexists(kept))) and (found := hash_of(target)):
        while os.path.lexists(kept):
            kept = kept.with_name(f"{kept.name}~")
        _move(target, old if found == disposable else kept)
    if is_written:
        _move(new, target)
        return
    with suppress(OSError):  # Up to the first folder that holds something else.
        for folder in target.relative_to(home).parents[:-1]:
            with suppress(FileNotFoundError):
                os.rmdir(home / folder)


def _move(source: Path, target: Path) -> None:
    os.makedirs(target.parent, exist_ok=True)
    shutil.move(source, target)  # A rename, unless a folder of cards is a mount of its own.
