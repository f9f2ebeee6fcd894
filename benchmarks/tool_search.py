"""What `search` saves a model: the bytes of finding a tool, beside those of listing every tool.

Give it a routing set whose skills have `server` and `input_schema`, such as livemcpbench. It also
times a search over HTTP, with the set repeated up to `--tools`.
"""

import argparse
import asyncio
import statistics
import tempfile
from collections import defaultdict
from itertools import cycle, islice

from pydantic_core import from_json

from benchmarks import harness
from benchmarks.harness import Connection, percentile, table, trusted
from benchmarks.interfaces import mesh_on, ok
from benchmarks.matching_sets import read_set

REVISION = "MCP-Protocol-Version: 2025-11-25\r\n"


def peers_of(skills, count):
    """One peer for each server, and further copies of them until there are `count` tools."""
    by_peer = defaultdict(list)
    for n, skill in enumerate(islice(cycle(skills), count)):
        copy = f"-{n // len(skills)}" if n >= len(skills) else ""
        fields = {name: skill[name] for name in ("description", "input_schema")}
        by_peer[skill["server"], copy].append({"id": skill["id"] + copy, **fields})
    unused = f"http://127.0.0.1:{harness.free_port()}/"  # nothing is delegated
    return [trusted(f"server-{n}", unused, each) for n, each in enumerate(by_peer.values())]


async def rpc(connection, path, method, **params):
    body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
    status, reply = await connection.send(path, body, REVISION)
    assert status == 200 and not from_json(reply)["result"].get("isError"), reply[:300]
    return reply


async def measure_bytes(task):
    with tempfile.TemporaryDirectory() as folder:
        async with mesh_on(folder, peers_of(task.skills, len(task.skills))) as server:
            connection, pages, cursor = Connection(server.port), [], None
            while cursor or not pages:
                pages.append(await rpc(connection, "/mcp/tools", "tools/list", cursor=cursor))
                cursor = from_json(pages[-1])["result"].get("nextCursor")
            own = len(await rpc(connection, "/mcp", "tools/list"))
            searches = [
                len(await rpc(connection, "/mcp", "tools/call", name="search", arguments=asked))
                for asked in ({"query": case["text"]} for case in task.cases)
            ]
            connection.close()
    whole = sum(map(len, pages))
    listed = sum(len(from_json(page)["result"]["tools"]) for page in pages)
    rows = [[f"Listing {listed} tools", whole], ["Listing /mcp", own]]
    for name, size in [
        ("median", statistics.median(searches)),
        ("mean", statistics.mean(searches)),
        ("p95", percentile(searches, 0.95)),
        ("largest", max(searches)),
    ]:
        rows.append([f"Listing /mcp and one search, {name} of {len(searches)}", own + size])
    table(["", "Bytes", "Share"], [[n, f"{size:,.0f}", f"{size / whole:.1%}"] for n, size in rows])


async def measure_time(task, tools):
    with tempfile.TemporaryDirectory() as folder:
        async with mesh_on(folder, peers_of(task.skills, tools)) as server:
            connection, cases = Connection(server.port), cycle(task.cases)

            def search():
                return ok(connection, "/v1/search", {"text": next(cases)["text"]})

            await harness.timed(search, 20)
            cpu_s, calls = harness.cpu_s(server), 500
            times = await harness.timed(search, calls)
            cpu_ms = (harness.cpu_s(server) - cpu_s) * 1000 / calls
            connection.close()
    row = [f"{ms:.2f}" for ms in (percentile(times, 0.5), percentile(times, 0.99), cpu_ms)]
    table(["Tools", "p50, ms", "p99, ms", "CPU, ms"], [[f"{tools:,}", *row]])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("set", help="a folder with skills.jsonl and cases.jsonl")
    parser.add_argument("--tools", type=int, default=10_000, help="0 skips the timing")
    options = parser.parse_args()
    task = read_set(options.set)
    asyncio.run(measure_bytes(task))
    if options.tools:
        asyncio.run(measure_time(task, options.tools))


if __name__ == "__main__":
    main()
