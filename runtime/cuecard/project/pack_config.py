"""A pack's config lies under the project's: it adds to it, and changes nothing that the project sets."""

from typing import Any

from cuecard.cards.fields import Fields
from cuecard.project.config import Config

# Where the packs are is not for a pack to say.
_PROJECT_ONLY = frozenset(("home", "environment_dir"))


def with_pack_config(config: Config, pack: Config) -> Config:
    values = {name: getattr(pack, name) for name in pack.model_fields_set - _PROJECT_ONLY}
    if pack.mcp:
        # The first `targets` lose every clash of names, so a server is wholly the project's or wholly the pack's.
        values["mcp"] = pack.mcp.model_construct(targets=tuple(pack.servers.values()))
    layered: Config = _layered(Config.model_construct(**values), config)
    return layered


def _layered(under: Any, over: Any) -> Any:
    if isinstance(under, Fields) and isinstance(over, Fields):
        below, above = ({name: getattr(each, name) for name in each.model_fields_set} for each in (under, over))
        return over.model_construct(**_layered(below, above))
    if isinstance(under, dict) and isinstance(over, dict):
        return under | {key: _layered(under.get(key), value) for key, value in over.items()}
    return (*under, *over) if isinstance(under, tuple) and isinstance(over, tuple) else over
