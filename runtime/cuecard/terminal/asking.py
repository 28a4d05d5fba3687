"""Questions for the person: the dialogue, and the plain way to hold it, line by line."""

import asyncio
import json
import os
import shutil
import sys
import termios
from collections.abc import Iterable, Mapping
from typing import Any, Protocol

from cuecard.messages import Question
from cuecard.terminal.fields import Field, choice, form_fields
from cuecard.terminal.output import write_parts

_one_at_a_time = asyncio.Lock()


class Person(Protocol):
    def show(self, parts: Iterable[tuple[str, str]]) -> None: ...

    def show_code(self, code: str, language: str) -> None: ...

    async def read(self, field: Field) -> str:
        """One typed answer. Raises EOFError if the person will give none."""


async def interview(question: Question, person: Person) -> str:
    person.show([(f"{question.agent} asks: ", "note"), (question.text, "text")])
    if question.detail:
        person.show_code(question.detail, question.language)
    try:
        if question.form is not None:
            return await _fill_in(question.form, person)
        return str(await _value(choice(question.choices) if question.choices else Field(), person))
    except EOFError:
        person.show([("declined", "quiet")])
        return question.choices[-1] if question.choices and question.form is None else ""


async def _fill_in(form: Mapping[str, Any], person: Person) -> str:
    while True:
        values = {name: await _value(field, person) for name, field in form_fields(form)}
        answer = json.dumps({name: value for name, value in values.items() if value is not None}, ensure_ascii=False)
        if values:
            person.show_code(answer, "json")
        verdict = await _value(choice(("send", "start again", "decline") if values else ("accept", "decline")), person)
        if verdict != "start again":
            return "" if verdict == "decline" else answer


async def _value(field: Field, person: Person) -> Any:
    if field.label:
        person.show([(field.label, "place"), (f"  {field.hint}", "quiet")])
    while True:
        try:
            return field.parse((await person.read(field)).strip())
        except ValueError as error:
            person.show([(str(error), "warning")])


class LineByLine:
    """A person at a terminal on which nothing is redrawn."""

    def show(self, parts: Iterable[tuple[str, str]]) -> None:
        write_parts(parts, sys.stderr)

    def show_code(self, code: str, language: str) -> None:
        if not sys.stderr.isatty() or os.environ.get("TERM") == "dumb":
            return self.show([(code, "text")])
        from cuecard.terminal.painting import highlighted, paint

        print(*paint(highlighted(code, language), shutil.get_terminal_size().columns), sep="\n", file=sys.stderr)
        return None

    async def read(self, field: Field) -> str:
        for number, option in enumerate(field.options, 1):
            self.show([(f"  {number}. ", "quiet"), (option, "text")])
        # What was typed before the question could be seen is no answer to it.
        termios.tcflush(sys.stdin, termios.TCIFLUSH)
        print("? ", end="", file=sys.stderr, flush=True)
        return await read_line()


async def ask_on_terminal(question: Question) -> str:
    async with _one_at_a_time:
        return await interview(question, LineByLine())


async def read_line() -> str:
    """From the terminal. Unlike a thread that reads, this takes no line away once it is cancelled."""
    loop, ready = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(sys.stdin, ready.set)
    try:
        await ready.wait()
    finally:
        loop.remove_reader(sys.stdin)
    if not (line := os.read(sys.stdin.fileno(), 2**16)):
        raise EOFError
    return line.decode(errors="replace").removesuffix("\n")
