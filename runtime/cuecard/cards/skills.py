"""Folders of skills: `<folder>/<skill>/SKILL.md`."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from cuecard.cards.files import File, Inputs
from cuecard.cards.parse import loose_front_matter, written
from cuecard.diagnostics import Diagnostic, errors_in
from cuecard.errors import CardError


@dataclass(frozen=True)
class Skill:
    name: str
    description: str
    file: File


def find_skills(
    folders: Iterable[Path], inputs: Inputs, problems: list[Diagnostic], before: Mapping[str, Skill] | None = None
) -> dict[str, Skill]:
    """By name in lower case; a later folder wins. A broken skill is a warning, and stays as it was `before`."""
    last_good = {skill.file.path: skill for skill in (before or {}).values()}
    skills: dict[str, Skill] = {}
    for folder in folders:
        for name in (".", *inputs.read(folder).names):
            names = (each for each in inputs.read(folder / name).names if each.lower() == "skill.md")
            if (found := next(names, None)) is None:
                continue
            file = inputs.read(folder / name / found)
            try:
                skill: Skill | None = _read_skill(file)
            except CardError as error:
                problems += (replace(each, severity="warning") for each in error.diagnostics)
                skill = last_good.get(file.path)
            if skill:
                skills[skill.name.lower()] = skill
    return skills


def _read_skill(file: File) -> Skill:
    problems: list[Diagnostic] = []
    fields, _ = loose_front_matter(file, problems)
    if errors := errors_in(problems):
        raise CardError(*errors)
    name, description = written(fields, "name"), written(fields, "description")
    if not isinstance(description, str) or not description.strip():
        help = "add one; it is how a model knows when to read the skill"
        raise CardError(Diagnostic("missing-field", "the skill has no `description`", file.line_span(1), help))
    return Skill(
        name.strip() if isinstance(name, str) and name.strip() else file.path.parent.name, description.strip(), file
    )
