"""The chat's commands for MCP servers, their prompts and their resources."""

import re
import shlex
import textwrap
from collections.abc import Iterable, Iterator

from cuecard.app.servers import Prompt, Servers, ServerState
from cuecard.chat.commands import command
from cuecard.chat.controller import Chat, Draft
from cuecard.diagnostics import Diagnostic, counted, did_you_mean, listed
from cuecard.errors import CardError
from cuecard.terminal.output import one_line

Parts = Iterator[tuple[str, str]]

_ACTIONS = {"reconnect": "start it afresh", "login": "sign in with a browser", "disconnect": "undo /connect"}
_ROLES = {"connected": "good", "failed": "bad"}


def _servers(chat: Chat) -> Servers:
    return Servers(chat.runtime, chat.session)


def _actions(chat: Chat, _: str) -> Parts:
    names = [state.name for state in _servers(chat).states()]
    return ((f"{action} {name}", about) for action, about in _ACTIONS.items() for name in names)


def _configured(chat: Chat, _: str) -> Parts:
    return ((name, server.description or "") for name, server in chat.runtime.snapshot.settings.servers.items())


def _mistake(message: str, help: str) -> CardError:
    return CardError(Diagnostic("bad-command", message, None, help))


@command("mcp", "show the MCP servers; reconnect, login or disconnect one", "[action server]", complete=_actions)
async def _mcp(chat: Chat, given: str) -> None:
    servers = _servers(chat)
    action, _, name = map(str.strip, given.partition(" "))
    if action and (action not in _ACTIONS or not name):
        raise _mistake(f"`/mcp {given}` is not understood", f"give one of {listed(_ACTIONS)}, and a server")
    if action == "reconnect":
        await servers.reconnect(name)
    elif action == "login":
        await servers.sign_in(name, lambda url: chat.screen.show([("to sign in, open ", "quiet"), (url, "place")]))
    elif action == "disconnect":
        servers.disconnect(name)
    _show(chat, map(_told, servers.states()), "servers; /connect adds one")


@command("connect", "add an MCP server by name, URL or command line", "[name=]target", complete=_configured)
async def _connect(chat: Chat, given: str) -> None:
    if not (found := re.fullmatch(r"(?:([\w-]+)=)?(.+)", given, re.DOTALL)):
        raise _mistake("/connect needs a server", "give a configured server's name, a URL or a command line")
    chat.screen.show(list(_told(await _servers(chat).connect(found[2].strip(), found[1]))))


@command("prompt", "list the MCP servers' prompts, or send one", "[name arguments]")
async def _prompt(chat: Chat, given: str) -> None:
    servers = _servers(chat)
    prompts = {f"{each.server}:{each.name}": each for each in await servers.prompts()}
    if not given:
        _list(chat, {f"{name} {_usage(each)}": each.description for name, each in prompts.items()}, "prompts")
        return
    name, *words = _words(given)
    meant = [name] if name in prompts else [full for full, each in prompts.items() if each.name == name]
    if len(meant) != 1:
        help = f"choose one of {listed(meant)}" if meant else did_you_mean(name, prompts, "/prompt lists them")
        raise _mistake(f"{'several prompts are' if meant else 'no prompt is'} named `{name}`", help)
    prompt = prompts[meant[0]]
    messages = await servers.prompt(prompt.server, prompt.name, _arguments(prompt, words))
    drafts = [Draft(message.text, ready=message) for message in messages]
    if messages and messages[-1].role == "user":
        await chat.send(*drafts)
    else:  # It leaves the next word to the person.
        chat.pending += drafts
        chat.screen.show([(f"{counted(len(drafts), 'message')} will go before your next one", "quiet")])


@command("resource", "list the MCP servers' resources, or attach one to the next message", "[[server] uri]")
async def _resource(chat: Chat, given: str) -> None:
    servers = _servers(chat)
    names = [state.name for state in servers.states()]
    server, _, uri = given.partition(" ")
    if server not in names or not uri:
        resources = await servers.resources()
        if not given:
            _list(chat, {f"{each.server} {each.uri}": each.description or each.name for each in resources}, "resources")
            return
        owners = {each.server for each in resources if each.uri == given} or {each.server for each in resources}
        if len(owners) != 1:
            raise _mistake(f"it is not clear which server has `{given}`", "write `/resource SERVER URI`")
        server, uri = owners.pop(), given
    message = await servers.resource(server, uri := uri.strip())
    chat.pending.append(Draft(message.text, ready=message))
    chat.screen.show([(f"{uri} will be attached to your next message", "quiet")])


def _told(state: ServerState) -> Parts:
    facts = f", MCP {state.protocol_version}, {counted(state.tools, 'tool')}" if state.state == "connected" else ""
    yield state.name, "place"
    yield f"  {state.state}", _ROLES.get(state.state, "text")
    yield f"  {state.transport}{facts}", "quiet"
    if state.last_error:
        yield "\n" + textwrap.indent(f"last error: {state.last_error}", "  "), "text"


def _list(chat: Chat, items: dict[str, str], plural: str) -> None:
    lines = ([(name.rstrip(), "place"), (f"  {one_line(about, 100)}", "quiet")] for name, about in items.items())
    _show(chat, lines, plural)


def _show(chat: Chat, lines: Iterable[Iterable[tuple[str, str]]], plural: str) -> None:
    parts = [part for line in lines for part in (("\n", "text"), *line)]
    chat.screen.show(parts[1:] or [(f"{chat.session.agent} has no MCP {plural}", "quiet")])


def _words(text: str) -> list[str]:
    lexer = shlex.shlex(text, posix=True)
    lexer.whitespace_split, lexer.quotes, lexer.commenters = True, '"', ""  # An apostrophe is no quote.
    try:
        return list(lexer)
    except ValueError as error:
        raise _mistake(f"the arguments cannot be split: {error}", "close the quote") from None


def _usage(prompt: Prompt) -> str:
    return " ".join(name if name in prompt.required else f"[{name}]" for name in prompt.arguments)


def _arguments(prompt: Prompt, words: list[str]) -> dict[str, str]:
    """Words are `name=value`, or fill the remaining arguments in order."""
    pairs = [word.partition("=") for word in words]
    named = {name: value for name, sign, value in pairs if sign and name in prompt.arguments}
    others = ["".join(pair) for pair in pairs if not (pair[1] and pair[0] in named)]
    free = [name for name in prompt.arguments if name not in named]
    arguments = named | dict(zip(free, others, strict=False))
    missing = [name for name in prompt.required if name not in arguments]
    if missing or len(others) > len(free):
        problem = f"needs {listed(missing)}" if missing else f"takes {counted(len(prompt.arguments), 'argument')}"
        help = f'write `/prompt {prompt.name} {_usage(prompt)}`, with "quotes" around a value that has spaces'
        raise _mistake(f"the prompt `{prompt.name}` {problem}", help)
    return arguments
