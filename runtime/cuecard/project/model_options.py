"""The `?options` of a model string, as litellm's parameters."""

import math
from collections.abc import Callable
from typing import Any

from cuecard.cards.nodes import folded
from cuecard.diagnostics import listed

_EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
_ON, _OFF = ("on", "true", "yes", ""), ("off", "false", "no", "0")

Params = dict[str, Any]


def _number(name: str, kind: type[int] | type[float]) -> Callable[[str], Params]:
    def read(text: str) -> Params:
        try:
            if math.isfinite(number := kind(text)):
                return {name: number}
        except ValueError:
            pass
        raise ValueError("a whole number" if kind is int else "a number")

    return read


def _one_of(choices: dict[str, Params]) -> Callable[[str], Params]:
    def read(text: str) -> Params:
        if text not in choices:
            raise ValueError(f"one of {listed(filter(None, choices))}")
        return choices[text]

    return read


def _switch(when_on: Params) -> Callable[[str], Params]:
    return _one_of({word: when_on if word in _ON else {} for word in (*_ON, *_OFF)})


def _reasoning(text: str) -> Params:
    if text.isdecimal() and int(text):
        return {"thinking": {"type": "enabled", "budget_tokens": int(text)}}
    effort = "medium" if text in _ON else "none" if text in _OFF else text
    if effort not in (*_EFFORTS, "auto"):
        raise ValueError(f"a number of tokens, or one of {listed(('auto', 'on', 'off', *_EFFORTS))}")
    return {} if effort == "auto" else {"reasoning_effort": effort}


READERS: dict[str, Callable[[str], Params]] = {
    "reasoning": _reasoning,
    "instant": _switch({"reasoning_effort": "none"}),
    "verbosity": _one_of({level: {"verbosity": level} for level in ("low", "medium", "high")}),
    "service_tier": _one_of({"fast": {"service_tier": "priority"}, "flex": {"service_tier": "flex"}}),
    "web_search": _switch({"web_search_options": {"search_context_size": "medium"}}),
    "temp": _number("temperature", float),
    "streaming_timeout": _number("timeout", float),
    **{name: _number(name, int) for name in ("max_tokens", "top_k")},
    **{name: _number(name, float) for name in ("temperature", "top_p", "min_p")},
    **{name: _number(name, float) for name in ("presence_penalty", "repetition_penalty")},
}
WITHOUT_EFFECT = (
    *("structured", "context", "transport", "web_fetch", "task_budget", "long_context", "structured_tools"),
    *("x_search", "lite", "compaction", "compact_at", "poll_period"),
)
OPTION_NAMES = {folded(name): name for name in (*READERS, *WITHOUT_EFFECT)}
