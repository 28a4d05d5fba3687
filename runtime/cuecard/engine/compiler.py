"""Turns the cards of one snapshot into Runnables, each when it is first needed."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from cuecard.cards.models import AgentCard, FunctionTool
from cuecard.cards.servers import Server
from cuecard.concurrency import in_thread, together
from cuecard.diagnostics import Diagnostic
from cuecard.engine.children import PREFIX, child_tool
from cuecard.engine.context import Context, ModelStep, Runnable
from cuecard.engine.executor import Agent, execute
from cuecard.engine.params import litellm_params
from cuecard.engine.prompt import fetch, render_prompt, server_instructions
from cuecard.errors import CardError, ToolError, cause_of
from cuecard.events import ServerFailed
from cuecard.messages import Message
from cuecard.models.protocol import ModelRequest, ToolSpec
from cuecard.project.endpoints import ModelChoice
from cuecard.registry.entry import Entry
from cuecard.registry.snapshot import Snapshot
from cuecard.tools.functions import function_tool
from cuecard.tools.human import HUMAN_INPUT
from cuecard.tools.mcp.pool import ServerPool
from cuecard.tools.modules import CodeLoader, Package
from cuecard.tools.tool import Tool, by_offered_name

_IMPORT_SECONDS = 30


@dataclass(frozen=True)
class Resources:
    """What outlives a snapshot."""

    servers: ServerPool
    code: CodeLoader = field(default_factory=CodeLoader)
    # The text of `{{url:}}` includes.
    fetched: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Extras:
    """What the agent that a person talks to gets besides what its card says."""

    tool_cards: tuple[str, ...] = ()
    functions: tuple[FunctionTool, ...] = ()
    model: str | None = None


@dataclass(frozen=True)
class CompiledAgent:
    """A Runnable. Its servers' tools are looked up on every run, since servers come and go."""

    compiler: "Compiler"
    entry: Entry
    card: AgentCard
    ask: ModelStep
    functions: Sequence[Tool]
    children: Sequence[Entry]
    servers: Mapping[str, Server]
    # Held so that the functions' modules stay loaded.
    packages: Sequence[Package]

    async def __call__(self, messages: Sequence[Message], context: Context) -> Message:
        with self.compiler.resources.servers.using(self.servers.values()):
            agent, failures = await self.assemble()
            for server, error in failures.items():
                context.emit(ServerFailed, server=server, error=error)
            if context.tool_result_mode:
                agent = replace(agent, results_are_the_answer=context.tool_result_mode == "passthrough")
            return await execute(agent, messages, context)

    async def assemble(self) -> tuple[Agent, dict[str, str]]:
        """The agent with every tool that can be had now, and the errors of the servers that failed."""
        card, params, resources = self.card, self.card.params, self.compiler.resources
        failures: dict[str, str] = {}

        async def served(label: str) -> tuple[list[Tool], str]:
            try:
                return await resources.servers.offer(label, self.servers[label], card)
            except ToolError as error:
                failures[label] = str(error)
                return [], ""

        offers = dict(zip(self.servers, await together(map(served, self.servers)), strict=True))
        slots = asyncio.Semaphore(card.max_parallel)
        children = [child_tool(child, card, slots, self.compiler.compiled) for child in self.children]
        tools = by_offered_name([*(tool for tools, _ in offers.values() for tool in tools), *self.functions, *children])
        instructions = server_instructions({label: text for label, (_, text) in offers.items()})
        given = {**resources.fetched, "serverInstructions": instructions}
        request = replace(
            self.ask.request,
            instructions=render_prompt(self.entry, self.compiler.snapshot, self.ask.request.endpoint, given),
            tools=tuple(ToolSpec(name, tool.description, tool.parameters) for name, tool in tools.items()),
        )
        # Models do call a child by its bare name.
        callable_as = {tool.name.removeprefix(PREFIX): tool for tool in children} | tools
        passthrough = params.tool_result_mode == "passthrough"
        ask = replace(self.ask, request=request)
        return Agent(ask, callable_as, params.max_iterations, params.parallel_tool_calls, passthrough), failures


class Compiler:
    def __init__(self, snapshot: Snapshot, models: ModelChoice, resources: Resources) -> None:
        self.snapshot, self.models, self.resources = snapshot, models, resources
        self._compiled: dict[tuple[str, Extras | None], Runnable] = {}
        self._locks: dict[str, asyncio.Lock] = {}

    async def compiled(self, name: str, extras: Extras | None = None) -> Runnable:
        if (name, extras) not in self._compiled:
            async with self._locks.setdefault(name, asyncio.Lock()):
                if (name, extras) not in self._compiled:
                    self._compiled[name, extras] = await self._compile(self.snapshot.entries[name], extras or Extras())
        return self._compiled[name, extras]

    async def functions(self, entry: Entry, extra: Sequence[FunctionTool] = ()) -> tuple[list[Tool], list[Package]]:
        """Imports the card's Python tools. Raises CardError if that fails or hangs."""
        tools: list[Tool] = []
        packages: list[Package] = []
        specs = [*(entry.card.function_tools if isinstance(entry.card, AgentCard) else ()), *extra]

        def load() -> None:
            for index, spec in enumerate(specs):
                function = spec.function
                if function is None:
                    function, package = self.resources.code.load(entry.code[spec.entrypoint or ""])
                    packages.append(package)
                try:
                    tools.append(function_tool(function, spec.tool_name, spec.description))
                except Exception as error:
                    message = f"`{spec.tool_name}` cannot be described to a model: {cause_of(error).splitlines()[0]}"
                    help = "annotate its parameters with types that JSON can carry"
                    raise CardError(
                        Diagnostic("bad-signature", message, entry.locate("function_tools", index), help)
                    ) from error

        try:
            if specs:
                await asyncio.wait_for(in_thread(load), _IMPORT_SECONDS)
        except TimeoutError:
            message = f"the tool's code was still loading after {_IMPORT_SECONDS}s"
            at = entry.locate("function_tools", len(tools))
            raise CardError(Diagnostic("python-error", message, at, "move slow work into the function")) from None
        return tools, packages

    async def _compile(self, entry: Entry, extras: Extras) -> Runnable:
        card = entry.card
        if not isinstance(card, AgentCard):
            message = f"cards of type `{card.type}` cannot run yet"
            raise CardError(Diagnostic("no-effect", message, entry.locate("type"), "use `agents` to delegate"))
        servers = self.snapshot.servers_of(entry)
        entry.variables.require(
            card.model_dump(exclude={"function_tools", *card.without_effect}) if entry.variables.unset else None
        )
        self.snapshot.settings.variables.require(*servers.values())
        # The card's key is for the card's model, and goes to no other.
        endpoint = self.models.resolve(extras.model) if extras.model else self.models.resolve(card.model, card.api_key)
        for url in entry.template.urls:
            if url.url not in self.resources.fetched:
                self.resources.fetched[url.url] = await fetch(url)
        functions, packages = await self.functions(entry, extras.functions)
        request = ModelRequest(
            endpoint, "", params=litellm_params(card.params), prompt_caching=card.params.prompt_caching
        )
        return CompiledAgent(
            self,
            entry,
            card,
            ModelStep(request, [partial(self.models.resolve, model) for model in card.fallback_models]),
            [*functions, *([HUMAN_INPUT] if card.human_input else [])],
            [self.snapshot.entries[name] for name in dict.fromkeys((*card.agents, *extras.tool_cards))],
            servers,
            packages,
        )
