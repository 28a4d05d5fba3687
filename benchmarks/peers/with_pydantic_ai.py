import asyncio
import sys

from pydantic_ai import Agent, UsageLimits
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

url, message = sys.argv[1:]
model = OpenAIChatModel("scripted", provider=OpenAIProvider(base_url=url, api_key="none"))


async def add(a: int, b: int) -> int:
    """Adds."""
    return a + b


async def child(message: str) -> str:
    """Asks a child."""
    async with Agent(model, instructions="Help.").run_stream(message) as run:
        return await run.get_output()


async def main():
    agent = Agent(model, instructions="Help.", tools={"steps": [add], "children": [child]}.get(message.split()[0], []))
    async with agent.run_stream(message, usage_limits=UsageLimits(request_limit=None)) as run:
        async for piece in run.stream_text(delta=True):
            print(piece, end="", flush=True)


asyncio.run(main())
