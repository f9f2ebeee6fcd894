"""A peer that streams without a pause does not keep the event loop to itself."""

import asyncio
import gzip

from aiohttp import web

from intentmesh.net.body import TURN_BYTES
from intentmesh.net.client import HttpClient


async def test_other_work_runs_between_the_pieces_of_a_flood(start_peer, cleanup):
    flood = b":\n" * 2**21
    body, headers = gzip.compress(flood), {"Content-Encoding": "gzip"}
    server = await start_peer(lambda _: web.Response(body=body, headers=headers))
    cleanup.push_async_callback((http := HttpClient()).close)
    turns = [0]

    def take(piece):
        turns[-1] += len(piece)

    async with http.open("GET", server.url, headers={}, body=None, timeout_s=30, guard=None) as got:
        feeding = asyncio.create_task(got.feed(take))
        while not feeding.done():
            await asyncio.sleep(0)
            turns.append(0)
    assert sum(turns) == len(flood) and max(turns) <= 4 * TURN_BYTES
