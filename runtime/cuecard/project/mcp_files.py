"""The files in which other programs list MCP servers: Claude Code and Desktop, VS Code, opencode and mcphost."""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from cuecard.cards.files import File
from cuecard.cards.nodes import Map, Scalar, Seq, folded, locate, span_of, to_data
from cuecard.cards.servers import Server
from cuecard.cards.validation import validate
from cuecard.cards.variables import Variables
from cuecard.cards.yaml_tree import parse_yaml
from cuecard.diagnostics import Diagnostic, errors_in, listed, near_miss
from cuecard.errors import CardError

PROJECT_FILE = ".mcp.json"

# Each of these is blanked in place, so that YAML can read the rest and positions stay true.
_JSON_COMMENTS = re.compile(r'"(?:[^"\\\n]|\\.)*+"?|(//.*|/\*(?s:.*?)(?:\*/|\Z)|\t)')
_ONLY_JSON_ALLOWS = re.compile("[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")
_FOREIGN_VARIABLE = re.compile(r"\$?\{(env|input):(?!//)([\w.-]+)\}")
_UNKNOWABLE = re.compile(r"\$\{(?:command|config):[^{}]*\}|\{file:[^{}]*\}")

_OUR_KEYS = {
    **dict.fromkeys(("type", "transport", "transporttype"), "transport"),
    **dict.fromkeys(("url", "httpurl", "serverurl"), "url"),
    **dict.fromkeys(("allowedtools", "includetools", "tools"), "allowed_tools"),
    **dict.fromkeys(("excludedtools", "excludetools", "disabledtools"), "excluded_tools"),
    "command": "command",
    "args": "args",
    "headers": "headers",
    "environment": "env",
}
# `timeout` is seconds in some programs and milliseconds in others.
_PASSED_OVER = frozenset(("name", "enabled", "disabled", "timeout", "autoapprove", "alwaysallow", "gallery", "version"))
_TRANSPORTS = {"local": "stdio", "streamable": "http", "streamablehttp": "http"}
# For each of mcphost's built-in servers, our tools and what its filters call them.
_BUILTINS = {
    "fs": {
        "read_text_file": "read_file",
        "write_text_file": "write_file",
        "edit_file": "modify_file",
        "grep": "search_within_files",
        "find": "search_files",
        "ls": "list_directory",
    },
    "bash": {"execute": "run_shell_cmd"},
    "todo": {"todo": "todowrite"},
    "http": {"fetch": "fetch"},
    "fetch": {"fetch": "fetch"},
}


def read_mcp_servers(
    file: File, environ: Mapping[str, str], variables: Variables, workspace: Path, problems: list[Diagnostic]
) -> dict[str, Server]:
    """A faulty server is a warning and is left out. A faulty file is an error, unless it is `.mcp.json`."""
    found: list[Diagnostic] = []
    try:
        root = parse_yaml(_as_yaml(file), found)
    except CardError as error:
        problems += map(_as_warning, error.diagnostics) if file.path.name == PROJECT_FILE else error.diagnostics
        return {}
    environ = {
        "CLAUDE_PLUGIN_ROOT": str(file.path.parent),
        "CLAUDE_PROJECT_DIR": str(workspace),
        "workspaceFolder": str(workspace),
        "workspaceFolderBasename": workspace.name,
        "userHome": str(Path.home()),
        "pathSeparator": "/",
        **_inputs(root, environ, variables),
        **environ,
    }
    entries = _entries(root)
    if entries is None:
        found.append(Diagnostic("no-servers", "the file lists no MCP servers", span_of(root), "add `mcpServers`"))
    servers = {}
    for name, entry in (entries or {}).items():
        try:
            servers[str(name)] = _server(name, entry, environ, variables, found)
        except CardError as error:
            found += (replace(each, message=f"`{name}` is left out: {each.message}") for each in error.diagnostics)
    problems += map(_as_warning, found)
    return servers


def _as_warning(diagnostic: Diagnostic) -> Diagnostic:
    return replace(diagnostic, severity="warning")


def _as_yaml(file: File) -> File:
    if not file.text.lstrip().startswith(("{", "//", "/*")):
        return file
    text = _JSON_COMMENTS.sub(lambda match: re.sub(".", " ", match[0]) if match[1] else match[0], file.text)
    return File(file.path, _ONLY_JSON_ALLOWS.sub(lambda match: f"\\u{ord(match[0]):04x}", text).encode())


def _entries(root: Map) -> Mapping[str, Any] | None:
    sections = {folded(key): value for key, value in root.items()}
    for key in ("mcpservers", "servers", "mcp"):
        if isinstance(section := sections.get(key), Map):
            return (key == "mcp" and _entries(section)) or section
    # A plugin's file is the map of servers itself.
    bare = {name: each for name, each in root.items() if isinstance(each, Map) and each.keys() & {"command", "url"}}
    return bare or None


def _inputs(root: Map, environ: Mapping[str, str], variables: Variables) -> dict[str, str]:
    """The defaults of the values that VS Code would ask for. Ours come from variables of the same name."""
    defaults = {}
    for each in root["inputs"] if isinstance(root.get("inputs"), Seq) else ():
        if isinstance(each, Map) and isinstance(each.get("id"), str):
            name = _input_variable(each["id"])
            if isinstance(each.get("default"), str):
                defaults[name] = each["default"]
            if to_data(each.get("password")) is True and name in environ:
                variables.secrets.add(environ[name])
    return defaults


def _input_variable(name: str) -> str:
    return re.sub(r"\W|^(?=\d)", "_", name).upper()


def _server(
    name: str, entry: Any, environ: Mapping[str, str], variables: Variables, warnings: list[Diagnostic]
) -> Server:
    if not isinstance(entry, Map):
        raise CardError(Diagnostic("wrong-type", "a server must be a map", span_of(name), "give a `command` or `url`"))
    if to_data(entry.get("enabled")) is False or to_data(entry.get("disabled")) is True:
        raise CardError(Diagnostic("server-disabled", "the file turns it off", span_of(name), "enable it to use it"))
    fields = variables.expand(_with_our_variables(_with_our_keys(entry)), environ)
    kind = folded(fields["transport"]) if isinstance(fields.get("transport"), str) else ""
    if kind == "builtin":
        return _builtin(name, entry, fields, warnings)
    if kind == "remote":  # The URL tells which kind.
        del fields["transport"]
    elif kind in _TRANSPORTS:
        fields["transport"] = _TRANSPORTS[kind]
    return _validated(fields, warnings, name=name, exact_url=True)


def _validated(fields: Map, warnings: list[Diagnostic], **ours: object) -> Server:
    found: list[Diagnostic] = []
    server = validate(Server, Map.at(fields | ours, fields.place), found, "a server")
    if not server or errors_in(found):
        raise CardError(*errors_in(found))
    warnings += found
    return server


def _with_our_keys(entry: Map) -> Map:
    fields = Map.at((), entry.place)
    for key, value in entry.items():
        if folded(key) not in _PASSED_OVER:
            # A slip in any other key could change what runs, so it leaves the server out.
            fields[_OUR_KEYS.get(folded(key)) or near_miss(key, ["description"]) or key] = value
    if isinstance(command := fields.get("command"), Seq) and command:
        args = fields.get("args") or []
        fields["command"] = command[0]
        fields["args"] = Seq.at([*command[1:], *(args if isinstance(args, list) else [args])], command.place)
    if isinstance(lines := fields.get("headers"), Seq) and all(isinstance(x, str) and ":" in x for x in lines):
        pairs = ((*line.split(":", 1), line.place) for line in lines)
        fields["headers"] = Map.at({key.strip(): Scalar.at(text.strip(), at) for key, text, at in pairs}, lines.place)
    return fields


def _with_our_variables(node: Any) -> Any:
    if isinstance(node, Map):
        return Map.at({key: _with_our_variables(value) for key, value in node.items()}, node.place)
    if isinstance(node, Seq):
        return Seq.at(map(_with_our_variables, node), node.place)
    if not isinstance(node, Scalar):
        return node
    if unknowable := _UNKNOWABLE.search(node):
        message = f"cuecard cannot fill in `{unknowable[0]}`"
        raise CardError(Diagnostic("bad-value", message, span_of(node), "use an environment variable: `${NAME}`"))
    text = _FOREIGN_VARIABLE.sub(lambda m: f"${{{m[2] if m[1] == 'env' else _input_variable(m[2])}}}", node)
    return Scalar.at(text, node.place, node.plain)


def _builtin(name: str, entry: Map, fields: Map, warnings: list[Diagnostic]) -> Server:
    kind = entry.get("name")
    if not isinstance(kind, str) or kind not in _BUILTINS:
        help = f"set `name` to one of {listed(_BUILTINS)}"
        raise CardError(Diagnostic("bad-value", "there is no such built-in server", locate(entry, "name"), help))
    if fields.pop("options", None):
        help = "the file tools work in the workspace, and nowhere else"
        warnings.append(Diagnostic("no-effect", "`options` is ignored", locate(entry, "options", key=True), help))
    tools = _BUILTINS[kind]
    server = _validated(fields, warnings, name=name, transport=None, builtin_tools=tuple(tools))
    if not (kept := tuple(ours for ours, theirs in tools.items() if server.allows(ours, theirs))):
        help = f"its tools are {listed(tools.values())}"
        raise CardError(Diagnostic("bad-value", "its filters let no tool through", span_of(name), help))
    return server.model_copy(update={"builtin_tools": kept})
