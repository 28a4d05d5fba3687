"""Runs a tool call, asks first, or refuses it."""

import json
import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from cuecard.concurrency import in_thread
from cuecard.engine.calls import arguments_of, refusal
from cuecard.engine.context import Context, Perform, Step, ToolStep
from cuecard.errors import PersonNeededError, ToolError, cause_of
from cuecard.messages import Message, Question, well_formed
from cuecard.tools.rules import Access, Rules, matching
from cuecard.tools.tool import Arguments, Tool


@dataclass(frozen=True)
class Permitted:
    rules: Rules
    # Of some paths, the first where a write would change what runs, with no further question.
    first_to_go_live: Callable[[Sequence[Path]], Path | None]

    async def __call__(self, step: Step, context: Context, proceed: Perform) -> Message:
        if isinstance(step, ToolStep) and step.tool:
            try:
                await self._permit(step.tool, step.call.name, arguments_of(step.call), context)
            except (ToolError, ValueError, OSError) as error:  # What cannot be judged does not run.
                return refusal(step.call, cause_of(error))
        return await proceed(step, context)

    async def _permit(self, tool: Tool, called: str, arguments: Arguments, context: Context) -> None:
        access = tool.access(arguments) if tool.access else _by_arguments(arguments)
        # A rule may use the tool's own name, or the cleaned one that the model was offered.
        verdicts = {self.rules.verdict(name, access) for name in (tool.name, called)}
        if "deny" in verdicts:
            raise ToolError(f"the permission rules deny this call of `{tool.name}`")
        live = self.first_to_go_live(access.may_write)
        if "ask" not in verdicts and not live:
            return
        grant = (context.agent, tool.name, access.always)
        async with context.turn.asking:
            if not live and grant in context.turn.grants:
                return
            detail = (
                await in_thread(access.detail) if access.detail else json.dumps(arguments, indent=2, ensure_ascii=False)
            )
            warning = f" It touches {live.name}, which decides what cuecard runs." if live else ""
            choices = ("once", "no") if live else ("once", "always", "no")
            question = Question(
                context.agent, f"Allow `{tool.name}`?{warning}", well_formed(detail), access.language, choices
            )
            try:
                answer = await context.ask(question)
            except PersonNeededError:
                raise PersonNeededError(_how_to_allow(tool, question, access, self.rules, live)) from None
            if answer not in choices[:-1]:
                raise ToolError(f"the person did not allow this call of `{tool.name}`")
            if answer == "always":
                context.turn.grants.add(grant)


def _by_arguments(arguments: Arguments) -> Access:
    """For a tool that cuecard knows nothing about, a pattern is held against its text arguments."""
    return Access([matching(value) for value in arguments.values() if isinstance(value, str)])


def _how_to_allow(tool: Tool, question: Question, access: Access, rules: Rules, live: Path | None) -> str:
    rule = tool.name if access.pattern == "*" else f"{tool.name}({access.pattern})"
    how = f"pass --allow {shlex.quote(rule)}, or add that rule to `permissions.allow`"
    if live:
        how = f"run it in a terminal: it touches {live.name}, which decides what cuecard runs, so no rule allows it"
    elif rules.asks(tool.name, access):
        how = "run it in a terminal, or remove the rule in `permissions.ask` that covers it"
    shown = question.detail if len(question.detail) < 2000 else f"{question.detail[:2000]}\n…"
    return f"`{question.agent}` needs a yes for `{tool.name}`, and no one is here to ask:\n{shown}\nTo allow it, {how}."
