"""Skills as a list in the prompt, and the tool that reads one."""

import os
from collections.abc import Mapping
from html import escape
from pathlib import Path
from typing import Annotated

from cuecard.cards.skills import Skill
from cuecard.diagnostics import did_you_mean, listed
from cuecard.errors import ToolError
from cuecard.tools.functions import function_tool
from cuecard.tools.tool import Tool


def skill_listing(skills: Mapping[str, Skill]) -> str:
    if not skills:
        return ""
    items = (
        f"<skill>\n<name>{escape(skill.name)}</name>\n<description>{escape(skill.description, False)}</description>\n"
        f"<location>{escape(str(skill.file.path))}</location>\n</skill>"
        for skill in skills.values()
    )
    lead = "Skills are instructions for particular tasks. Before a task that one fits, read it with `read_skill`."
    return "\n".join((lead, "<available_skills>", *items, "</available_skills>\n\n"))


def skill_tool(skills: Mapping[str, Skill]) -> Tool:
    def read_skill(path: Annotated[str, "A skill's name or location, or `name/file` for a file in its folder."]) -> str:
        """Read a skill's instructions, or a file that they refer to."""
        from cuecard.tools.builtin.files import read_lines
        from cuecard.tools.builtin.workspace import has_private_name

        name, _, rest = path.partition("/")
        if named := skills.get(name.lower()):
            path = str(named.file.path.parent / (rest or named.file.path.name))
        real = Path(os.path.realpath(path))
        for skill in skills.values():
            if real == Path(os.path.realpath(skill.file.path)):
                return skill.file.text  # The snapshot's, so that a turn ends on the version it began with.
            if real.is_relative_to(os.path.realpath(skill.file.path.parent)) and not has_private_name(real.name):
                return read_lines(real, path)
        help = did_you_mean(name, skills, f"there are {listed(skills)}")
        raise ToolError(f"`{path}` is not a skill or a file in a skill's folder; {help}")

    return function_tool(read_skill, "read_skill", effect="reads")
