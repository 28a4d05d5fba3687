"""How one card runs another as a part of its own work."""

import time
from collections.abc import Sequence
from dataclasses import replace

from cuecard.engine.context import Context
from cuecard.engine.output import OutputType
from cuecard.errors import CardError, GuardrailError, RunError
from cuecard.events import MemberFinished, MemberStarted
from cuecard.messages import Message


async def run_member(
    name: str,
    messages: Sequence[Message],
    context: Context,
    key: str,
    *,
    earlier: Sequence[Message] = (),
    output: OutputType | None = None,
) -> Message:
    """`key` tells this run from the caller's others. `earlier` is the conversation so far, if the card keeps one."""
    entry = context.turn.snapshot.entries[name]
    place = context.under(f"{key}/{name.replace('/', '_')}")
    own = place.child(name, (*entry.opening, *(earlier if entry.card.keeps_history else ())), output=output)
    began, failed = time.monotonic(), True
    place.emit(MemberStarted, member=name)
    try:
        reply = await (await context.turn.compiled(name))(messages, own)
        if not reply.text.strip() and not reply.attachments:
            raise RunError("it ended without an answer")
        failed = False
    except (RunError, CardError) as error:
        if isinstance(error, GuardrailError) and error.is_above(own.depth):
            raise
        raise RunError(f"`{name}`, a member of `{context.agent}`, failed: {error}") from error
    finally:
        place.emit(MemberFinished, member=name, failed=failed, seconds=time.monotonic() - began)
    return Message("assistant", reply.text, reply.attachments)


def as_input(reply: Message) -> Message:
    return replace(reply, role="user")


def request_in(messages: Sequence[Message]) -> Message:
    """All that the user said in these messages, as one."""
    said = [message for message in messages if message.role == "user"]
    attachments = tuple(each for message in said for each in message.attachments)
    return Message("user", "\n\n".join(message.text for message in said), attachments)
