"""The agent files of Claude Code, Copilot, opencode and Gemini CLI, read as cards."""

from cuecard.cards.dialects.places import folder_hint, is_agents_folder
from cuecard.cards.dialects.recognise import recognise
from cuecard.cards.dialects.translate import Foreign, translate
from cuecard.cards.files import File
from cuecard.cards.nodes import Map, Scalar
from cuecard.cards.parse import front_matter, is_markdown, read_fields
from cuecard.diagnostics import Diagnostic

__all__ = ["Foreign", "folder_hint", "is_agents_folder", "read_any"]


def read_any(file: File, problems: list[Diagnostic]) -> tuple[Map, Scalar | None, Foreign | None]:
    """A card's fields and body, from a card or from another tool's agent file."""
    if not is_markdown(file):
        return *read_fields(file, problems), None
    matter = front_matter(file)
    if not (verdict := recognise(matter)):
        return *matter.strictly(problems), None
    fields, foreign = translate(matter, verdict, problems)
    return fields, matter.loosely(problems)[1], foreign
