"""Imports all the Python that a card names."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from cuecard.cards.models import EquippedCard, FunctionTool
from cuecard.concurrency import in_thread
from cuecard.diagnostics import Diagnostic
from cuecard.errors import CardError, cause_of
from cuecard.registry.entry import Entry
from cuecard.tools.functions import function_tool
from cuecard.tools.modules import CodeLoader, Package
from cuecard.tools.tool import Effect, Tool

_IMPORT_SECONDS = 30


@dataclass
class Loaded:
    # By `file.py:function`.
    functions: dict[str, Callable[..., Any]] = field(default_factory=dict)
    tools: list[Tool] = field(default_factory=list)
    # Held so that the functions' modules stay loaded.
    packages: list[Package] = field(default_factory=list)


async def load_code(entry: Entry, loader: CodeLoader, extra: Sequence[FunctionTool] = (), *, hooks: bool) -> Loaded:
    """Raises CardError if an import fails or hangs."""
    card, loaded = entry.card, Loaded()
    specs = [*(card.function_tools if isinstance(card, EquippedCard) else ()), *extra]
    wanted = [name for name, at in card.code() if hooks or not str(at[0]).endswith("_hooks")]

    def load() -> None:
        for name in wanted:
            loaded.functions[name], package = loader.load(entry.code[name])
            loaded.packages.append(package)
        for index, spec in enumerate(specs):
            function = spec.function or loaded.functions[spec.entrypoint or ""]
            try:
                effect: Effect = "reads" if spec.read_only else "idempotent" if spec.idempotent else "unknown"
                loaded.tools.append(function_tool(function, spec.tool_name, spec.description, effect=effect))
            except Exception as error:
                message = f"`{spec.tool_name}` cannot be described to a model: {cause_of(error).splitlines()[0]}"
                help = "annotate its parameters with types that JSON can carry"
                at = entry.locate("function_tools", index)
                raise CardError(Diagnostic("bad-signature", message, at, help)) from error

    try:
        if specs or wanted:
            await asyncio.wait_for(in_thread(load), _IMPORT_SECONDS)
    except TimeoutError:
        at = next((entry.code[name].at for name in wanted if name not in loaded.functions), None)
        message = f"the code was still loading after {_IMPORT_SECONDS}s"
        raise CardError(Diagnostic("python-error", message, at, "move slow work into the function")) from None
    return loaded
