"""Questions for the person, line by line."""

import sys

from cuecard.concurrency import in_thread
from cuecard.messages import Question
from cuecard.terminal.output import write_parts


async def ask_on_terminal(question: Question) -> str:
    write_parts([(f"{question.agent} asks: ", "note"), (question.text, "text")], sys.stderr)
    return (await in_thread(sys.stdin.readline)).strip()
