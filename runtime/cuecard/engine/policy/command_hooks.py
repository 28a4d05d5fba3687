"""Shell commands around the steps of a turn, as Claude Code and mcphost users write them."""

import asyncio
import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any

from cuecard.cards.tooling import Command, CommandHooks, Matcher
from cuecard.engine.calls import arguments_of, refusal
from cuecard.engine.context import Context, Perform, Runnable, Step, ToolStep
from cuecard.errors import LimitError, RunError, ToolError
from cuecard.messages import Message, Question
from cuecard.tools.processes import STDERR

MAX_CONTINUATIONS = 5
_MOST_OUTPUT = 2**20
# So that a matcher such as `Edit|Write` works unchanged.
_CLAUDE_NAMES = {
    "execute": "Bash",
    "read_text_file": "Read",
    "write_text_file": "Write",
    "edit_file": "Edit",
    "grep": "Grep",
    "find": "Glob",
    "ls": "LS",
    "fetch": "WebFetch",
    "todo": "TodoWrite",
    "subagent": "Task",
}


@dataclass
class _Outcome:
    # Why the hook blocks, if it does, and whether that is only because it broke.
    objection: str | None = None
    broke: bool = False
    said: str = ""
    fields: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class ToolHooks:
    sources: Sequence[CommandHooks]

    async def __call__(self, step: Step, context: Context, proceed: Perform) -> Message:
        if not isinstance(step, ToolStep) or not step.tool:
            return await proceed(step, context)
        tool, call = step.tool.name, step.call
        try:
            arguments = arguments_of(call)
        except ToolError as error:
            return refusal(call, str(error))
        for command, name in _for_tool([m for each in self.sources for m in each.PreToolUse], tool):
            outcome = await _run(command, "PreToolUse", context, **_about_call(name, arguments, context))
            if outcome.fields.get("permissionDecision") == "ask" and not outcome.objection:
                why = outcome.fields.get("permissionDecisionReason", "A hook asks.")
                question = Question(
                    context.agent, f"Allow `{tool}`? {why}", json.dumps(arguments, indent=2), "json", ("once", "no")
                )
                outcome.objection = None if await context.ask(question) == "once" else "the person said no"
            if outcome.objection:
                return refusal(call, f"a hook blocked `{tool}`: {outcome.objection}")
            if isinstance(updated := outcome.fields.get("updatedInput"), dict):
                arguments = _in_our_terms(updated, tool)
                step = replace(step, call=replace(call, arguments=json.dumps(arguments)))
        result = await proceed(step, context)
        for command, name in _for_tool(
            [m for each in self.sources for m in each.PostToolUse if not result.failed], tool
        ):
            facts = _about_call(name, arguments, context)
            outcome = await _run(command, "PostToolUse", context, **facts, tool_response=result.text)
            remark = outcome.objection or outcome.fields.get("additionalContext")
            text = str(outcome.fields.get("modifyOutput") or result.text)
            result = replace(result, text=f"{text}\n\nA hook says: {remark}" if remark else text)
        return result


def with_turn_hooks(agent: Runnable, own: CommandHooks | None, configured: CommandHooks | None) -> Runnable:
    """The config's hooks are about the person's turn, so they do not run again for each child."""

    async def run(messages: Sequence[Message], context: Context) -> Message:
        is_persons_turn = context.depth == 0 and not context.turn.speakers
        sources = [each for each in (configured if is_persons_turn else None, own) if each]
        on_prompt = [hook for each in sources for matcher in each.UserPromptSubmit for hook in matcher.hooks]
        on_stop = [hook for each in sources for matcher in each.Stop for hook in matcher.hooks]
        last = max((index for index, each in enumerate(messages) if each.role == "user"), default=None)
        for number, command in enumerate(on_prompt if last is not None else ()):
            said = messages[last or 0]
            outcome = await _run_once(f"prompt:{number}", command, "UserPromptSubmit", context, prompt=said.text)
            if outcome.objection:
                raise RunError(f"a hook blocked the message: {outcome.objection}")
            if added := outcome.fields.get("additionalContext") or outcome.fields.get("context") or outcome.said:
                messages = [
                    replace(each, text=f"{each.text}\n\n{added}") if each is said else each for each in messages
                ]
        context = replace(context, steerable=context.steerable and not on_prompt)
        speakers = len(context.turn.speakers)
        reply = await agent(messages, context)
        for again in count(1):
            facts = {"stop_hook_active": again > 1, "response": reply.text}
            outcomes = [
                await _run_once(f"stop:{again}.{n}", each, "Stop", context, **facts) for n, each in enumerate(on_stop)
            ]
            if broken := next((each.objection for each in outcomes if each.broke), None):
                raise RunError(f"the answer could not be checked: {broken}")
            if not (reasons := "\n".join(each.objection for each in outcomes if each.objection)):
                break
            if again > MAX_CONTINUATIONS:
                raise LimitError(f"a Stop hook still objected after {MAX_CONTINUATIONS} more tries: {reasons}")
            del context.turn.speakers[speakers:]
            reply = await agent([Message("user", reasons)], context.under(f"again:{again}"))
        return reply

    return run


def _for_tool(matchers: Iterable[Matcher], tool: str) -> Iterable[tuple[Command, str]]:
    """Each command that applies, with the tool's name as its matcher knows it."""
    names = (tool, _CLAUDE_NAMES.get(tool, f"mcp__{tool}"))
    for each in matchers:
        pattern = ".*" if each.matcher in ("", "*") else each.matcher
        exact = (name for name in names if re.fullmatch(pattern, name))
        loose = (name.lower() for name in names if re.fullmatch(pattern, name, re.IGNORECASE))
        if name := next(exact, None) or next(loose, None):
            yield from ((command, name) for command in each.hooks)


def _about_call(name: str, arguments: dict[str, Any], context: Context) -> dict[str, Any]:
    if name.lower() in ("read", "write", "edit", "read_text_file", "write_text_file", "edit_file"):
        folder = context.turn.snapshot.layout.workspace / (
            getattr(context.turn.snapshot.cards[context.agent], "cwd", None) or ""
        )
        arguments = {**arguments, "file_path": str(folder / str(arguments.get("path")))}
    return {"tool_name": name, "tool_input": arguments}


def _in_our_terms(arguments: dict[str, Any], tool: str) -> dict[str, Any]:
    if tool in _CLAUDE_NAMES and "file_path" in arguments:
        arguments["path"] = arguments.pop("file_path")
    return arguments


async def _run_once(key: str, command: Command, event: str, context: Context, **facts: Any) -> _Outcome:
    async def decide() -> Message:
        return Message("user", json.dumps(vars(await _run(command, event, context, **facts))))

    return _Outcome(**json.loads((await context.once(key, decide)).text))


async def _run(command: Command, event: str, context: Context, **facts: Any) -> _Outcome:
    from cuecard.tools.builtin.shell import run_shell

    snapshot = context.turn.snapshot
    workspace = snapshot.layout.workspace
    told = {"hook_event_name": event, "session_id": context.session, "cwd": str(workspace), "agent": context.agent}
    stdout, stderr = bytearray(), bytearray()

    def received(stream: int, data: bytes) -> None:
        kept = stderr if stream == STDERR else stdout
        kept += data[: _MOST_OUTPUT - len(kept)]

    try:
        async with asyncio.timeout(command.timeout):
            payload = json.dumps(told | facts).encode()
            code = await run_shell(
                command.command, workspace, snapshot.secrets, received, payload, CLAUDE_PROJECT_DIR=str(workspace)
            )
    except TimeoutError:
        return _Outcome(f"the {event} hook `{command.command}` timed out after {command.timeout:g}s", broke=True)
    said, complaint = stdout.decode(errors="replace").strip(), stderr.decode(errors="replace").strip()[-4000:]
    if code == 2:
        return _Outcome(complaint or "it gave no reason")
    if code:
        return _Outcome(f"the {event} hook `{command.command}` failed with exit code {code}: {complaint}", broke=True)
    return _read_verdict(said, event)


def _read_verdict(said: str, event: str) -> _Outcome:
    try:
        fields = json.loads(said) if said.startswith("{") else None
    except ValueError as error:
        return _Outcome(f"a hook printed JSON that cannot be read: {error}", broke=True)
    if fields is None:
        return _Outcome(said=said)
    fields |= specific if isinstance(specific := fields.get("hookSpecificOutput"), dict) else {}
    blocks = fields.get("decision") == "block" or fields.get("permissionDecision") == "deny"
    blocks = blocks or (fields.get("continue") is False and event != "Stop")
    reason = fields.get("permissionDecisionReason") or fields.get("reason") or fields.get("stopReason")
    return _Outcome(str(reason or "it gave no reason") if blocks else None, fields=fields)
