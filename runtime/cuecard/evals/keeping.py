"""Turns the last turn of a conversation into a case in its card's test file."""

import io
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.scalarstring import LiteralScalarString

from cuecard.cards.cases import CaseFile
from cuecard.cards.files import MAX_FILE_BYTES, File, read_once
from cuecard.cards.nodes import to_data
from cuecard.cards.parse import written
from cuecard.cards.validation import validate
from cuecard.cards.yaml_tree import parse_yaml
from cuecard.diagnostics import Diagnostic, short_path
from cuecard.engine.children import PREFIX
from cuecard.errors import CardError, RunError
from cuecard.evals.suite import case_files
from cuecard.messages import Message
from cuecard.registry.snapshot import Snapshot

# A longer answer is not given twice in the same words.
_SHORT_ANSWER = 40


def keep(
    snapshot: Snapshot, agent: str, messages: Sequence[Message], contains: str = ""
) -> tuple[Path, dict[str, Any]]:
    """`messages` is the conversation up to and with the answer. Returns the file, and what the case expects."""
    entry = snapshot.entries[agent]
    if entry.fields is None:
        raise RunError(f"`{agent}` has no file to keep a test beside; `cuecard init` writes a first card")
    if any(message.attachments for message in messages if message.role == "user"):
        raise RunError("a conversation with images or PDFs cannot be kept; write the case with `attach`")
    case = snapshot.secrets.mask(_case_from(messages, contains))
    paths = case_files(entry.path)
    path = next((each for each in paths if each.exists()), paths[0])
    _append(read_once(path, MAX_FILE_BYTES), case)
    return path, case["expect"]


def _case_from(messages: Sequence[Message], contains: str) -> dict[str, Any]:
    turns: list[tuple[list[str], list[Message]]] = []
    for message in messages:
        if not turns or (message.role == "user" and turns[-1][1] and _is_answer(turns[-1][1][-1])):
            turns.append(([], []))
        if message.role == "user":
            turns[-1][0].append(message.text)
        else:
            turns[-1][1].append(message)
    *earlier, (said, steps) = turns
    # What came before a handoff was another card's doing.
    passed = (n for n, each in enumerate(steps, 1) if any(call.name.startswith("transfer_to_") for call in each.calls))
    steps = steps[max(passed, default=0) :]
    answer, results = steps[-1].text, {each.call_id: each for each in steps if each.role == "tool"}
    if contains.casefold() not in answer.casefold():
        raise RunError(f"the answer does not contain `{contains}`, so the test would fail")
    tools: dict[str, list[dict[str, Any]]] = {}
    calls = [call for each in steps for call in each.calls if call.id in results]
    for call in (call for call in calls if not call.name.startswith(PREFIX)):
        # For any arguments: a model words them anew each time.
        result = results[call.id]
        tools.setdefault(call.name, []).append({"error" if result.failed else "result": result.text})
    expect: dict[str, Any] = {"calls": list(dict.fromkeys(call.name for call in calls))} if calls else {}
    if contains:
        expect["contains"] = contains
    elif len(answer) <= _SHORT_ANSWER or not calls:
        expect["equals"] = answer
    history = [{"user": "\n\n".join(texts), "assistant": replies[-1].text} for texts, replies in earlier]
    case = {"history": history, "input": "\n\n".join(said), "tools": tools, "expect": expect}
    return {name: value for name, value in case.items() if value}


def _is_answer(message: Message) -> bool:
    return message.role == "assistant" and not message.calls


def _append(file: File, case: dict[str, Any]) -> None:
    """Adds lines and changes none, so comments and layout stay. It is read back before it is written."""
    before = _cases_in(file) if not file.missing else []
    content = b"" if file.missing else file.content
    # As deep as the dashes that are there.
    dashes = (line for line in ("" if file.missing else file.text).splitlines() if line.lstrip().startswith("-"))
    margin = next((line[: line.index("-")] for line in dashes if not line.startswith("---")), "  ")
    lead = ("" if not content or content.endswith(b"\n") else "\n") + ("" if b"tests:" in content else "tests:\n")
    for lines in (_as_yaml([_styled(case)]), [f"- {json.dumps(case)}"]):  # Blocks read best, but cannot hold all text.
        added = lead + "".join(f"{margin}{line}\n" for line in lines)
        extra = (added.replace("\n", "\r\n") if b"\r\n" in content else added).encode()
        try:
            if len(content + extra) <= MAX_FILE_BYTES and _cases_in(File(file.path, content + extra)) == [
                *before,
                case,
            ]:
                with file.path.open("ab") as stream:
                    stream.write(extra)
                return
        except CardError:
            continue
    raise RunError(f"the case cannot be added to `{short_path(file.path)}`: it must end with a block list, under 2 MiB")


def _cases_in(file: File) -> list[Any]:
    problems: list[Diagnostic] = []
    validate(CaseFile, fields := parse_yaml(file, problems), problems, "a test file")
    if problems:
        raise CardError(*problems)
    return list(to_data(written(fields, "tests")) or ())


def _styled(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _styled(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_styled(item) for item in value]
    return LiteralScalarString(value) if "\n" in value else value


def _as_yaml(data: object) -> list[str]:
    yaml, stream = YAML(), io.StringIO()
    yaml.width = MAX_FILE_BYTES
    yaml.dump(data, stream)
    return stream.getvalue().removesuffix("...\n").removesuffix("\n").split("\n")
