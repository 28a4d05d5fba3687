"""Records reload.svg from the real program. Run it with the dev extras: `python docs/images/record_reload.py`."""

import io
import re
import sys
import tempfile
from pathlib import Path

from rich.console import Console
from rich.terminal_theme import MONOKAI
from rich.text import Text

sys.path.insert(0, str(Path(__file__).parents[2] / "tests"))

from support.project import AGENTS, Project
from support.scripted import ScriptedModel, call
from support.terminal import Terminal

COLUMNS = 92
TOOLS = "def search(query: str):\n    return '#212 Login loops after a password reset (open)'\n"


def record(project, model):
    project.write(f"{AGENTS}/tracker.py", TOOLS)
    project.card("triage", "Triage bug reports.")
    model.will("Sounds new. File it as **high**.", call("search", query="login loop"), "A duplicate of **#212**.")
    terminal = Terminal(
        "go", "--model", model.name, cwd=project.root, columns=COLUMNS, rows=40, GENERIC_BASE_URL=model.url
    )
    try:
        terminal.idle()
        terminal.enter("Users are stuck in a login loop", then="Sounds new")
        project.card("triage", "Search for duplicates first.", function_tools=["tracker.py:serach"])
        terminal.sees("held back")
        project.card("triage", "Search for duplicates first.", function_tools=["tracker.py:search"])
        terminal.sees("+tool search")
        terminal.enter("/retry", then="compared with")
        return terminal.screen
    finally:
        terminal.close()


def draw(screen):
    console = Console(record=True, width=COLUMNS, file=io.StringIO())
    for row in range(screen.cursor.y + 2):
        line = Text()
        for cell in (screen.buffer[row][column] for column in range(len(screen.line(row)))):
            colour = cell.fg.replace("brown", "yellow").replace("bright", "bright_")
            line.append(cell.data, f"{colour} bold" if cell.bold else colour)
        console.print(line)
    svg = console.export_svg(title="cuecard go", theme=MONOKAI, unique_id="reload")
    # A picture in a README can fetch no font.
    return re.sub(r"@font-face \{.*?\}", "", svg, flags=re.DOTALL).replace("Fira Code", "DejaVu Sans Mono, Menlo")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        screen = record(Project(Path(folder).resolve()), ScriptedModel())
    Path(__file__).with_name("reload.svg").write_text(draw(screen), encoding="utf-8")
