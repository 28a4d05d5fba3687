import asyncio
import sys

from agno.agent import Agent
from agno.models.openai.like import OpenAILike

url, message = sys.argv[1:]
model = OpenAILike(id="scripted", base_url=url, api_key="none")


async def add(a: int, b: int) -> int:
    """Adds."""
    return a + b


async def child(message: str) -> str:
    """Asks a child."""
    return "".join(
        [piece async for piece in pieces(Agent(model=model, instructions="Help.", telemetry=False), message)]
    )


async def pieces(agent, message):
    async for event in agent.arun(message, stream=True):
        if event.event == "RunContent" and event.content:
            yield event.content


async def main():
    tools = {"steps": [add], "children": [child]}.get(message.split()[0], [])
    async for piece in pieces(Agent(model=model, instructions="Help.", tools=tools, telemetry=False), message):
        print(piece, end="", flush=True)


asyncio.run(main())
