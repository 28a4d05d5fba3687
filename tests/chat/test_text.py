import re

import pytest

from cuecard.chat.markdown import MarkdownStream
from cuecard.chat.templates import expand, summary
from cuecard.chat.tree import Call, lines_of
from cuecard.errors import CardError
from support.project import REPOSITORY


def streamed(chunks):
    """The committed lines, and the most that was ever waiting."""
    lines, most = [], 0
    stream = MarkdownStream(lambda: 80, lines.extend)
    for chunk in chunks:
        stream.add(chunk)
        most = max(most, len(stream.unfinished()))
    stream.finish()
    return re.sub(r"\x1b\[[\d;]*m", "", "\n".join(lines)), most


@pytest.mark.parametrize(
    ("opening", "piece"),
    [("```text\n", "# w{} *x*\n"), ("", "1. w{} *x*\n"), ("", "w{} "), ("|a|b|\n|-|-|\n", "|w{}|some text|\n")],
)
def test_one_huge_block_is_committed_as_it_comes_and_loses_nothing(opening, piece):
    text, most = streamed([opening, *map(piece.format, range(1, 2001))])
    assert re.findall(r"w(\d+)", text) == [str(number) for number in range(1, 2001)]
    assert most < 500
    assert "|" not in text
    assert ("*x*" in text[-20:]) == opening.startswith("```")
    assert ("2000 w2000" in text) == piece.startswith("1.")


def test_markdown_acts_on_no_escape_code_markup_or_hidden_link():
    text, _ = streamed("\x1b]0;title\x07 [red]a[/red] [safe](https://example.com/b) <i>c</i> &#x202e;")
    assert text == "�]0;title� [red]a[/red] safe (https://example.com/b) <i>c</i> �"


def test_only_so_many_running_calls_are_drawn():
    lines = list(lines_of([Call("kid", most_shown=2) for _ in range(5)], 80, live=True))
    assert len(lines) == 3
    assert lines[-1] == [("… and 3 more", "quiet")]


@pytest.mark.parametrize(
    ("body", "arguments", "expected"),
    [
        ("Say $ARGUMENTS!", "what's $1", "Say what's $1!"),
        ("$2 then $1", 'a "b c" d', "b c then a\n\nd"),
        ("It costs $10, $1.50 or \\$2.", "x", "It costs $10, $1.50 or $2.\n\nx"),
    ],
)
def test_a_template_takes_its_arguments_and_drops_none(project, body, arguments, expected):
    path = project.write("t.md", f"\ufeff---\r\nDescription: Short\r\n---\r\n{body}\r\n".encode())
    assert (summary(path), expand(path, arguments)) == ("Short", expected)


@pytest.mark.parametrize(("body", "reason"), [("$1 $2", "needs 2 arguments, and got 1"), ("", "empty message")])
def test_a_template_that_is_empty_or_lacks_arguments_is_refused(project, body, reason):
    with pytest.raises(CardError, match=reason):
        expand(project.write("t.md", body), "one")


def test_the_template_in_the_manual_gives_what_the_manual_says(project):
    manual = (REPOSITORY / "docs/chat.md").read_text(encoding="utf-8")
    body, arguments, sent = re.search(r"```markdown\n(.*?)```\n\n`/review (.*?)` sends `(.*?)`", manual, re.S).groups()
    assert expand(project.write("review.md", body), arguments) == sent
