from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from cuecard.engine.agent import CompiledAgent
from cuecard.engine.context import Context
from cuecard.engine.conversation import Conversation
from cuecard.engine.members import request_in, run_member
from cuecard.engine.output import OutputType
from cuecard.engine.policy.typed_output import with_output_type
from cuecard.engine.toolkit import Toolkit
from cuecard.messages import Message


@dataclass(frozen=True)
class Run:
    """One run of a workflow, and what a pattern can do in it."""

    messages: Sequence[Message]
    # The workflow's own conversation before this input: what it was asked, and what it answered.
    earlier: Sequence[Message]
    context: Context
    toolkit: Toolkit
    own_model: Callable[[], Awaitable[CompiledAgent]]

    @property
    def request(self) -> Message:
        return request_in(self.messages)

    async def pass_on(self, name: str, key: object, *more: Message, final: bool = False) -> Message:
        """Give a member the input, and the conversation that led to it. A `final` answer may be the workflow's."""
        output = self.context.output if final else None
        return await run_member(
            name, [*self.messages, *more], self.context, str(key), earlier=self.earlier, output=output
        )

    async def tell(self, name: str, key: object, message: Message, *, final: bool = False) -> Message:
        """Give a member one message and nothing else."""
        return await run_member(name, [message], self.context, str(key), output=self.context.output if final else None)

    async def ask(self, name: str, key: object, message: Message, schema: Mapping[str, Any]) -> Any:
        wanted = OutputType.of(schema)
        return wanted.read((await run_member(name, [message], self.context, str(key), output=wanted)).text)[1]

    async def decide(self, key: object, text: str, schema: Mapping[str, Any]) -> Any:
        """Have the workflow's own model answer in JSON, which is no part of the answer and is not streamed."""
        wanted = OutputType.of(schema)
        return wanted.read(
            (await self.think(key, text, output=wanted, listener=self.context.unstreamed().listener)).text
        )[1]

    async def think(self, key: object, text: str, **wishes: Any) -> Message:
        entry = self.toolkit.entry
        known = self.earlier if getattr(entry.card, "use_history", False) else entry.opening
        own = replace(
            self.context.under(str(key)), conversation=Conversation(known), wrappers=(), steerable=False, **wishes
        )
        return await with_output_type(await self.own_model(), None)([replace(self.request, text=text)], own)
