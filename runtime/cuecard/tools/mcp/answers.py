"""What a server may ask of us: a model's reply, a person's answer, and the folders to work in."""

import json
from collections.abc import Callable, Coroutine
from functools import partial
from pathlib import Path
from typing import Any

import mcp_types as mcp
from pydantic import BaseModel

from cuecard.cards.content import from_blocks
from cuecard.cards.files import absolute
from cuecard.cards.servers import Elicitation, Sampling, Server
from cuecard.errors import ToolError
from cuecard.messages import Message, Question, well_formed
from cuecard.tools.mcp.calls import Calls
from cuecard.tools.tool import Caller


def callbacks(server: Server, workspace: Path, calls: Calls) -> dict[str, Any]:
    """Arguments for the SDK's client. It tells the server of those that are there, and only of those."""
    sampling, mode = server.sampling or Sampling(), (server.elicitation or Elicitation()).mode

    def in_its_call(answer: Callable[[Any, str, Caller], Coroutine[Any, Any, Any]]) -> Any:
        async def callback(context: object, params: Any) -> Any:
            try:
                call = calls.cause()
                return await call.serve(partial(answer, params, call.label))
            except ToolError as error:
                return mcp.ErrorData(code=mcp.INTERNAL_ERROR, message=str(error))

        return callback

    async def cancel(context: object, params: object) -> mcp.ElicitResult:
        return mcp.ElicitResult(action="cancel")

    async def roots(context: object) -> mcp.ListRootsResult:
        given = ((root.server_uri_alias or root.uri, root.name) for root in server.roots)
        uris = ((uri if "://" in uri else absolute(uri, workspace).resolve().as_uri(), name) for uri, name in given)
        return mcp.ListRootsResult.model_validate({"roots": [{"uri": uri, "name": name} for uri, name in uris]})

    return {
        "sampling_callback": in_its_call(partial(_sample, sampling.model)) if sampling.enabled else None,
        "elicitation_callback": {"forms": in_its_call(_elicit), "auto-cancel": cancel, "none": None}[mode],
        # Even an empty list would replace the folders that a file server was started with.
        "list_roots_callback": roots if server.roots else None,
    }


async def _sample(model: str | None, request: Any, label: str, caller: Caller) -> mcp.CreateMessageResult:
    if request.tools:
        raise ToolError("sampling with tools is not offered")
    wanted = {"max_tokens": request.max_tokens, "temperature": request.temperature, "stop": request.stop_sequences}
    params = {name: value for name, value in wanted.items() if value is not None}
    messages = [as_message(each.role, each.content) for each in request.messages]
    # The server's wishes for a model are not heard: the card's author decides what is paid for.
    reply = await caller.sample(request.system_prompt or "", messages, model, params)
    return mcp.CreateMessageResult(
        role="assistant",
        content=mcp.TextContent(text=reply.text),
        model=reply.model,
        stop_reason="maxTokens" if reply.stop == "length" else "endTurn",
    )


async def _elicit(request: Any, label: str, caller: Caller) -> mcp.ElicitResult:
    from jsonschema import Draft202012Validator
    from referencing import Registry

    text = well_formed(f"{request.message} (from the MCP server `{label}`)")
    if request.mode == "url":  # The person opens it, or does not. We never do.
        choice = await caller.ask(Question(caller.agent, text, detail=request.url, choices=("done", "no")))
        return mcp.ElicitResult(action="accept" if choice == "done" else "decline")
    answer = await caller.ask(Question(caller.agent, text, form=request.requested_schema))
    if not answer.strip():
        return mcp.ElicitResult(action="decline")
    try:
        content = json.loads(answer)
        Draft202012Validator(request.requested_schema, registry=Registry()).validate(content)
        return mcp.ElicitResult(action="accept", content=content)
    except Exception as error:  # Either the answer or the server's schema may be at fault.
        raise ToolError(f"the answer does not fit the form: {str(error).splitlines()[0]}") from error


def as_message(role: Any, content: BaseModel | list[Any]) -> Message:
    blocks = content if isinstance(content, list) else [content]
    text, attachments = from_blocks([block.model_dump(by_alias=True, exclude_none=True) for block in blocks])
    return Message(role, well_formed(text), attachments)
