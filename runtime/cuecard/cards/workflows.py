"""Cards that run other cards in a fixed pattern."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, model_validator

from cuecard.cards.fields import AnyCase, CardName, Data, Many, Text, about, invalid, required
from cuecard.cards.graph import GraphCard
from cuecard.cards.models import AgentCard, Card, ModelCard, Reference, ServerCard


def _upper(value: Any) -> Any:
    return value.strip().upper() if isinstance(value, str) else value


Rating = Annotated[Literal["POOR", "FAIR", "GOOD", "EXCELLENT"], BeforeValidator(_upper)]


class ChainCard(Card):
    """Runs cards one after another."""

    type: Literal["chain"] = about("The kind of card.", "chain")
    sequence: Many[CardName] = required("The cards, in order.", min_length=1)
    cumulative: bool = about("Give each card every earlier reply, not only the last.", False)

    def calls(self) -> Iterator[Reference]:
        return self.names_in("sequence")


class ParallelCard(Card):
    """Runs cards at the same time on one input."""

    type: Literal["parallel"] = about("The kind of card.", "parallel")
    fan_out: Many[CardName] = required("The cards that get the input.", min_length=1)
    fan_in: CardName | None = about("The card that combines their replies.")
    include_request: bool = about("Show `fan_in` the input too.", True)

    def calls(self) -> Iterator[Reference]:
        return self.names_in("fan_out", "fan_in")


class EvaluatorOptimizerCard(Card):
    """Has one card rate another's drafts until one is good enough."""

    type: Literal["evaluator_optimizer"] = about("The kind of card.", "evaluator_optimizer")
    generator: CardName = required("The card that writes.")
    evaluator: CardName = required("The card that rates.")
    min_rating: Rating = about("The rating that ends the work.", "GOOD")
    max_refinements: int = about("Most drafts after the first.", 3, ge=0)
    refinement_instruction: Text | None = about("Advice for both cards.")

    def calls(self) -> Iterator[Reference]:
        return self.names_in("generator", "evaluator")


class RouterCard(ServerCard):
    """Picks one card to answer."""

    type: Literal["router"] = about("The kind of card.", "router")
    agents: Many[CardName] = required("The cards to choose from.", min_length=1)
    use_history: bool = about("Remember earlier turns.", False)

    def calls(self) -> Iterator[Reference]:
        return self.names_in("agents")


class PlannerCard(ModelCard):
    """Splits an objective into tasks for other cards."""

    type: Literal["orchestrator", "iterative_planner"] = about("The kind of card.", "orchestrator")
    agents: Many[CardName] = required("The cards that do the tasks.", min_length=1)
    plan_type: Annotated[Literal["full", "iterative"], AnyCase] | None = about(
        "Plan once, as an orchestrator does by default, or step by step."
    )
    plan_iterations: int | None = about("Most steps: by default 5 for an orchestrator, else 50.")
    use_history: bool = about("Remember earlier turns.", False)

    def calls(self) -> Iterator[Reference]:
        return self.names_in("agents")


class MakerCard(Card):
    """Samples one card until an answer leads the vote."""

    type: Literal["MAKER"] = about("The kind of card.", "MAKER")
    worker: CardName = required("The card to sample.")
    k: int = about("The lead that wins.", 3, ge=1)
    max_samples: int = about("Most samples.", 50, ge=1)
    match_strategy: Annotated[Literal["exact", "normalized", "structured"], AnyCase] = about(
        "When two replies are the same answer.", "exact"
    )
    red_flag_max_length: int | None = about("Longer replies get no vote.", gt=0)

    @model_validator(mode="after")
    def _can_be_won(self) -> Self:
        if self.k > self.max_samples:
            message = f"a lead of {self.k} cannot be reached in {self.max_samples} samples"
            raise invalid(message, "lower `k`, or raise `max_samples`", "k", code="conflicting-fields")
        return self

    def calls(self) -> Iterator[Reference]:
        return self.names_in("worker")


class RemoteCard(Card):
    """An agent that is reached over the A2A protocol."""

    without_effect = frozenset(("auth",))

    type: Literal["a2a"] = about("The kind of card.", "a2a")
    url: Text = required("The agent's address.")
    transport: Annotated[Literal["JSONRPC", "HTTP+JSON"], BeforeValidator(_upper)] | None = about("The binding.")
    streaming: bool = about("Stream the reply.", True)
    polling: bool = about("Poll for the reply.", False)
    accepted_output_modes: Many[Text] = about("Media types that may come back.", ())
    headers: dict[str, str] = about("HTTP headers for every request.", {})
    auth: Data | None = about("OAuth settings.")
    relative_card_path: Text | None = about("Where the agent's own description lies.")
    request_timeout_seconds: float = about("How long a request may take.", 120, gt=0)


CARD_TYPES: dict[str, type[Card]] = {
    "agent": AgentCard,
    "smart": AgentCard,
    "chain": ChainCard,
    "parallel": ParallelCard,
    "evaluator_optimizer": EvaluatorOptimizerCard,
    "router": RouterCard,
    "orchestrator": PlannerCard,
    "iterative_planner": PlannerCard,
    "MAKER": MakerCard,
    "graph": GraphCard,
    "a2a": RemoteCard,
}
