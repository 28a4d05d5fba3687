"""A card's `request_params` as litellm's parameters."""

from typing import Any

from cuecard.cards.request_params import RequestParams

_AS_THEY_ARE = (
    *("max_tokens", "temperature", "top_p", "top_k", "min_p", "service_tier", "response_format"),
    *("presence_penalty", "frequency_penalty", "repetition_penalty"),
)


def litellm_params(params: RequestParams) -> dict[str, Any]:
    given = {name: getattr(params, name) for name in _AS_THEY_ARE}
    given |= {"stop": list(params.stop_sequences) or None, "extra_body": params.metadata}
    given["parallel_tool_calls"] = None if params.parallel_tool_calls else False
    result = {name: value for name, value in given.items() if value is not None}
    if "streaming_timeout" in params.model_fields_set:
        result["timeout"] = params.streaming_timeout
    return result
