import json
from collections import Counter

from cuecard.cards.workflows import MakerCard
from cuecard.concurrency import together
from cuecard.engine.workflows.run import Run
from cuecard.errors import RunError
from cuecard.messages import Message


async def vote(card: MakerCard, run: Run) -> Message:
    """Samples until one answer is `k` ahead of every other."""
    votes: Counter[str] = Counter()
    first_wording: dict[str, Message] = {}
    drawn = lead = 0
    while lead < card.k and drawn < card.max_samples:
        # No answer can win in fewer, so drawing these together wastes none.
        batch = range(drawn + 1, min(drawn + card.k - lead, card.max_samples) + 1)
        for reply in await together(run.pass_on(card.worker, f"sample:{number}", final=True) for number in batch):
            if not card.red_flag_max_length or len(reply.text) <= card.red_flag_max_length:
                votes[answer := _canonical(reply.text, card.match_strategy)] += 1
                first_wording.setdefault(answer, reply)
        leader, runner_up, *_ = (*(count for _, count in votes.most_common(2)), 0, 0)
        drawn, lead = batch[-1], leader - runner_up
    if not votes:
        raise RunError(f"all {drawn} replies of `{card.worker}` were longer than `red_flag_max_length`")
    return first_wording[votes.most_common(1)[0][0]]


def _canonical(text: str, strategy: str) -> str:
    if strategy == "normalized":
        return " ".join(text.lower().split())
    try:
        return json.dumps(json.loads(text), sort_keys=True) if strategy == "structured" else text
    except ValueError:
        return text
