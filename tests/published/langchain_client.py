"""Makes calls through LangChain's MCP adapters, which need an environment of their own.

It reads `[connection, calls]` as JSON from stdin, and prints each call's content as JSON.
"""

import asyncio
import json
import sys

from langchain_mcp_adapters.client import MultiServerMCPClient


async def main():
    connection, calls = json.load(sys.stdin)
    tools = {
        tool.name: tool for tool in await MultiServerMCPClient({"mesh": connection}).get_tools()
    }
    print(json.dumps([await tools[name].ainvoke(arguments) for name, arguments in calls]))


asyncio.run(main())
