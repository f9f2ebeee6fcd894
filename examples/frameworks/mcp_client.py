"""Finds a tool through the mesh and calls it, with the official MCP client."""

import asyncio

from mcp import Client


async def main() -> None:
    async with Client("http://127.0.0.1:8420/mcp") as mesh:
        found = await mesh.call_tool("search", {"query": "what is the current time"})
        intent = found.structured_content["skills"][0]["intent"]
        answer = await mesh.call_tool(
            "delegate", {"intent": intent, "payload": {"timezone": "Asia/Tokyo"}}
        )
        print(intent, answer.structured_content["result"]["datetime"])


asyncio.run(main())
