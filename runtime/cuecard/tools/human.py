"""The tool of a card with `human_input`."""

from cuecard.errors import ToolError
from cuecard.messages import Question
from cuecard.tools.tool import Arguments, Caller, Output, Tool


async def _ask(arguments: Arguments, caller: Caller) -> Output:
    if not isinstance(question := arguments.get("question"), str) or not question.strip():
        raise ToolError("`question` is required, as text")
    return Output(await caller.ask(Question(caller.agent, question)) or "The person gave no answer.")


HUMAN_INPUT = Tool(
    "__human_input",
    "Ask the person a question and wait for the answer. Use it for what only they can know or decide.",
    {"type": "object", "properties": {"question": {"type": "string"}}, "required": ["question"]},
    _ask,
    effect="delegates",
)
