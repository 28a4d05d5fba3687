"""Histories. Whatever happens, each tool call in one is followed by its result."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from cuecard.messages import Message

MAX_RESULT = 100_000
MAX_RESULTS_TOGETHER = 400_000
_INTERRUPTED = "The call was interrupted. Whether it took effect is not known."


class Conversation:
    """What one run of one agent sees and says."""

    def __init__(self, history: Iterable[Message] = (), opening: Sequence[Message] = ()) -> None:
        """`opening` is the card's `messages`, which are not remembered, so that an edit of them goes live."""
        self.messages = [*opening, *history]
        self._opening, self._earlier = len(opening), len(self.messages)
        # From children. Put in the middle of a turn, they would read as the agent's own last word.
        self.merged: list[Message] = []
        self.passed_to: str | None = None
        # The last message that has been summarised, and what stands for all up to it. `messages` stays whole.
        self.summary: tuple[Message, Sequence[Message]] | None = None

    @property
    def history(self) -> list[Message]:
        return list(self.compacted(self.messages)[self._opening :])

    @property
    def opening(self) -> list[Message]:
        return self.messages[: self._opening]

    def numbered_history(self) -> list[tuple[int, Message]]:
        return list(enumerate(self.messages))[self._opening :]

    @property
    def new(self) -> list[Message]:
        return self.messages[self._earlier :] + self.merged

    def summarise(self, up_to: Message, replacement: Sequence[Message]) -> None:
        was_summary = self.summary and any(up_to is each for each in self.summary[1])
        self.summary = self.summary[0] if self.summary and was_summary else up_to, replacement

    def compacted(self, messages: Sequence[Message]) -> tuple[Message, ...]:
        for index in reversed(range(len(messages))) if self.summary else ():
            if self.summary and messages[index] is self.summary[0]:
                return (*messages[: self._opening], *self.summary[1], *messages[index + 1 :])
        return tuple(messages)

    def rewrite(self, messages: Sequence[Message]) -> None:
        opening = self.opening
        self._opening = self._earlier = len(opening) if list(messages[: len(opening)]) == opening else 0
        self.messages[:] = messages

    @contextmanager
    def answering(self, reply: Message) -> Iterator[dict[int, Message]]:
        """Collects results by the index of their call, and adds the reply and all of them on leaving."""
        results: dict[int, Message] = {}
        try:
            yield results
        finally:
            self.messages.append(reply)
            self.messages += cut_to_fit(
                [
                    results.get(index) or Message("tool", _INTERRUPTED, call_id=call.id, failed=True)
                    for index, call in enumerate(reply.calls)
                ]
            )


def cut_to_fit(results: Sequence[Message]) -> list[Message]:
    """Cuts the longest results first, so that a short one never pays for a long one."""
    limit, room = MAX_RESULT, MAX_RESULTS_TOGETHER
    for done, size in enumerate(sorted(min(len(result.text), MAX_RESULT) for result in results)):
        if size * (len(results) - done) > room:
            limit = max(room // (len(results) - done), 400)
            break
        room -= size
    return [_cut(result, limit) if len(result.text) > limit else result for result in results]


def _cut(result: Message, limit: int) -> Message:
    notice = f"\n[cut to the limit of {limit:,} characters; the whole result had {len(result.text):,}]"
    return replace(result, text=result.text[: limit - len(notice)] + notice)
