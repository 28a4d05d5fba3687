"""A model with an instruction and a toolkit, as a Runnable."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from cuecard.cards.request_params import RequestParams
from cuecard.engine.children import PREFIX
from cuecard.engine.context import Context, ModelStep
from cuecard.engine.executor import Agent, execute
from cuecard.engine.policy.compaction import Compacting
from cuecard.engine.toolkit import Offer, Toolkit
from cuecard.messages import Message
from cuecard.models.protocol import ToolSpec
from cuecard.tools.tool import Tool


@dataclass(frozen=True)
class CompiledAgent:
    toolkit: Toolkit
    # Lacks the instructions and the tools, which are known only once the servers have answered.
    ask: ModelStep
    params: RequestParams
    # From the servers' own instructions.
    instructions: Callable[[Mapping[str, str]], str]
    # The tools that lead to other agents. They are made for each run, since they share its limits.
    delegates: Callable[[], Sequence[Tool]]

    async def __call__(self, messages: Sequence[Message], context: Context) -> Message:
        async with self.toolkit.opened(context, self.delegates()) as (offer, context):
            request = replace(self.ask.request, instructions=self.instructions(offer.instructions), tools=specs(offer))
            # Models do call a child by its bare name.
            bare = {
                tool.name.removeprefix(PREFIX): tool for tool in offer.tools.values() if tool.name.startswith(PREFIX)
            }
            agent = Agent(
                replace(self.ask, request=request),
                {**bare, **offer.tools},
                self.params.max_iterations,
                self.params.parallel_tool_calls,
                (context.tool_result_mode or self.params.tool_result_mode) == "passthrough",
            )
            compacting = Compacting(self.params.context_window)
            return await execute(agent, messages, replace(context, wrappers=(*context.wrappers, compacting)))


def specs(offer: Offer) -> tuple[ToolSpec, ...]:
    return tuple(ToolSpec(name, tool.description, tool.parameters) for name, tool in offer.tools.items())
