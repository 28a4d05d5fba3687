"""Reads a shell command line for the permission rules.

Only a small, plain part of the shell's language is understood. Whatever uses more can be denied by a pattern,
but never allowed by one.
"""

import os
import re
from collections.abc import Iterator

_TOKEN = re.compile(
    r"""(?P<space>[ \t]+)
      | (?P<harmless>(?:[12]?>&[12]|(?:[12&]?>|<)[ ]?/dev/null)(?![^\s;|&]))
      | (?P<separator>&&|\|\||[;|&\n])
      | (?P<word>(?!\#)(?:
            [^\s\x00-\x1f;|&<>()`$'"\\]
          | \$(?=[A-Za-z_?])
          | \\[^\n]
          | '[^']*+'
          | "(?:[^"`$\\]|\$(?=[A-Za-z_?"])|\\[^\n])*+"
        )++)""",
    re.VERBOSE,
)
# After one of these, the real command may start at any word.
_RUNS_ANOTHER = frozenset(
    (
        *("sudo", "doas", "env", "nohup", "time", "timeout", "nice", "xargs", "command", "builtin", "exec", "eval"),
        *("sh", "bash", "zsh", "dash", "find", "setsid", "watch", "if", "then", "elif", "else", "do", "while", "until"),
        "!",
    )
)
_MOST_WORDS_SKIPPED = 32


def simple_commands(line: str) -> list[str]:
    """Each command of a chain or pipe, as written. Empty if the line does anything else, such as `$(...)` or `> x`."""
    commands: list[list[str]] = [[]]
    position = 0
    while position < len(line):
        if not (token := _TOKEN.match(line, position)):
            return []
        position = token.end()
        if token["separator"]:
            commands.append([])
        elif token["word"]:
            commands[-1].append(token["word"])
    return [" ".join(words) for words in commands if words]


def possible_commands(line: str) -> Iterator[str]:
    """All that could be a command in the line, without quotes or the program's folder. It errs towards too many."""
    for part in re.split(r"[;|&\n(){}`]", _unquoted(line)):
        words = part.split()
        while words and re.match(r"\w+=", words[0]):
            del words[0]
        starts = len(words) if words and os.path.basename(words[0]) in _RUNS_ANOTHER else 1
        for start in range(min(starts, len(words), _MOST_WORDS_SKIPPED)):
            yield " ".join(words[start:])
            yield " ".join((os.path.basename(words[start]), *words[start + 1 :]))


def possible_paths(line: str) -> set[str]:
    words = re.split(r"[\s;|&(){}`<>=]+", _unquoted(line)) + re.findall(r"""["']([^"'\n]+)["']""", line)
    return {word for word in words if 0 < len(word) < 1024 and "\0" not in word}


def _unquoted(line: str) -> str:
    return re.sub(r"""\\\n|["'\\]""", "", line)
