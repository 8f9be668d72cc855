"""An MCP server on the official SDK. As a program, it serves standard input and output."""

import base64
import os
import random
from collections import Counter

import anyio
from mcp.server import MCPServer
from mcp.server.mcpserver import Context
from mcp.types import ImageContent, InputRequiredResult


def build():
    """The server, and how often each tool has run."""
    server, ran = MCPServer("shop", log_level="CRITICAL"), Counter()

    @server.tool()
    def search(query: str) -> str:
        ran["search"] += 1
        return "No results."

    @server.tool()
    def list_orders(page: int) -> dict[str, list[str]]:
        ran["list_orders"] += 1
        return {
            "orders": [f"order {page * 3 + n} for {random.Random(page * 3 + n).random()}" for n in range(3)]
        }

    @server.tool()
    def times_run(tool: str) -> int:
        return ran[tool]

    @server.tool()
    def write_file(path: str, text: str) -> str:
        return "Saved."

    @server.tool()
    def run_tests(suite: int = 0) -> str:
        ran["run_tests"] += 1
        raise RuntimeError(f"failure {ran['run_tests']}")

    @server.tool()
    def screenshot(changes: bool) -> ImageContent:
        pixels = os.urandom(3000) if changes else bytes(3000)
        return ImageContent(type="image", data=base64.b64encode(pixels).decode(), mime_type="image/png")

    @server.tool()
    def book(rounds: int, ctx: Context) -> str | InputRequiredResult:
        ran["book"] += 1
        done = int(ctx.request_state or 0)
        return InputRequiredResult(request_state=str(done + 1)) if done < rounds else "Booked."

    @server.tool()
    async def hang(ctx: Context) -> str:
        await ctx.report_progress(1, 2)
        try:
            await anyio.sleep_forever()
        finally:
            ran["cancelled"] += 1

    return server, ran


if __name__ == "__main__":
    build()[0].run()
