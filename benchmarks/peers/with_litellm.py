import asyncio
import json
import sys

import litellm

url, message = sys.argv[1:]
PARAMETERS = {"add": {"a": {"type": "integer"}, "b": {"type": "integer"}}, "child": {"message": {"type": "string"}}}


async def add(a, b):
    return a + b


async def child(message):
    return await run(message, None, lambda piece: None)


async def run(message, tool, show):
    messages = [{"role": "system", "content": "Help."}, {"role": "user", "content": message}]
    options = {"api_base": url, "api_key": "none", "stream": True, "stream_options": {"include_usage": True}}
    if tool:
        function = {"name": tool.__name__, "parameters": {"type": "object", "properties": PARAMETERS[tool.__name__]}}
        options["tools"] = [{"type": "function", "function": function}]
    while True:
        chunks = []
        async for chunk in await litellm.acompletion("openai/scripted", messages, **options):
            chunks.append(chunk)
            if chunk.choices and chunk.choices[0].delta.content:
                show(chunk.choices[0].delta.content)
        reply = litellm.stream_chunk_builder(chunks).choices[0].message
        if not reply.tool_calls:
            return reply.content
        results = await asyncio.gather(*(tool(**json.loads(call.function.arguments)) for call in reply.tool_calls))
        messages.append(reply.model_dump(exclude_none=True))
        for call, result in zip(reply.tool_calls, results, strict=True):
            messages.append({"role": "tool", "tool_call_id": call.id, "content": str(result)})


tool = {"steps": add, "children": child}.get(message.split()[0])
asyncio.run(run(message, tool, lambda piece: print(piece, end="", flush=True)))
