"""Holds one card's guardrails against a text or a tool's arguments."""

import json
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from cuecard.cards.contracts import Guardrail, Guardrails, Stage
from cuecard.engine.context import Context
from cuecard.engine.loading import Loaded
from cuecard.engine.policy.checks import REDACTED, inspect_text
from cuecard.errors import GuardrailError
from cuecard.events import GuardrailTripped
from cuecard.tools.rules import matches

PATTERNS = ("regex", "pii")


class Retry(Exception):
    """The model should try again, for this reason."""


@dataclass(frozen=True)
class Screen:
    guardrails: Guardrails
    code: Loaded
    # The run whose guardrails these are. A block fails that run, wherever below it the text was met.
    owner: Context

    async def text(self, stage: Stage, text: str, context: Context, tool: str = "") -> str:
        for index, guardrail in self._for(stage, tool):
            text = await self._apply_to_text(guardrail, stage, text, context.under(f"{stage}:{index}"))
        return text

    async def arguments(self, arguments: Any, context: Context, tool: str) -> Any:
        for index, guardrail in self._for("tool_call", tool):
            place, text = context.under(f"tool_call:{index}"), json.dumps(arguments, ensure_ascii=False)
            if guardrail.kind in (*PATTERNS, "max_length"):
                arguments = await self._apply_to_values(guardrail, "tool_call", arguments, place)
            elif await self._apply(guardrail, "tool_call", text, place) != text:
                raise Retry("a guardrail refused its arguments, which cannot be redacted in part")
        return arguments

    async def cleaned(
        self, stage: Stage, texts: list[str], context: Context, kinds: Iterable[str] | None = None
    ) -> list[str]:
        """For what is not the card's to refuse, such as earlier messages: whatever fails is redacted."""
        for index, guardrail in self._for(stage, ""):
            place, redacting = context.under(f"earlier:{index}"), guardrail.model_copy(update={"action": "redact"})
            if not texts or (kinds is not None and guardrail.kind not in kinds):
                continue
            if not guardrail.judge:
                texts = [await self._apply_to_text(redacting, stage, each, place) for each in texts]
            elif (
                await self._apply(redacting, stage, joined := "\n\n".join(texts), place) != joined
            ):  # One call for all.
                texts = [REDACTED] * len(texts)
        return texts

    def blocked(self, message: str) -> GuardrailError:
        return GuardrailError(message, self.owner.depth)

    def _for(self, stage: Stage, tool: str) -> list[tuple[int, Guardrail]]:
        numbered = enumerate(getattr(self.guardrails, stage))
        return [(index, each) for index, each in numbered if not tool or any(matches(p, tool) for p in each.tools)]

    async def _apply_to_text(self, guardrail: Guardrail, stage: Stage, text: str, context: Context) -> str:
        data = None
        with suppress(ValueError, RecursionError):
            data = json.loads(text) if guardrail.kind in PATTERNS and text.lstrip()[:1] in ("{", "[", '"') else None
        if data is not None and (changed := await self._apply_to_values(guardrail, stage, data, context)) != data:
            return json.dumps(changed, ensure_ascii=False)
        return await self._apply(guardrail, stage, text, context)

    async def _apply_to_values(self, guardrail: Guardrail, stage: Stage, value: Any, context: Context) -> Any:
        """Each value by itself, where JSON's escapes cannot hide a match and a redaction cannot break the JSON."""
        if isinstance(value, dict):
            return {key: await self._apply_to_values(guardrail, stage, item, context) for key, item in value.items()}
        if isinstance(value, list):
            return [await self._apply_to_values(guardrail, stage, item, context) for item in value]
        text = await self._apply(guardrail, stage, str(value), context)
        return value if text == str(value) else text

    async def _apply(self, guardrail: Guardrail, stage: Stage, text: str, context: Context) -> str:
        # A judge's own tool calls are not judged again.
        finding = await inspect_text(
            guardrail, text, self.code.functions, replace(context, inherited=self.owner.inherited)
        )
        if not finding:
            return text
        reason = guardrail.message or finding.reason
        verdict = {"stage": stage, "check": guardrail.kind, "action": guardrail.action}
        context.turn.recorder.write("guardrail_tripped", context.agent, context.path, **verdict)
        context.emit(GuardrailTripped, **verdict)
        if guardrail.action == "redact":
            return finding.redacted
        if guardrail.action == "retry":
            raise Retry(reason)
        what = f"the {stage.replace('_', ' ')} of `{context.agent}`"
        whose = "" if context.agent == self.owner.agent else f" of `{self.owner.agent}`"
        raise self.blocked(f"a `{guardrail.kind}` guardrail{whose} blocked {what}: {reason}")
