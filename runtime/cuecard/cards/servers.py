"""The settings of an MCP server, in a card's `mcp_connect` or in the config."""

from functools import cached_property
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import BeforeValidator, model_validator

from cuecard.cards import targets
from cuecard.cards.fields import AnyCase, Data, Fields, Many, Text, about, invalid
from cuecard.messages import digest_of


class Server(Fields):
    """An MCP server."""

    without_effect = frozenset(
        (
            *("auth", "roots", "sampling", "elicitation", "ping_interval_seconds", "max_missed_pings"),
            *("connector_id", "defer_loading", "implementation"),
        )
    )

    name: Text | None = about("Prefix of the server's tools. Inferred from the target if absent.")
    description: str | None = about("What the server is for.")
    target: Text | None = about("A URL, `@org/package`, or a command line. Other keys override it.")
    transport: Annotated[Literal["stdio", "http", "sse"], AnyCase] | None = about(
        "By default `stdio` for a command, `sse` for a URL that ends in `/sse`, and `http` for other URLs."
    )
    command: Text | None = about("The program to start.")
    args: Many[str] = about("Its arguments.", ())
    env: dict[str, str] = about("Its variables, besides HOME, LOGNAME, PATH, SHELL, TERM and USER.", {})
    cwd: Text | None = about("Its working folder. By default the workspace.")
    url: Text | None = about("The server's address. For `http`, `/mcp` is added unless there is a query.")
    headers: dict[str, str] = about("HTTP headers for every request.", {})
    access_token: Text | None = about("Sent as a bearer token.")
    protocol_mode: Annotated[Literal["auto", "modern", "legacy"], AnyCase] = about(
        "`modern` is MCP 2026-07-28, `legacy` the handshake before it; `auto` tries them in turn.", "auto"
    )
    connect_timeout_seconds: float = about("How long the server may take to start and list tools.", 30, gt=0)
    read_timeout_seconds: float = about("How long a tool call may take.", 300, gt=0)
    http_timeout_seconds: float = about("Limit for connecting and sending over HTTP.", 30, gt=0)
    http_read_timeout_seconds: float | None = about("Limit for silence on an HTTP stream.", gt=0)
    read_transport_sse_timeout_seconds: float | None = about("Limit for silence on an SSE stream.", gt=0)
    include_instructions: bool = about("Offer the server's instructions to `{{serverInstructions}}`.", True)
    reconnect_on_disconnect: bool = about("Connect again on the next call after losing the server.", True)
    load_on_start: bool = about("Accepted for compatibility: every server starts on first use.", True)
    management: Annotated[Literal["client", "provider"], AnyCase] = about(
        "Accepted for compatibility: cuecard always makes the connection itself.", "client"
    )
    auth: Data | None = about("OAuth settings.")
    roots: tuple[Data, ...] = about("Folders that the server is told about.", ())
    sampling: Data | None = about("The model that answers the server's sampling requests.")
    elicitation: Data | None = about("How the server's questions are answered.")
    ping_interval_seconds: float | None = about("Seconds between pings.")
    max_missed_pings: int | None = about("Pings in a row that may go unanswered.")
    connector_id: Text | None = about("A connector hosted by the model's vendor.")
    defer_loading: bool = about("Let the vendor load the connector's tools on demand.", False)
    implementation: Data | None = about("The name and version that the client gives.")

    @classmethod
    def from_shorthand(cls, data: Any) -> Any:
        if isinstance(data, str):
            data = {"target": data}
        if isinstance(data, dict) and isinstance(data.get("target"), str):
            return targets.settings_for(data["target"]) | data
        return data

    @model_validator(mode="after")
    def _can_be_reached(self) -> Self:
        source = "target" if self.target else "url"
        if self.url and "${" not in self.url and not _is_http(self.url):
            raise invalid("a server's URL must be `http://HOST` or `https://HOST`", "correct it", source)
        if not (self.connector_id or (self.command if self.kind == "stdio" else self.url)):
            needs = "a `command`" if self.kind == "stdio" else "a `url`"
            raise invalid(f"this server needs a `target` or {needs}", "add one", code="missing-field")
        if self.access_token and "authorization" in map(str.lower, self.headers):
            message = "`access_token` and an `Authorization` header are both set"
            raise invalid(message, "keep one", "access_token", code="conflicting-fields")
        return self

    @property
    def kind(self) -> Literal["stdio", "http", "sse"]:
        if self.transport or not self.url:
            return self.transport or "stdio"
        return "sse" if self.url.partition("?")[0].rstrip("/").endswith("/sse") else "http"

    @cached_property
    def label(self) -> str:
        if self.name:
            return self.name
        return targets.name_for_url(self.url) if self.url else targets.name_for_command(self.command or "", self.args)

    @cached_property
    def identity(self) -> str:
        """Equal for settings that can share one connection."""
        settings = self.model_dump(exclude={"name", "description", "target", "include_instructions"})
        return digest_of(repr([sorted(v.items()) if isinstance(v, dict) else v for v in settings.values()]))


def _is_http(url: str) -> bool:
    try:
        parts = urlsplit(url)
    except ValueError:
        return False
    return parts.scheme in ("http", "https") and bool(parts.hostname)


def _named_list(value: Any) -> Any:
    if not isinstance(value, dict):
        return [value] if isinstance(value, str) else value
    entries = ((name, {"target": each} if isinstance(each, str) else each) for name, each in value.items())
    return [{**each, "name": name} if isinstance(each, dict) else each for name, each in entries]


ServerList = Annotated[
    tuple[Server, ...],
    BeforeValidator(_named_list, json_schema_input_type=list[Server | str] | dict[str, Server | str]),
]
