import json
from collections import Counter
from dataclasses import replace
from itertools import count
from typing import Any

from cuecard.cards.graph import END, GraphCard, Node
from cuecard.engine.context import ToolStep
from cuecard.engine.workflows.run import Run
from cuecard.errors import LimitError, RunError
from cuecard.messages import Message, Question, ToolCall


async def walk(card: GraphCard, run: Run) -> Message:
    state: dict[str, Any] = {"input": _value(run.request.text), "nodes": {}}
    taken: Counter[int] = Counter()
    name, latest = card.first, run.request
    for number in count(1):
        node = card.nodes[name]
        state["previous"] = _value(latest.text)
        given = latest
        if node.input:
            if (value := _evaluate(node.input, state, name)) is None:
                raise RunError(f"the `input` of the node `{name}` is null: `{node.input}`")
            given = Message("user", value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))
        if node.approval:  # What was approved, and not the yes, is what the next node works on.
            question = Question(card.name, node.approval, given.text, choices=("yes", "no"))
            output: Any = {"approved": await run.context.under(f"{number}/{name}").ask(question) == "yes"}
        else:
            final = all(edge.to == END for edge in card.edges if edge.from_ == name)
            latest = await _visit(node, number, given, run, first=number == 1, final=final)
            output = _value(latest.text)
        state["nodes"][name] = output
        if (name := _next(card, name, output, taken)) == END:
            break
    return Message("assistant", latest.text, latest.attachments)


async def _visit(node: Node, number: int, given: Message, run: Run, *, first: bool, final: bool) -> Message:
    if node.agent and first and not node.input:
        return await run.pass_on(node.agent, number, final=final)
    if node.agent:
        return await run.tell(node.agent, number, Message("user", given.text, given.attachments), final=final)
    assert node.tool
    async with run.toolkit.opened(run.context) as (offer, context):
        arguments = given.text if node.input or isinstance(_value(given.text), dict) else "{}"
        step = ToolStep(ToolCall(f"node_{number}", node.tool, arguments), offer.tools.get(node.tool), offer.tools)
        result = await replace(context, wrappers=()).step(f"{number}/{node.tool}:0", step)
    if result.failed:
        raise RunError(f"`{node.tool}`, a tool of `{context.agent}`, failed: {result.text}")
    return result


def _next(card: GraphCard, name: str, output: Any, taken: Counter[int]) -> str:
    """A refused approval goes on only along an edge with a condition, so forgetting one never lets it through."""
    refused = card.nodes[name].approval and not output["approved"]
    spent = None
    edges = [(index, edge) for index, edge in enumerate(card.edges) if edge.from_ == name]
    for index, edge in edges:
        if _evaluate(f"!!({edge.when})", output, name) if edge.when else not refused:
            if edge.max is None or taken[index] < edge.max:
                taken[index] += 1
                return edge.to
            spent = edge
    if spent:
        raise LimitError(f"the loop from `{name}` to `{spent.to}` has reached its `max` of {spent.max}")
    if refused:
        raise RunError(f"the person did not approve `{name}`")
    if edges:
        raise RunError(f"no edge from the node `{name}` applies to its output; to stop there, add one to `end`")
    return END


def _evaluate(expression: str, data: Any, node: str) -> Any:
    import jmespath

    try:
        return jmespath.search(expression, data)
    except (jmespath.exceptions.JMESPathError, TypeError) as error:
        raise RunError(f"an expression at the node `{node}` failed: {error}") from None


def _value(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text
