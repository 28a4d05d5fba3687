from typing import Annotated, Any, Literal

from pydantic import ConfigDict
from pydantic.alias_generators import to_camel

from cuecard.cards.fields import AnyCase, Data, Fields, Many, Text, about
from cuecard.cards.json_schema import JsonSchema


def _with_camel_case(schema: dict[str, Any]) -> None:
    schema["properties"] |= {to_camel(name): each for name, each in schema["properties"].items()}


class RequestParams(Fields):
    """How an agent calls its model. Each key may also be written in camelCase."""

    model_config = ConfigDict(json_schema_extra=_with_camel_case)
    without_effect = frozenset(("structured_tool_policy", "system_prompt", "use_history"))
    nullable = frozenset(("streaming_timeout",))

    max_tokens: int | None = about("Most tokens in one reply.", gt=0)
    temperature: float | None = about("Sampling temperature.", ge=0)
    top_p: float | None = about("Nucleus sampling.", ge=0, le=1)
    top_k: int | None = about("Sample from this many of the likeliest tokens.")
    min_p: float | None = about("Least probability of a token, relative to the likeliest.", ge=0, le=1)
    presence_penalty: float | None = about("Penalty for tokens that have appeared.")
    frequency_penalty: float | None = about("Penalty by how often a token has appeared.")
    repetition_penalty: float | None = about("Multiplying penalty for repeats.")
    stop_sequences: Many[str] = about("Texts that end the reply.", ())
    service_tier: Text | None = about("The provider's service tier, such as `flex`.")
    response_format: Data | None = about("Sent to the provider as it is.")
    metadata: Data | None = about("Further fields for the body of each request.")
    max_iterations: int = about("Most rounds of tool calls in one turn.", 100, gt=0)
    parallel_tool_calls: bool = about("Run the calls of one round at the same time.", True)
    tool_result_mode: Annotated[Literal["postprocess", "passthrough", "selectable"], AnyCase] = about(
        "`postprocess` gives tool results to the model; `passthrough` makes them the answer; "
        "`selectable` lets a parent choose for each call.",
        "postprocess",
    )
    streaming_timeout: float | None = about("Seconds of silence after which a reply fails; null is off.", 300, gt=0)
    context_window: int | None = about("The model's size in tokens, for compaction, if it is not known.", gt=0)
    prompt_caching: bool = about("Mark the prompt for caching where the provider needs that.", True)
    mcp_metadata: Data | None = about("Sent as `_meta` with each MCP tool call.")
    structured_schema: JsonSchema | None = about("Another place for the card's `output_schema`.")
    structured_tool_policy: Text | None = about("How tools and a structured answer are combined.")
    system_prompt: str | None = about("Overridden by the card's instruction.")
    use_history: bool | None = about("Overridden by the card's `use_history`.")
