"""Agent cards, and the fields that every type of card has."""

import re
from collections.abc import Callable, Iterator
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import model_validator
from pydantic.json_schema import SkipJsonSchema

from cuecard.cards.cases import Case
from cuecard.cards.contracts import Budget, Guardrails
from cuecard.cards.fields import AnyCase, CardName, Data, Fields, Many, Text, about, invalid
from cuecard.cards.json_schema import ArgumentSchema, JsonSchema
from cuecard.cards.request_params import RequestParams
from cuecard.cards.servers import ServerList
from cuecard.cards.tooling import BuiltinName, CodeSpec, CommandHooks, Permissions


class Reference(NamedTuple):
    """A name that a card uses, and the path of the field where it does."""

    name: str
    at: tuple[str | int, ...]


_SUBAGENTS_LINE = re.compile(r"(?m)^[ \t]*(?:<!--[ \t]*)?fast-agent-subagents[ \t]*(?:-->)?$")
ToolEvent = Literal["before_llm_call", "after_llm_call", "before_tool_call", "after_tool_call", "after_turn_complete"]


class FunctionTool(Fields):
    """A Python function as a tool. Its name, docstring and signature describe it to the model."""

    entrypoint: CodeSpec | None = about("`file.py:function`, relative to the card.")
    function: SkipJsonSchema[Callable[..., Any] | None] = about("The function itself, from Python.")
    name: Text | None = about("The tool's name, if not the function's.")
    description: Text | None = about("The tool's description, if not the docstring.")
    idempotent: bool = about("Running a call twice does no harm, so it is repeated after a crash.", False)
    read_only: bool = about("It changes nothing, so a replay may run it too.", False)
    variant: Text | None = about("`code` for a tool that takes source code. For display only.")
    code_arg: Text | None = about("The argument that holds the code. For display only.")
    language: Text | None = about("The language of the code. For display only.")

    @classmethod
    def from_shorthand(cls, data: Any) -> Any:
        return {"entrypoint": data} if isinstance(data, str) else {"function": data} if callable(data) else data

    @classmethod
    def __get_pydantic_json_schema__(cls, schema: Any, handler: Any) -> Any:
        described = handler.resolve_ref_schema(handler(schema))
        return described | {"type": ["string", "object"]}

    @model_validator(mode="after")
    def _names_a_function(self) -> Self:
        if not (self.entrypoint or self.function):
            raise invalid("`entrypoint` is required", "add `entrypoint: file.py:function`", code="missing-field")
        return self

    @property
    def tool_name(self) -> str:
        own = self.entrypoint.rpartition(":")[2] if self.entrypoint else getattr(self.function, "__name__", "tool")
        return self.name or own


class Card(Fields):
    type: str
    name: CardName = about("How other cards and `--agent` refer to it. By default the file's name.", "agent")
    description: Text | None = about("Tells a parent what the card is for. By default the instruction.")
    instruction: Text | None = about("The system prompt. In a Markdown card it is the body.")
    default: bool = about("Start with this card when no `--agent` is given.", False)
    tool_only: bool = about("Never start with this card unless `--agent` names it.", False)
    tool_input_schema: ArgumentSchema | None = about("The card's arguments as a tool. By default one `message`.")
    messages: Many[Text] = about("History files that open every conversation, relative to the card.", ())
    output_schema: JsonSchema | None = about("The answer must be JSON of this shape.")
    guardrails: Guardrails | None = about("Checks on the input, the answer and tool calls.")
    budget: Budget | None = about("The most that one run may use, with all that it calls.")
    tests: tuple[Case, ...] = about("Cases for `cuecard test`.", ())
    schema_version: int = about("Version of the card format.", 1)

    @model_validator(mode="after")
    def _can_start_if_default(self) -> Self:
        if self.default and self.tool_only:
            message = "a `tool_only` card cannot be the `default`"
            raise invalid(message, "remove one of the two", "default", code="conflicting-fields")
        return self

    @property
    def keeps_history(self) -> bool:
        return True

    def calls(self) -> Iterator[Reference]:
        """The cards that do a part of this one's work."""
        return iter(())

    def members(self) -> Iterator[Reference]:
        """Every card that this one runs and waits for."""
        yield from self.calls()
        yield from self._in_guardrails("judge")

    def code(self) -> Iterator[Reference]:
        """Every `file.py:function` that it names."""
        return self._in_guardrails("function")

    def _in_guardrails(self, field: str) -> Iterator[Reference]:
        for stage, index, guardrail in self.guardrails.all() if self.guardrails else ():
            if name := getattr(guardrail, field):
                yield Reference(name, ("guardrails", stage, index, field))

    def names_in(self, *fields: str) -> Iterator[Reference]:
        for field in fields:
            value = getattr(self, field)
            if isinstance(value, str):
                yield Reference(value, (field,))
            elif value:
                yield from (Reference(name, (field, index)) for index, name in enumerate(value))


class ModelCard(Card):
    """A card that calls a model."""

    model: Text | None = about("An alias, `provider.model`, `provider/model` or `$namespace.key`.")
    fallback_models: Many[Text] = about("Tried in order when the model keeps failing.", ())
    api_key: Text | None = about("Overrides the provider's key for `model`.", repr=False)
    request_params: RequestParams | None = about("How the model is called.")
    use_history: bool = about("Remember earlier turns.", True)
    human_input: bool = about("Let the model ask the person a question.", False)
    save_trajectory: bool = about("Accepted for compatibility: the journal keeps every step.", False)

    @property
    def params(self) -> RequestParams:
        return self.request_params or RequestParams()


class ServerCard(ModelCard):
    """A card that can use MCP servers."""

    servers: Many[Text] = about("MCP servers from the config.", ())
    mcp_connect: ServerList = about("MCP servers that the card sets up itself.", ())
    tools: dict[str, Many[str]] = about("For each server, globs of the tools to offer. By default all.", {})
    resources: dict[str, Many[str]] = about("For each server, globs of the resources to offer.", {})
    prompts: dict[str, Many[str]] = about("For each server, globs of the prompts to offer.", {})


class EquippedCard(ServerCard):
    """A card that can have tools of every kind."""

    function_tools: Many[FunctionTool] = about("Python functions to offer as tools.", ())
    shell: bool = about("Offer the shell and file tools.", False)
    builtin_tools: Many[BuiltinName] = about("Single built-in tools to offer.", ())
    permissions: Permissions | None = about("Which tool calls run, ask first, or are refused.")
    hooks: CommandHooks | None = about("Commands to run around the steps of a turn.")
    cwd: Text | None = about("The folder for the shell and file tools.")

    def code(self) -> Iterator[Reference]:
        yield from super().code()
        for index, tool in enumerate(self.function_tools):
            if tool.entrypoint:
                yield Reference(tool.entrypoint, ("function_tools", index, "entrypoint"))


class AgentCard(EquippedCard):
    """A model with an instruction and tools."""

    without_effect = frozenset(("harness_tools", "commands"))

    type: Literal["agent", "smart"] = about("The kind of card.", "agent")
    agents: Many[CardName] = about("Cards that this one may call as tools.", ())
    handoffs: Many[CardName] = about("Cards that this one may pass the conversation to.", ())
    timeout_sec: float | None = about("Seconds that one run of this agent may take.", gt=0)
    history_source: Annotated[Literal["none", "messages", "child", "orchestrator"], AnyCase] = about(
        "What a called child remembers: nothing, its `messages` files, its own history, or this card's.", "none"
    )
    history_merge_target: Annotated[Literal["none", "messages", "child", "orchestrator"], AnyCase] = about(
        "Whose history gains a child's call: nobody's, the child's, or this card's. `messages` is `none`.", "none"
    )
    max_parallel: int = about("Most children running at once. Further calls wait.", 64, gt=0)
    child_timeout_sec: float | None = about("Seconds that one call of a child may take.", gt=0)
    max_display_instances: int = about("Most running calls shown at once.", 20, gt=0)
    tool_hooks: dict[ToolEvent, CodeSpec] = about("Python functions to call around the steps of a turn.", {})
    lifecycle_hooks: dict[Literal["on_start", "on_shutdown"], CodeSpec] = about(
        "Python functions to call when the agent starts and ends.", {}
    )
    trim_tool_history: bool = about("Keep only the last tool call of each finished turn.", False)
    skills: Many[Text] | None = about("Folders of skills. `[]` is none.")
    subagents: bool | None = about("Offer the `subagent` tool. By default only a `smart` card has it.")
    subagent_model: Text | None = about("The model of those helpers.")
    harness_tools: bool = about("Offer tools for slash commands and resources.", False)
    commands: Data | None = about("Slash commands, by name.")
    variables: Any = about("For `cuecard run`: the names that `--var` sets, with their defaults.")

    @property
    def keeps_history(self) -> bool:
        return self.use_history

    @property
    def wants_subagent(self) -> bool:
        by_default = self.type == "smart" or bool(_SUBAGENTS_LINE.search(self.instruction or ""))
        return not self.tool_only and (by_default if self.subagents is None else self.subagents)

    def calls(self) -> Iterator[Reference]:
        return self.names_in("agents")

    def code(self) -> Iterator[Reference]:
        yield from super().code()
        for field in ("tool_hooks", "lifecycle_hooks"):
            yield from (Reference(name, (field, event)) for event, name in getattr(self, field).items())
