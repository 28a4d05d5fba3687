"""Steps and their results in terms that hold on another day, machine and folder, and give no secret away."""

import json
import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from cuecard.cards.placeholders import Name
from cuecard.engine.context import Context, ModelStep, ToolStep
from cuecard.engine.prompt import circumstances
from cuecard.messages import Message, digest_of, to_json
from cuecard.registry.entry import Entry
from cuecard.registry.snapshot import Snapshot

_WORKSPACE = "<cuecard:workspace>"


class Portable:
    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot, self._root = snapshot, str(snapshot.layout.workspace)
        # As a whole path, which in JSON text may follow an escaped line break.
        self._workspace = re.compile(rf"(?:(?<![\w.-])|(?<=\\n)){re.escape(self._root.rstrip('/') or '//')}(?![\w-])")

    def key(self, step: ModelStep | ToolStep, context: Context, opening: Iterable[Message]) -> str:
        """A hash of all that decides the result. The path tells apart the samples of one request."""
        entry = self._snapshot.entries[context.agent]
        if isinstance(step, ModelStep):
            request, endpoint = step.request, step.request.endpoint
            instructions = self._timeless(request.instructions, entry)
            asked = [endpoint.route, endpoint.params, request.params, instructions, request.tools]
            messages: Iterable[Message] = request.messages
        else:
            # What a tool says can depend on the calls before it.
            asked = [step.call.name, _parsed(step.call.arguments), self._equipment(entry)]
            messages = (*opening, *context.conversation.messages)
        data = json.loads(to_json([context.path, asked, [_as_read(each) for each in messages]]))
        return digest_of(json.dumps(_mapped(data, self._stored_text)))[:24]

    def stored(self, result: Message) -> Message:
        return _rewritten(replace(result, call_id=""), self._stored_text)

    def restored(self, result: Message) -> Message:
        return _rewritten(result, lambda text: text.replace(_WORKSPACE, self._root))

    def _stored_text(self, text: str) -> str:
        masked: str = self._snapshot.secrets.mask(text).replace("\r\n", "\n")
        return self._workspace.sub(_WORKSPACE, masked) if self._root in masked else masked

    def _timeless(self, instructions: str, entry: Entry) -> str:
        """Takes values back out only where the template put them in, so a date that was typed still counts."""
        values, done, rest = circumstances(entry, self._snapshot), [], instructions
        for part in entry.template.parts:
            text = part.strip() if isinstance(part, str) else values.get(part.name) if isinstance(part, Name) else None
            if text and text in rest:
                before, _, rest = rest.partition(text)
                done += [before, f"{{{{{part.name}}}}}" if isinstance(part, Name) else text]
        return "".join((*done, rest))

    def _equipment(self, entry: Entry) -> list[object]:
        """An edit of a tool's code or of the rules around it must not pass on the old result."""
        settings = self._snapshot.settings
        skills = settings.skills if entry.skills is None else entry.skills
        files = [file for code in entry.code.values() for file in code.modules.values()]
        files += (skill.file for skill in skills.values())
        wanted = {"permissions", "hooks", "cwd", "shell_execution"}
        rules = [each.model_dump(include=wanted, exclude_defaults=True) for each in (entry.card, settings.config)]
        return [sorted({file.digest for file in files}), rules]


def _as_read(message: Message) -> list[object]:
    """Without the ids of calls, which differ each time that a model says the same."""
    calls = [[call.name, _parsed(call.arguments)] for call in message.calls]
    return [message.role, message.text, [digest_of(each.data) for each in message.attachments], calls, message.failed]


def _parsed(arguments: str) -> Any:
    try:
        return json.loads(arguments)
    except (ValueError, RecursionError):
        return arguments


def _mapped(data: Any, change: Callable[[str], str]) -> Any:
    if isinstance(data, dict):
        return {change(key): _mapped(value, change) for key, value in data.items()}
    if isinstance(data, list):
        return [_mapped(item, change) for item in data]
    return change(data) if isinstance(data, str) else data


def _rewritten(message: Message, change: Callable[[str], str]) -> Message:
    def arguments(text: str) -> str:
        # By value, where JSON's escapes cannot hide a secret or a path.
        before = _parsed(text)
        after = _mapped(before, change)
        return text if after == before else after if before is text else json.dumps(after)

    return replace(
        message,
        text=change(message.text),
        reasoning=change(message.reasoning),
        attachments=tuple(replace(each, name=change(each.name)) for each in message.attachments),
        calls=tuple(replace(call, arguments=arguments(call.arguments)) for call in message.calls),
        provider_state=_mapped(dict(message.provider_state), change),
    )
