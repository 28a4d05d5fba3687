"""A server made with the MCP SDK. It speaks both protocol generations, and has one of everything."""

import base64
import warnings
from pathlib import Path
from typing import Annotated

import anyio
from mcp.server.mcpserver import Context, Elicit, ListRoots, MCPServer, Resolve, Sample
from mcp.shared.exceptions import MCPDeprecationWarning
from mcp_types import CreateMessageResult, ListRootsResult, SamplingMessage, TextContent
from pydantic import BaseModel

PIXEL = base64.b64decode("R0lGODlhAQABAAAAACw=")


class Booking(BaseModel):
    guests: int


def build(**options):
    server = MCPServer("library", instructions="Whisper.", log_level="CRITICAL", **options)

    def a_summary(text: str) -> Sample:
        message = SamplingMessage(role="user", content=TextContent(text=text))
        return Sample([message], max_tokens=50, system_prompt="Summarise.")

    def a_booking() -> Elicit[Booking]:
        return Elicit("How many guests?", Booking)

    def the_roots() -> ListRoots:
        return ListRoots()

    @server.tool()
    def add(a: int, b: int) -> int:
        return a + b

    @server.tool()
    def header(name: str, context: Context) -> str:
        return context.request_context.request.headers.get(name, "absent")

    @server.tool()
    def summarise(text: str, reply: Annotated[CreateMessageResult, Resolve(a_summary)]) -> str:
        return f"{text}: {reply.content.text}"

    @server.tool()
    def book(booking: Annotated[Booking, Resolve(a_booking)]) -> str:
        return f"A table for {booking.guests}"

    @server.tool()
    def folders(roots: Annotated[ListRootsResult, Resolve(the_roots)]) -> str:
        return " ".join(f"{root.name}={root.uri}" for root in roots.roots)

    @server.tool()
    async def count(context: Context) -> str:
        await context.report_progress(1, 2, "halfway")
        return "counted"

    @server.tool()
    async def linger(context: Context) -> str:
        try:
            await context.report_progress(0)
            await anyio.sleep_forever()
        finally:
            Path("cancelled").touch()

    @server.tool()
    async def grow(context: Context) -> str:
        server.add_tool(lambda: "new", name="grown")
        await context.notify_tools_changed()
        await context.session.send_tool_list_changed()
        return "grew"

    @server.resource("notes://public/hours", description="When we open.")
    def hours() -> str:
        return "Nine to five."

    @server.resource("notes://private/salaries")
    def salaries() -> str:
        return "Not for you."

    @server.resource("notes://public/logo", mime_type="image/gif")
    def logo() -> bytes:
        return PIXEL

    @server.resource("notes://public/shelf/{number}")
    def shelf(number: str) -> str:
        return f"Shelf {number}."

    @server.prompt(description="Review a book.")
    def review(title: str, tone: str = "kind") -> str:
        return f"Write a {tone} review of {title}."

    @server.prompt()
    def greet() -> list:
        return [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Shh"}, "Sorry"]

    return server


if __name__ == "__main__":
    warnings.simplefilter("ignore", MCPDeprecationWarning)
    build().run()
