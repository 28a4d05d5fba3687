import logging
import warnings

import litellm

from cuecard.errors import ModelError
from cuecard.messages import Message
from cuecard.models.litellm.failures import explained
from cuecard.models.litellm.reply import ReplyBuilder
from cuecard.models.litellm.request import arguments_for
from cuecard.models.protocol import ModelRequest, OnDelta

# Its banners go to stdout, which is for the answer, and what it logs we raise.
litellm.suppress_debug_info = True
logging.getLogger("LiteLLM").setLevel(logging.CRITICAL)
warnings.filterwarnings("ignore", message="Pydantic serializer warnings")


class LiteLLMModel:
    async def complete(self, request: ModelRequest, on_delta: OnDelta) -> Message:
        reply, stream, began = ReplyBuilder(request.endpoint, on_delta), None, False
        try:
            stream = await litellm.acompletion(**arguments_for(request))
            async for chunk in stream:
                began = True
                reply.add(chunk)
        except Exception as error:
            raise explained(error, request.endpoint, mid_stream=began) from error
        finally:
            if stream is not None:
                await stream.aclose()
        # For some providers litellm makes up a finish reason when the connection closes without one.
        if not (stream.received_finish_reason or stream.intermittent_finish_reason):
            raise ModelError(f"the reply of `{request.endpoint.name}` was cut short", transient=True)
        return reply.message()

    async def close(self) -> None:
        await litellm.close_litellm_async_clients()
