"""Ten minutes of faulty peers and impatient callers against one server, watching for leaks.

The server's clock gains a day every minute, so that records pass their expiry during the run.
"""

import argparse
import asyncio
import sqlite3
import sys
import tempfile
import time
from collections import Counter
from contextlib import closing, suppress
from itertools import count
from pathlib import Path
from random import Random

import aiohttp
import uvloop

from benchmarks import harness
from benchmarks.drill.peers import SKILLS, Peers

SERVE_WITH_FAST_DAYS = """
import sys, time
from intentmesh.ports.runtime import Clock
from intentmesh.cli import main
began = float(sys.argv.pop(1))
Clock.now = lambda self: time.time() + 86_460 * ((time.time() - began) // 60)
main()
"""


def stored(folder, began):
    """Records in the file, and those that expired before this day of the server's began."""
    today = time.time() - 60 + 86_460 * ((time.time() - began) // 60)
    with closing(sqlite3.connect(Path(folder, "mesh.db"))) as db:
        return db.execute("SELECT count(*), total(expires_at < ?) FROM items", (today,)).fetchone()


async def call_for_ever(session, url, rng, numbers, seen):
    for number in numbers:
        body = {"intent": rng.choice(SKILLS)["id"], "payload": number, "timeout_ms": 2000}
        body |= {"request_id": str(number), "respond_async": rng.random() < 0.1}
        await asyncio.sleep(0.2)
        seen["hung up"] += 1
        with suppress(TimeoutError):  # one caller in twenty hangs up early
            async with (
                asyncio.timeout(0.005 if rng.random() < 0.05 else 30),
                session.post(url, json=body) as reply,
            ):
                seen.update({(await reply.json())["status"]: 1, "hung up": -1})


async def main(minutes):
    rng, port, seen, rows = Random(1), harness.free_port(), Counter(), []
    peers = Peers(rng, 5)
    config = {
        "router": {"default_timeout_ms": 2000, "breaker": {"open_s": 2}},
        "callers": [harness.CALLER | {"budget_usd_per_day": 1000, "rate_per_minute": 10**6}],
        "peers": [
            harness.trusted(
                name, f"http://127.0.0.1:{at}/", [s | {"cost_usd": 0.001} for s in SKILLS]
            )
            for name, at in peers.ports.items()
        ],
    }
    headers = {"Authorization": f"Bearer {harness.TOKEN}"}
    with tempfile.TemporaryDirectory() as folder:
        began, arguments = time.time(), harness.serve_command(folder, port, **config)[1:]
        with harness.process(
            [sys.executable, "-c", SERVE_WITH_FAST_DAYS, began, *arguments]
        ) as server:

            def sample(name):
                figures = (f"{harness.resident_mb(server):.1f}", server.num_fds())
                rows.append([name, seen.total(), *figures, *map(int, stored(folder, began))])

            await harness.until_listening(port)
            sample("start")
            faults = asyncio.create_task(peers.misbehave())
            async with aiohttp.ClientSession(headers=headers) as session:
                url, numbers = f"http://127.0.0.1:{port}/v1/delegate", count()
                callers = asyncio.gather(
                    *(call_for_ever(session, url, rng, numbers, seen) for _ in range(30))
                )
                for minute in range(1, minutes + 1):
                    await asyncio.sleep(began + 60 * minute - 15 - time.time())
                    assert not callers.done(), callers.exception()
                    sample(minute)
                callers.cancel()
            await asyncio.sleep(10)
            sample("idle")
            faults.cancel()
            await asyncio.gather(faults, callers, return_exceptions=True)
    harness.table(
        ["Minute", "Calls", "MB", "Open files", "Stored items", "Of those, expired"], rows
    )
    print(dict(seen))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=int, default=10)
    uvloop.run(main(parser.parse_args().minutes))
