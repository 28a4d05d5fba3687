import logging
import warnings
from weakref import WeakSet

import litellm

from cuecard.errors import ModelError
from cuecard.messages import Message
from cuecard.models.litellm.catalog import introduce
from cuecard.models.litellm.failures import explained
from cuecard.models.litellm.internals import Chunks, Unlogged, close_clients
from cuecard.models.litellm.reply import ReplyBuilder
from cuecard.models.litellm.request import arguments_for
from cuecard.models.protocol import ModelRequest, OnDelta

# Its banners go to stdout, which is for the answer, and what it logs we raise.
litellm.suppress_debug_info = True
logging.getLogger("LiteLLM").setLevel(logging.CRITICAL)
warnings.filterwarnings("ignore", message="Pydantic serializer warnings|.* using the `ReadOnly` qualifier")

# Finish reasons, of several providers, that say the reply broke off.
_BROKEN = frozenset(
    (
        *("error", "abort", "network_error", "insufficient_system_resource"),
        *("MALFORMED_FUNCTION_CALL", "MALFORMED_RESPONSE", "UNEXPECTED_TOOL_CALL", "TOO_MANY_TOOL_CALLS"),
        "MISSING_THOUGHT_SIGNATURE",
    )
)
# litellm has one set of connections for the whole process, so the last of these closes them.
_in_use: WeakSet["LiteLLMModel"] = WeakSet()


class LiteLLMModel:
    async def complete(self, request: ModelRequest, on_delta: OnDelta) -> Message:
        _in_use.add(self)
        endpoint = request.endpoint
        reply, chunks = ReplyBuilder(endpoint, on_delta), None
        try:
            introduce(endpoint)
            arguments = arguments_for(request)
            stream = await litellm.acompletion(**arguments, litellm_logging_obj=Unlogged.of(arguments))
            chunks = Chunks(stream, reply.add_text)
            await chunks.read(reply.add)
        except Exception as error:
            raise explained(error, endpoint, mid_stream=bool(chunks and chunks.began)) from error
        if not chunks.ended_properly or chunks.finish_reason in _BROKEN:
            reason = f": {chunks.finish_reason}" if chunks.finish_reason else ""
            raise ModelError(f"the reply of `{endpoint.name}` was cut short{reason}", transient=True)
        return reply.message(chunks.whole_usage, usage_reported=chunks.usage_reported)

    async def close(self) -> None:
        _in_use.discard(self)
        if not _in_use:
            await close_clients()
