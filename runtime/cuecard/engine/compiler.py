"""Turns the cards of one snapshot into Runnables, each when it is first needed."""

import asyncio
from dataclasses import replace
from functools import partial

from cuecard.cards.models import AgentCard, ModelCard
from cuecard.engine.agent import CompiledAgent
from cuecard.engine.children import child_tool
from cuecard.engine.context import ModelStep, Runnable
from cuecard.engine.handoffs import handoff_tool
from cuecard.engine.layers import around_agent, around_card
from cuecard.engine.loading import Loaded, load_code
from cuecard.engine.params import litellm_params
from cuecard.engine.prompt import fetch, instructions_for
from cuecard.engine.subagent import subagent_tool
from cuecard.engine.toolkit import Extras, Resources, Toolkit
from cuecard.models.protocol import ModelRequest
from cuecard.project.endpoints import ModelChoice
from cuecard.registry.entry import Entry
from cuecard.registry.snapshot import Snapshot
from cuecard.tools.tool import Tool

NO_EXTRAS = Extras()


class Compiler:
    def __init__(self, snapshot: Snapshot, models: ModelChoice, resources: Resources) -> None:
        self.snapshot, self.models, self.resources = snapshot, models, resources
        self._compiled: dict[tuple[str, Extras], Runnable] = {}
        self._locks: dict[str, asyncio.Lock] = {}

    async def compiled(self, name: str, extras: Extras = NO_EXTRAS) -> Runnable:
        if (name, extras) not in self._compiled:
            async with self._locks.setdefault(name, asyncio.Lock()):
                if (name, extras) not in self._compiled:
                    self._compiled[name, extras] = await self._compile(self.snapshot.entries[name], extras)
        return self._compiled[name, extras]

    async def equip(self, entry: Entry, extras: Extras) -> tuple[Toolkit, Loaded]:
        card = entry.card
        if entry.variables.unset and not entry.foreign:
            # A hook's command is for the shell, which has variables of its own.
            unneeded = {"function_tools", "hooks", "tests", *card.without_effect}
            entry.variables.require(
                card.model_dump(exclude=unneeded | (set() if self.models.need_keys else {"api_key"}))
            )
        loaded = await load_code(entry, self.resources.code, extras.functions, hooks=self.resources.policy.hooks)
        toolkit = Toolkit(entry, self.snapshot, self.resources, extras, loaded.tools)
        self.snapshot.settings.variables.require(*toolkit.servers.values())
        return toolkit, loaded

    def delegates(self, toolkit: Toolkit, extras: Extras, loaded: Loaded) -> list[Tool]:
        entry, entries = toolkit.entry, self.snapshot.entries
        if not isinstance(card := entry.card, AgentCard):
            return []
        own = [child.name for child in self.snapshot.children_of(entry)] if entry.foreign else card.agents
        slots = asyncio.Semaphore(card.max_parallel)
        tools = [
            child_tool(entries[name], card, slots, self.compiled) for name in dict.fromkeys((*own, *extras.tool_cards))
        ]

        async def helper(model: str | None) -> Runnable:
            wanted = replace(extras, model=card.subagent_model or model or extras.model)
            agent = await self._agent(toolkit, wanted, loaded)
            agent = replace(agent, delegates=lambda: tools)
            return around_agent(agent, toolkit, loaded, self.resources, self.snapshot)

        helpers = [subagent_tool(helper, card, slots)] if card.wants_subagent or "subagent" in toolkit.builtins else []
        return [*tools, *helpers, *(handoff_tool(entries[name]) for name in card.handoffs)]

    async def _compile(self, entry: Entry, extras: Extras) -> Runnable:
        card = entry.card
        toolkit, loaded = await self.equip(entry, extras)
        if isinstance(card, AgentCard):
            agent = await self._agent(toolkit, extras, loaded)
            return around_card(around_agent(agent, toolkit, loaded, self.resources, self.snapshot), toolkit, loaded)
        from cuecard.engine.workflows import workflow

        return around_card(workflow(toolkit, partial(self._agent, toolkit, extras, loaded)), toolkit, loaded)

    async def _agent(self, toolkit: Toolkit, extras: Extras, loaded: Loaded) -> CompiledAgent:
        entry, fetched = toolkit.entry, self.resources.fetched
        card = entry.card
        assert isinstance(card, ModelCard)
        model, *fallbacks = entry.models(self.models)
        # The card's key is for the card's model, and goes to no other.
        endpoint = self.models.resolve(extras.model) if extras.model else self.models.resolve(model, card.api_key)
        for url in entry.template.urls:
            if url.url not in fetched:
                fetched[url.url] = await fetch(url)
        request = ModelRequest(
            endpoint, "", params=litellm_params(card.params), prompt_caching=card.params.prompt_caching
        )
        return CompiledAgent(
            toolkit,
            ModelStep(request, [partial(self.models.resolve, each) for each in fallbacks]),
            card.params,
            partial(instructions_for, entry, self.snapshot, endpoint, fetched),
            partial(self.delegates, toolkit, extras, loaded),
        )
