"""All the tools of one card, and the guards around their calls."""

from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from cuecard.cards.files import absolute
from cuecard.cards.models import EquippedCard, FunctionTool, ServerCard
from cuecard.cards.servers import Server
from cuecard.cards.skills import Skill
from cuecard.cards.tooling import SHELL_TOOLS, CommandHooks, Permissions
from cuecard.concurrency import together
from cuecard.engine.context import Context, Wrapper
from cuecard.engine.policy.command_hooks import ToolHooks
from cuecard.engine.policy.permissions import Permitted
from cuecard.engine.policy.python_hooks import Lifecycles
from cuecard.errors import ToolError
from cuecard.events import ServerFailed
from cuecard.project.config import Shell
from cuecard.project.layout import JOURNAL_NAME
from cuecard.registry.entry import Entry
from cuecard.registry.snapshot import Snapshot
from cuecard.tools.human import HUMAN_INPUT
from cuecard.tools.mcp.pool import ServerPool
from cuecard.tools.modules import CodeLoader
from cuecard.tools.rules import Rules, matches
from cuecard.tools.skills import skill_tool
from cuecard.tools.tool import Tool, by_offered_name


@dataclass(frozen=True)
class Policy:
    """What a whole run was told about tools, for every agent in it."""

    allow: tuple[str, ...] = ()
    # None is all.
    tools: tuple[str, ...] | None = None
    exclude_tools: tuple[str, ...] = ()
    hooks: bool = True

    def offers(self, tool: str) -> bool:
        wanted = self.tools is None or any(matches(pattern, tool) for pattern in self.tools)
        return wanted and not any(matches(pattern, tool) for pattern in self.exclude_tools)


@dataclass(frozen=True)
class Resources:
    """What outlives a snapshot."""

    servers: ServerPool
    policy: Policy
    first_to_go_live: Callable[[Sequence[Path]], Path | None]
    code: CodeLoader = field(default_factory=CodeLoader)
    lifecycles: Lifecycles = field(default_factory=Lifecycles)
    # The text of `{{url:}}` includes.
    fetched: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Extras:
    """What the agent that a person talks to gets besides what its card says. No child inherits it."""

    tool_cards: tuple[str, ...] = ()
    functions: tuple[FunctionTool, ...] = ()
    servers: Mapping[str, Server] = field(default_factory=dict, hash=False)
    shell: bool = False
    model: str | None = None


@dataclass(frozen=True)
class Offer:
    tools: Mapping[str, Tool]
    # Both by server.
    instructions: Mapping[str, str]
    failures: Mapping[str, str]


class Toolkit:
    def __init__(
        self, entry: Entry, snapshot: Snapshot, resources: Resources, extras: Extras, functions: Sequence[Tool]
    ) -> None:
        self.entry, self._resources = entry, resources
        card, config, policy = entry.card, snapshot.settings.config, resources.policy
        own = card if isinstance(card, EquippedCard) else EquippedCard.model_construct(type=card.type)
        allowed = Permissions.model_construct(allow=policy.allow) if policy.allow else None
        self._rules = Rules([own.permissions, config.permissions, allowed])
        servers = {**snapshot.servers_of(entry), **extras.servers}
        self.servers = snapshot.settings.to_connect(servers)
        granted = (*(SHELL_TOOLS if own.shell or extras.shell else ()), *own.builtin_tools)
        self.builtins = dict.fromkeys((*granted, *(name for each in servers.values() for name in each.builtin_tools)))
        self.skills: Mapping[str, Skill] = snapshot.settings.skills if entry.skills is None else entry.skills
        self.command_hooks = (own.hooks, config.hooks) if policy.hooks else (None, None)
        self._fixed = [
            *functions,
            *self._builtin_tools(own, snapshot),
            *([skill_tool(self.skills)] if self.skills else []),
            *([HUMAN_INPUT] if getattr(card, "human_input", False) else []),
        ]
        hooks: list[CommandHooks] = [each for each in reversed(self.command_hooks) if each]
        # Hooks come first, so that the rules judge the call as it will run.
        self._guards: tuple[Wrapper, ...] = (
            *([ToolHooks(hooks)] if hooks else []),
            Permitted(self._rules, resources.first_to_go_live),
        )

    async def offer(self, more: Sequence[Tool] = ()) -> Offer:
        """Every tool that can be had now. It is asked for on every run, since servers come and go."""
        card, failures = self.entry.card, {}

        async def served(label: str) -> tuple[list[Tool], str]:
            assert isinstance(card, ServerCard)
            try:
                return await self._resources.servers.offer(label, self.servers[label], card)
            except ToolError as error:
                failures[label] = str(error)
                return [], ""

        offers = dict(zip(self.servers, await together(map(served, self.servers)), strict=True))
        tools = by_offered_name([*(tool for tools, _ in offers.values() for tool in tools), *self._fixed, *more])
        kept = {name: tool for name, tool in tools.items() if self._offers(name) and not self._rules.bans(tool.name)}
        return Offer(kept, {label: text for label, (_, text) in offers.items()}, failures)

    @asynccontextmanager
    async def opened(self, context: Context, more: Sequence[Tool] = ()) -> AsyncIterator[tuple[Offer, Context]]:
        """The tools, and a context that guards their calls. The servers stay up until the block is left."""
        with self._resources.servers.using(self.servers.values()):
            offer = await self.offer(more)
            for server, error in offer.failures.items():
                context.emit(ServerFailed, server=server, error=error)
            yield offer, replace(context, guards=(*context.guards, *self._guards))

    def _offers(self, name: str) -> bool:
        return self._resources.policy.offers(name) and not self._rules.bans(name)

    def _builtin_tools(self, card: EquippedCard, snapshot: Snapshot) -> list[Tool]:
        if not (names := [name for name in self.builtins if name != "subagent"]):
            return []
        from cuecard.tools.builtin import builtin_tools
        from cuecard.tools.builtin.workspace import Workspace

        root, home, settings = snapshot.layout.workspace, snapshot.layout.home, snapshot.settings
        private = [file.path for file in settings.files if file.holds_secrets] + ([home / JOURNAL_NAME] if home else [])
        shell = settings.config.shell_execution or Shell()
        cwd = absolute(card.cwd or "", root)
        return builtin_tools(names, Workspace(root, cwd, private, self._rules, snapshot.secrets, shell))
