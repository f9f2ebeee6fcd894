"""FastMCP's side of benchmarks/matching_tools.py. It runs in an environment of its own.

It reads {"skills", "texts"} on stdin, and prints its version and the first five ids for each text.
"""

import asyncio
import json
import sys
from importlib.metadata import version

from fastmcp.server.transforms.search import BM25SearchTransform
from fastmcp.tools import Tool


async def main():
    job = json.load(sys.stdin)
    tools = [
        Tool(
            name=skill["id"],
            description=skill["description"],
            parameters=skill.get("input_schema", {"type": "object"}),
        )
        for skill in job["skills"]
    ]
    # This is what its `search_tools` tool calls, without a session around each search.
    search = BM25SearchTransform(max_results=5)._search
    found = [[tool.name for tool in await search(tools, text)] for text in job["texts"]]
    json.dump({"version": version("fastmcp"), "found": found}, sys.stdout)


asyncio.run(main())
