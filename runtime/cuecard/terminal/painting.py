"""Text laid out for a terminal. The only escape codes in the result are those of our own styles."""

import os
from collections.abc import Iterable

from rich.color import ColorSystem
from rich.console import Console, RenderableType
from rich.padding import Padding
from rich.segment import Segment
from rich.text import Text
from rich.theme import Theme

from cuecard.diagnostics import printable
from cuecard.terminal.output import STYLES

# Only the sixteen named colours, which follow the terminal's own theme, light or dark.
_ROLES = STYLES | {"accent": "bold cyan", "good": "green", "bad": "red", "caution": "yellow"}
_MARKDOWN = {
    "markdown.code": "cyan",
    "markdown.block_quote": "italic",
    "markdown.h1": "bold underline",
    "markdown.h2": "bold cyan",
    "markdown.h3": "bold",
    "markdown.h4": "bold italic",
    "markdown.link": "none",
    "markdown.link_url": "underline blue",
    "markdown.table.border": "dim",
    "markdown.table.header": "bold",
}
_console = Console(theme=Theme(_MARKDOWN), markup=False, emoji=False, highlight=False, color_system=None)


def styled(parts: Iterable[tuple[str, str]], *, wrap: bool = True) -> Text:
    pieces = ((printable(text), _ROLES.get(role, "")) for text, role in parts)
    return Text.assemble(*pieces, no_wrap=not wrap, overflow="fold" if wrap else "ellipsis")


def highlighted(code: str, language: str) -> RenderableType:
    from rich.syntax import Syntax

    text = Syntax("", language, theme="ansi_dark", word_wrap=True).highlight(printable(code))
    text.remove_suffix("\n")
    return Padding(text, (0, 0, 0, 2), expand=False)


def paint(renderable: RenderableType, width: int) -> list[str]:
    """Lines of at most this width."""
    options = _console.options.update(width=max(width, 8), no_wrap=None)
    return [_escaped(line) for line in _console.render_lines(renderable, options, pad=False)]


def _escaped(line: list[Segment]) -> str:
    # Padding would come along when text is copied, and wrap when the window shrinks.
    while line and not line[-1].text.strip(" "):
        line.pop()
    if line:
        line[-1] = line[-1]._replace(text=line[-1].text.rstrip(" "))
    colourless = os.environ.get("NO_COLOR")
    return "".join(
        style.render(printable(text), color_system=ColorSystem.STANDARD) if style else printable(text)
        for text, style, _ in Segment.simplify(Segment.remove_color(line) if colourless else line)
    )
