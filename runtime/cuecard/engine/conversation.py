"""Histories. Whatever happens, each tool call in one is followed by its result."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace

from cuecard.messages import Message

MAX_RESULT = 100_000
MAX_RESULTS_TOGETHER = 400_000
_INTERRUPTED = "The call was interrupted. Whether it took effect is not known."


class Conversation:
    """What one run of one agent sees and says."""

    def __init__(self, earlier: Iterable[Message] = ()) -> None:
        self.messages = list(earlier)
        self._earlier = len(self.messages)
        # From children. Put in the middle of a turn, they would read as the agent's own last word.
        self.merged: list[Message] = []

    @property
    def new(self) -> list[Message]:
        return self.messages[self._earlier :] + self.merged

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


class Memory:
    """What each agent of a session remembers from earlier runs."""

    def __init__(self) -> None:
        self._kept: dict[str, list[Message]] = {}
        self._unrecorded: dict[str, list[Message]] = {}

    def of(self, agent: str) -> Sequence[Message]:
        return self._kept.get(agent, ())

    def add(self, agent: str, messages: Sequence[Message]) -> None:
        self._kept.setdefault(agent, []).extend(messages)
        self._unrecorded.setdefault(agent, []).extend(messages)

    def rename(self, old: str, new: str) -> None:
        if old in self._kept:
            self._kept[new] = self._kept.pop(old)

    def sizes(self) -> dict[str, int]:
        return {agent: len(messages) for agent, messages in self._kept.items()}

    def cut(self, sizes: Mapping[str, int]) -> None:
        for agent, messages in self._kept.items():
            del messages[sizes.get(agent, 0) :]

    def take_unrecorded(self) -> dict[str, list[Message]]:
        taken, self._unrecorded = self._unrecorded, {}
        return taken
