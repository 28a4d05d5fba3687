"""A ModelRequest as the arguments of `litellm.acompletion`."""

import json
import os
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

import litellm
import openai

from cuecard.messages import Attachment, Message, ToolCall
from cuecard.models.litellm.catalog import facts_of
from cuecard.models.litellm.tool_schemas import adapted
from cuecard.models.protocol import ModelRequest
from cuecard.project.endpoints import Endpoint

_NO_TIMEOUT = 7 * 24 * 3600
# The big providers refuse a request that has these.
_FOR_OPEN_MODELS = ("top_k", "min_p", "repetition_penalty")
_FOR_SOME_MODELS = ("reasoning_effort", "thinking", "verbosity")
_ACCOUNT_HEADERS = ("OpenAI-Organization", "OpenAI-Project")
# Gemini's signature rides on the id of a call.
_SIGNATURE_IN_ID = "__thought__"


def arguments_for(request: ModelRequest) -> dict[str, Any]:
    endpoint = request.endpoint
    messages = [{"role": "system", "content": request.instructions}] if request.instructions.strip() else []
    messages += _conversation(request.messages, endpoint.name)
    arguments = {"timeout": 300, **_parameters(request), **_access(endpoint)}
    arguments["timeout"] = arguments["timeout"] or _NO_TIMEOUT
    if request.tools:
        is_gemini = "gemini" in endpoint.route or endpoint.provider in ("google", "googleoai")
        arguments["tools"] = [
            {
                "type": "function",
                "function": {
                    "name": tool.name,
                    "description": tool.description,
                    "parameters": adapted(tool.parameters, gemini=is_gemini),
                },
            }
            for tool in request.tools
        ]
    else:
        arguments.pop("parallel_tool_calls", None)
    if request.prompt_caching:
        _mark_for_caching(messages, endpoint)
    return arguments | {
        "model": endpoint.route,
        "messages": messages,
        "stream": True,
        "stream_options": {"include_usage": True},
        # Retries are a wrapper around the step, where they are seen and recorded.
        "max_retries": 0,
        # One card should run on any model, also one that has no `temperature`.
        "drop_params": True,
    }


def _parameters(request: ModelRequest) -> dict[str, Any]:
    endpoint = request.endpoint
    params = {**endpoint.params, **request.params}
    speaks_openai = endpoint.route.startswith(("openai/", "azure/"))
    if _is_claude(endpoint):
        return {name: value for name, value in params.items() if name not in _FOR_OPEN_MODELS or name == "top_k"}
    if speaks_openai and endpoint.provider in ("openai", "responses", "azure") and facts_of(endpoint):
        params = {name: value for name, value in params.items() if name not in _FOR_OPEN_MODELS}
    elif speaks_openai:  # litellm would drop these, since it cannot know that the model takes them.
        params["allowed_openai_params"] = [name for name in _FOR_SOME_MODELS if name in params]
    if "/responses/" in endpoint.route and "web_search_options" in params:
        params["allowed_openai_params"] = [*params.get("allowed_openai_params", ()), "web_search_options"]
    return params


def _access(endpoint: Endpoint) -> dict[str, Any]:
    """Left to themselves, litellm and OpenAI's library send OpenAI's credentials to all that speak its protocol."""
    access = dict(endpoint.access)
    if "api_key" not in access and not endpoint.signs_in:
        _, provider, key, _ = litellm.get_llm_provider(endpoint.route)
        if not key and provider in (*litellm.openai_compatible_providers, "custom_openai", "text-completion-openai"):
            access["api_key"] = "none"
    if endpoint.route.startswith("openai/") and "/responses/" not in endpoint.route and endpoint.provider != "openai":
        custom = [line.partition(":")[0].strip() for line in os.environ.get("OPENAI_CUSTOM_HEADERS", "").splitlines()]
        headers = dict.fromkeys((*_ACCOUNT_HEADERS, *custom), openai.omit)
        own = {"Authorization": f"Bearer {access.get('api_key')}"} if custom else {}
        access["extra_headers"] = headers | own | access.get("extra_headers", {})
    return access


def _is_claude(endpoint: Endpoint) -> bool:
    route = endpoint.route
    return route.startswith("anthropic/") or ("claude" in route and not route.startswith("openai/"))


def _mark_for_caching(messages: list[dict[str, Any]], endpoint: Endpoint) -> None:
    """Claude caches only what is marked. Other models cache by themselves, and some servers refuse the marks."""
    if not _is_claude(endpoint) or endpoint.cache_mode == "off":
        return
    marked = [each for each in messages[:1] if each["role"] == "system"]
    for message in marked + (messages[-1:] if endpoint.cache_mode == "auto" else []):
        holder = message["content"][-1] if isinstance(message["content"], list) else message
        holder["cache_control"] = {"type": "ephemeral"} | ({"ttl": endpoint.cache_ttl} if endpoint.cache_ttl else {})


def _conversation(messages: Sequence[Message], model: str) -> Iterator[dict[str, Any]]:
    own_calls = True
    # Not every provider takes images in a tool's result, so they follow the results as the user's.
    returned: list[Attachment] = []
    for message in messages:
        if message.role == "tool":
            returned += message.attachments
            text = f"Error: {message.text}" if message.failed else message.text or "(no output)"
            yield {"role": "tool", "tool_call_id": _call_id(message.call_id, own_calls), "content": text}
            continue
        yield from _returned_files(returned)
        if message.role == "user":
            yield {"role": "user", "content": _content(message.text, message.attachments)}
        elif message.text.strip() or message.calls:  # Providers refuse an empty message.
            own_calls = message.model == model
            yield _assistant(message, own_calls)
    yield from _returned_files(returned)


def _returned_files(returned: list[Attachment]) -> Iterator[dict[str, Any]]:
    if returned:
        yield {"role": "user", "content": _content("The tools above also returned this.", returned)}
        returned.clear()


def _assistant(message: Message, own: bool) -> dict[str, Any]:
    """Provider state goes back only to the model that made it; any other would refuse it."""
    sent: dict[str, Any] = {"role": "assistant", "content": message.text or None}
    if message.calls:
        sent["tool_calls"] = [_call(call, own) for call in message.calls]
    if own:
        sent |= message.provider_state
        if message.reasoning:
            sent["reasoning_content"] = message.reasoning
    return sent


def _call(call: ToolCall, own: bool) -> dict[str, Any]:
    # Of other arguments the model was told in the result. Sent back, they would fail every request.
    function = {"name": call.name, "arguments": call.arguments if _is_object(call.arguments) else "{}"}
    return {
        "id": _call_id(call.id, own),
        "type": "function",
        "function": function,
        **(call.provider_state if own else {}),
    }


@lru_cache(maxsize=1024)
def _is_object(text: str) -> bool:
    try:
        return isinstance(json.loads(text), dict)
    except (ValueError, RecursionError):
        return False


def _call_id(call_id: str, own: bool) -> str:
    return call_id if own else call_id.partition(_SIGNATURE_IN_ID)[0]


def _content(text: str, attachments: Sequence[Attachment]) -> str | list[dict[str, Any]]:
    if not attachments:
        return text
    parts: list[dict[str, Any]] = [{"type": "text", "text": text}] if text else []
    for each in attachments:
        url = f"data:{each.media_type};base64,{each.data}"
        if each.media_type.startswith("image/"):
            parts.append({"type": "image_url", "image_url": {"url": url}})
        else:
            parts.append({"type": "file", "file": {"file_data": url, "filename": each.name or "file.pdf"}})
    return parts
