from cuecard.cards.workflows import ChainCard
from cuecard.engine.members import as_input
from cuecard.engine.workflows.run import Run
from cuecard.messages import Message


async def run_chain(card: ChainCard, run: Run) -> Message:
    replies: list[Message] = []
    for number, name in enumerate(card.sequence, 1):
        final = number == len(card.sequence)
        if card.cumulative or not replies:
            replies.append(await run.pass_on(name, number, *map(as_input, replies), final=final))
        else:
            replies.append(await run.tell(name, number, as_input(replies[-1]), final=final))
    if not card.cumulative or run.context.output:
        return replies[-1]
    # These tags are the format's, and people's prompts refer to them.
    parts = [f"<fastagent:request>{run.request.text}</fastagent:request>"]
    for name, reply in zip(card.sequence, replies, strict=True):
        parts.append(f"<fastagent:response agent='{name}'>{reply.text}</fastagent:response>")
    return Message("assistant", "\n\n".join(parts))
