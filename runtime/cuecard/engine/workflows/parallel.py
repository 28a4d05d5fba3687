from cuecard.cards.workflows import ParallelCard
from cuecard.concurrency import together
from cuecard.engine.workflows.run import Run
from cuecard.messages import Message


async def run_parallel(card: ParallelCard, run: Run) -> Message:
    replies = await together(run.pass_on(name, number) for number, name in enumerate(card.fan_out, 1))
    parts = []
    if card.include_request:
        parts += [
            "The agents were given this request:",
            f"<fastagent:request>\n{run.request.text}\n</fastagent:request>",
        ]
    for name, reply in zip(card.fan_out, replies, strict=True):
        parts.append(f'<fastagent:response agent="{name}">\n{reply.text}\n</fastagent:response>')
    text, attachments = "\n\n".join(parts), tuple(each for reply in replies for each in reply.attachments)
    if not card.fan_in:
        return Message("assistant", text, attachments)
    return await run.tell(card.fan_in, "fan_in", Message("user", text, attachments), final=True)
