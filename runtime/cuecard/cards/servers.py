"""The settings of an MCP server, in a card's `mcp_connect` or in the config."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import BeforeValidator, model_validator

from cuecard.cards import targets
from cuecard.cards.fields import AnyCase, Fields, Many, Text, about, invalid, required
from cuecard.cards.nodes import to_data
from cuecard.cards.tooling import BuiltinName
from cuecard.messages import digest_of

_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)


class Auth(Fields):
    """Signing in with OAuth."""

    without_effect = frozenset(("forward",))

    oauth: bool = about("Use the tokens that `cuecard auth` has stored.", True)
    scope: Many[Text] = about("Scopes to ask for. By default those that the server suggests.", ())
    persist: Annotated[Literal["keyring", "memory"], AnyCase] = about("Where tokens are kept.", "keyring")
    redirect_port: int = about(
        "The loopback port that the browser returns to. By default a free one.", 0, ge=0, lt=2**16
    )
    redirect_path: Text | None = about("The path that it returns to. By default one for each authorization server.")
    client_metadata_url: Text | None = about("The HTTPS address of a client ID metadata document.")
    forward: Text | None = about("Pass on the token of the client that is being served.")

    @classmethod
    def from_shorthand(cls, data: Any) -> Any:
        return {"oauth": data} if isinstance(to_data(data), bool) else data


class Root(Fields):
    """A folder that the server is told to work in."""

    uri: Text = required("A `file://` URI, or a path relative to the workspace.")
    name: Text | None = about("A label for it.")
    server_uri_alias: Text | None = about("The `file://` URI to give instead, for a server in a container.")

    @classmethod
    def from_shorthand(cls, data: Any) -> Any:
        return {"uri": data} if isinstance(data, str) else data

    @model_validator(mode="after")
    def _is_a_file(self) -> Self:
        for field, uri in (("uri", self.uri), ("server_uri_alias", self.server_uri_alias or "")):
            if "://" in uri and not uri.startswith("file://"):
                raise invalid("a root must be a path or a `file://` URI", "name a folder", field)
        return self


class Sampling(Fields):
    """The server's requests for a model's reply."""

    enabled: bool = about("Answer them. `sampling: false` is short for turning this off.", True)
    model: Text | None = about("The model that answers. By default that of the calling agent.")

    @classmethod
    def from_shorthand(cls, data: Any) -> Any:
        return {"enabled": data} if isinstance(to_data(data), bool) else data


class Elicitation(Fields):
    """The server's questions for the person."""

    mode: Annotated[Literal["forms", "auto-cancel", "none"], AnyCase] = about(
        "Ask the person, cancel every question, or tell the server not to ask.", "forms"
    )


class Implementation(Fields):
    """What the client calls itself."""

    name: Text = required("Its name.")
    version: Text = required("Its version.")
    title: Text | None = about("Its name for people.")


class Server(Fields):
    """An MCP server."""

    without_effect = frozenset(("connector_id", "defer_loading"))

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
    exact_url: bool = about("Never add `/mcp` to the address.", False)
    headers: dict[str, str] = about("HTTP headers for every request. An empty one is not sent.", {})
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
    allowed_tools: Many[str] | None = about("Globs of the tools that any card may be offered. By default all.")
    excluded_tools: Many[str] = about("Globs of the tools that no card is offered.", ())
    builtin_tools: Many[BuiltinName] = about("Built-in tools that this name stands for, in place of a server.", ())
    auth: Auth | None = about("OAuth settings.")
    roots: Many[Root] = about("Folders that the server is told about.", ())
    sampling: Sampling | None = about("How the server's requests for a model's reply are answered.")
    elicitation: Elicitation | None = about("How the server's questions are answered.")
    ping_interval_seconds: float = about("Seconds between pings of an idle server; 0 for none.", 30)
    max_missed_pings: int = about("Pings in a row that may go unanswered.", 3, gt=0)
    connector_id: Text | None = about("A connector hosted by the model's vendor.")
    defer_loading: bool = about("Let the vendor load the connector's tools on demand.", False)
    implementation: Implementation | None = about("The name and version that the client gives.")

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
        if not (self.connector_id or self.builtin_tools or (self.command if self.kind == "stdio" else self.url)):
            needs = "a `command`" if self.kind == "stdio" else "a `url`"
            raise invalid(f"this server needs a `target` or {needs}", "add one", code="missing-field")
        if self.access_token and "authorization" in map(str.lower, self.headers):
            message = "`access_token` and an `Authorization` header are both set"
            raise invalid(message, "keep one", "access_token", code="conflicting-fields")
        for name, value in self.http_headers.items():
            if not (_HEADER_NAME.fullmatch(name) and value.isascii() and value.isprintable()):
                at = ("headers", name) if name in self.headers else ("access_token",)
                raise invalid(
                    f"the header `{name}` cannot be sent", "use ASCII on one line, and no space in a name", *at
                )
        return self

    def without_sampling(self) -> Self:
        """The server as `auto_sampling: false` leaves it."""
        if self.sampling:
            return self
        fields = {name: getattr(self, name) for name in self.model_fields_set - {"sampling"}}
        # Not a copy, which would keep the old `identity`.
        return self.model_construct(**fields, sampling=Sampling(enabled=False))

    def allows(self, *names: str) -> bool:
        """Whether the server's own filters let through the tool that goes by these names."""
        allowed = any(passes(name, self.allowed_tools) for name in names)
        return allowed and not any(passes(name, self.excluded_tools) for name in names)

    @property
    def endpoint(self) -> str:
        url = self.url or ""
        return url if self.exact_url or self.kind == "sse" else targets.endpoint_of(url)

    @property
    def http_headers(self) -> dict[str, str]:
        bearer = {"Authorization": f"Bearer {self.access_token.removeprefix('Bearer ')}"} if self.access_token else {}
        return {name: value.strip() for name, value in self.headers.items() if value.strip()} | bearer

    @property
    def uses_oauth(self) -> bool:
        has_credentials = "authorization" in map(str.lower, self.http_headers)
        return bool(self.url) and self.kind != "stdio" and not has_credentials and (not self.auth or self.auth.oauth)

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
        ours = {"name", "description", "target", "include_instructions", "allowed_tools", "excluded_tools"}
        settings = self.model_dump(exclude=ours)
        return digest_of(repr([sorted(v.items()) if isinstance(v, dict) else v for v in settings.values()]))


def passes(name: str, globs: Sequence[str] | None) -> bool:
    """No filter lets everything through; an empty one, nothing."""
    return globs is None or any(fnmatchcase(name, glob) for glob in globs)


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
