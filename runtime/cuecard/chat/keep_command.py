"""/keep: the last turn becomes a test."""

from cuecard.chat.commands import command
from cuecard.chat.controller import Chat
from cuecard.diagnostics import listed, short_path
from cuecard.errors import RunError
from cuecard.messages import Message


@command("keep", "keep the last turn as a test of this card", "[text that the answer must hold]")
async def _keep(chat: Chat, contains: str) -> None:
    from cuecard.evals.keeping import keep

    session, snapshot = chat.session, chat.runtime.snapshot
    agent, messages = chat.runtime.live.registry.choose(session.agent), session.history
    if not snapshot.cards[agent].keeps_history and chat.answer is not None:
        if any(draft.files for draft in chat.said):
            raise RunError(f"`{agent}` keeps no history, so its files cannot be kept; write the case with `attach`")
        messages = (*(Message("user", draft.text) for draft in chat.said), Message("assistant", chat.answer))
    if chat.answer is None or not messages or messages[-1].role != "assistant":
        raise RunError("there is no answered turn to keep")
    path, expected = keep(snapshot, agent, messages, contains)
    told = f", expecting {listed(expected)}; `cuecard test` runs it"
    chat.screen.show([("kept in ", "quiet"), (short_path(path), "place"), (told, "quiet")])
