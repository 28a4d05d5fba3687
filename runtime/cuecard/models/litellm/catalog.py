"""What litellm's list of models says of an endpoint."""

from collections.abc import Mapping
from typing import Any

import litellm

from cuecard.project.endpoints import Endpoint


def priced_name(endpoint: Endpoint) -> str:
    return endpoint.route.replace("/responses/", "/")


def facts_of(endpoint: Endpoint) -> Mapping[str, Any]:
    # A local server may give its model a hosted one's name, but not its price or its limits.
    if endpoint.provider in ("generic", "openresponses"):
        return {}
    name = priced_name(endpoint)
    facts = litellm.model_cost.get(name) or litellm.model_cost.get(name.partition("/")[2]) or {}
    return {} if facts.get("unlisted") else facts


def introduce(endpoint: Endpoint) -> None:
    """Over the Responses API, litellm neither streams a model that is not on its list nor lets it reason."""
    if endpoint.route.startswith("openai/responses/") and endpoint.model not in litellm.model_cost:
        facts = {"litellm_provider": "openai", "mode": "chat", "supports_reasoning": True, "unlisted": True}
        litellm.register_model({endpoint.model: facts})
