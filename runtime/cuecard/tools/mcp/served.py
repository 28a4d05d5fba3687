"""A server as one card sees it: the tools, resources and prompts that its filters let through."""

import json
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar
from urllib.parse import unquote

from cuecard.cards.models import ServerCard
from cuecard.cards.servers import Server, passes
from cuecard.errors import ToolError
from cuecard.messages import Message
from cuecard.tools.mcp.connection import Connection, NeverRanError
from cuecard.tools.tool import Arguments, Caller, Output, Tool

if TYPE_CHECKING:
    import mcp_types
    from mcp import Client

T = TypeVar("T")

_NO_ARGUMENTS = {"type": "object", "properties": {}}
_A_URI = {"type": "object", "properties": {"uri": {"type": "string"}}, "required": ["uri"]}
_UPWARDS = re.compile(r"(?:^|[/\\])\.\.(?:[/\\?#]|$)")


@dataclass(frozen=True)
class Resource:
    server: str
    # With `{placeholders}` if it is a template.
    uri: str
    name: str
    description: str


@dataclass(frozen=True)
class Prompt:
    server: str
    name: str
    description: str
    arguments: tuple[str, ...]
    required: tuple[str, ...]


@dataclass(frozen=True)
class Served:
    label: str
    server: Server
    card: ServerCard
    connect: Callable[[], Awaitable[Connection]]

    async def offer(self) -> tuple[list[Tool], str]:
        """The tools for a model, and the server's instructions."""
        connection = await self._on_a_connection(self._caught_up)
        tools = [self._as_tool(each) for each in connection.tools if self._allows(each.name)]
        globs = self.card.resources.get(self.label)
        if connection.has_resources and globs != ():
            readers = (
                Tool("list_resources", "List this server's resources.", _NO_ARGUMENTS, self._list_resources),
                Tool("read_resource", "Read a resource of this server by its URI.", _A_URI, self._read_resource),
            )
            tools += [replace(tool, effect="reads") for tool in readers if globs or self._allows(tool.name)]
        instructions = connection.instructions if self.server.include_instructions else ""
        return [replace(tool, name=f"{self.label}__{tool.name}") for tool in tools], instructions

    async def resources(self) -> list[Resource]:
        found = [(each.uri, each) for each in await self._listed("resources")]
        found += [(each.uri_template, each) for each in await self._listed("resource_templates")]
        globs = self.card.resources.get(self.label)
        return [Resource(self.label, uri, it.name, it.description or "") for uri, it in found if passes(uri, globs)]

    async def resource(self, uri: str, caller: Caller | None = None) -> Message:
        globs = self.card.resources.get(self.label)
        if not passes(uri, globs) or (globs is not None and _UPWARDS.search(unquote(uri))):
            raise ToolError(f"the card's `resources` do not allow `{uri}` of the MCP server `{self.label}`")
        result = await self._request(f"reading `{uri}`", lambda client: client.read_resource(uri), caller)
        return _as_message("user", result.contents)

    async def prompts(self) -> list[Prompt]:
        prompts = []
        for each in await self._listed("prompts"):
            if passes(each.name, self.card.prompts.get(self.label)):
                names = tuple(argument.name for argument in each.arguments or ())
                required = tuple(argument.name for argument in each.arguments or () if argument.required)
                prompts.append(Prompt(self.label, each.name, each.description or "", names, required))
        return prompts

    async def prompt(self, name: str, arguments: dict[str, str]) -> list[Message]:
        if not passes(name, self.card.prompts.get(self.label)):
            raise ToolError(f"the card's `prompts` do not allow `{name}` of the MCP server `{self.label}`")
        result = await self._request(f"the prompt `{name}`", lambda client: client.get_prompt(name, arguments))
        return [_as_message(each.role, each.content) for each in result.messages]

    def _as_tool(self, listed: "mcp_types.Tool") -> Tool:
        tool = Tool(listed.name, listed.description or "", listed.input_schema, partial(self._call, listed.name))
        if (hints := listed.annotations) and (hints.read_only_hint or hints.idempotent_hint):
            return replace(tool, effect="reads" if hints.read_only_hint else "idempotent")
        return tool

    def _allows(self, tool: str) -> bool:
        return self.server.allows(tool) and passes(tool, self.card.tools.get(self.label))

    async def _call(self, name: str, arguments: Arguments, caller: Caller) -> Output:
        async def progress(progress: float, total: float | None, message: str | None) -> None:
            count = f"{progress:g}/{total:g}" if total else f"{progress:g}"
            caller.progress(f"{count} {message or ''}".rstrip() + "\n")

        def send(client: "Client") -> Awaitable[Any]:
            meta: Any = self.card.params.mcp_metadata
            return client.call_tool(name, dict(arguments), progress_callback=progress, meta=meta)

        result = await self._request(f"`{name}`", send, caller)
        said = _as_message("tool", result.content)
        text = said.text
        if not text and result.structured_content is not None:
            text = json.dumps(result.structured_content, ensure_ascii=False)
        if result.is_error:
            raise ToolError(text or f"`{name}` of the MCP server `{self.label}` failed and gave no reason")
        return Output(text, said.attachments)

    async def _list_resources(self, arguments: Arguments, caller: Caller) -> Output:
        lines = (f"{each.uri} {each.name}: {each.description}".removesuffix(": ") for each in await self.resources())
        return Output("\n".join(lines) or "There are none.")

    async def _read_resource(self, arguments: Arguments, caller: Caller) -> Output:
        if not isinstance(uri := arguments.get("uri"), str):
            raise ToolError("`uri` is required, as a string")
        content = await self.resource(uri, caller)
        return Output(content.text, content.attachments)

    async def _listed(self, kind: str) -> list[Any]:
        def send(client: "Client") -> Awaitable[list[Any]]:
            from cuecard.tools.mcp.client import everything

            return everything(client, kind)

        return await self._request(f"listing its {kind.replace('_', ' ')}", send)

    async def _caught_up(self, connection: Connection) -> Connection:
        await connection.catch_up(self.label)
        return connection

    async def _request(self, what: str, send: "Callable[[Client], Awaitable[T]]", caller: Caller | None = None) -> T:
        return await self._on_a_connection(lambda connection: connection.request(self.label, what, send, caller))

    async def _on_a_connection(self, work: Callable[[Connection], Awaitable[T]]) -> T:
        try:
            return await work(await self.connect())
        except NeverRanError:
            return await work(await self.connect())


def _as_message(role: str, content: Any) -> Message:
    from cuecard.tools.mcp.answers import as_message

    return as_message(role, content)
