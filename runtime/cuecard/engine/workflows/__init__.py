"""Each pattern is one function from a card, its input and a context to an answer."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from cuecard.engine.agent import CompiledAgent
from cuecard.engine.context import Context, Runnable
from cuecard.engine.toolkit import Toolkit
from cuecard.engine.workflows import chain, evaluator, graph, maker, parallel, planner, remote, router
from cuecard.engine.workflows.run import Run
from cuecard.messages import Message

PATTERNS: dict[str, Callable[[Any, Run], Awaitable[Message]]] = {
    "chain": chain.run_chain,
    "parallel": parallel.run_parallel,
    "evaluator_optimizer": evaluator.refine,
    "router": router.route,
    "orchestrator": planner.plan,
    "iterative_planner": planner.plan,
    "MAKER": maker.vote,
    "graph": graph.walk,
    "a2a": remote.call_remote,
}


def workflow(toolkit: Toolkit, own_model: Callable[[], Awaitable[CompiledAgent]]) -> Runnable:
    card = toolkit.entry.card

    async def run(messages: Sequence[Message], context: Context) -> Message:
        history = context.conversation.messages
        earlier = tuple(history)
        history += messages
        history.append(await PATTERNS[card.type](card, Run(messages, earlier, context, toolkit, own_model)))
        return history[-1]

    return run
