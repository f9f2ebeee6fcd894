"""What a caller that floods the mesh costs a quiet one that shares its peer.

The quiet caller sends 20 keyed calls a second. The other, in a process of its own, sends jobs, bad
payloads and 4 MB bodies, each kind on its own connection. Rounds with and without it alternate.
"""

import argparse
import asyncio
import hashlib
import sys
import time
from contextlib import nullcontext, suppress
from tempfile import TemporaryDirectory
from uuid import uuid4

import uvloop
from aiohttp import web
from pydantic_core import to_json

from benchmarks import harness
from benchmarks.harness import CALLER, MEASURED, OTHERS, Connection, free_port, process, trusted

FLOODER = {"id": "flooder", "token_sha256": hashlib.sha256(b"sk-flooder").hexdigest()}
QUIET_GAP_S = 0.05
# Each kind of request in the flood, and how many of it are sent in a second at most.
FLOOD = [
    ({"respond_async": True}, 100),
    ({"intent": "echo", "payload": "bad"}, 100),
    ({"intent": "echo", "payload": [{"n": n, "text": "x" * 20} for n in range(95_000)]}, 10),
]


async def flood(port, jobs_intent):
    async def send(body, per_second):
        connection = Connection(port, token="sk-flooder")
        while True:
            pause = asyncio.create_task(asyncio.sleep(1 / per_second))
            try:
                await connection.send("/v1/delegate", body)
            except (OSError, asyncio.IncompleteReadError):
                connection.close()
            await pause

    await asyncio.gather(
        *(send(to_json({"intent": jobs_intent} | body), rate) for body, rate in FLOOD)
    )


async def be_the_peers(port, work_s):
    async def answer(request):
        body = await request.content.read()
        if b'"payload":"bad"' in body:
            return web.Response(status=500)
        await asyncio.sleep(1 if request.path == "/crawl" else work_s)
        return web.json_response({"status": "ok"})

    await harness.listen(answer, port)
    await asyncio.Event().wait()


async def quiet_calls(port, seconds):
    """The milliseconds that each call took, and how many calls failed."""
    connection, times, lost, end = Connection(port), [], 0, time.monotonic() + seconds
    while time.monotonic() < end:
        began, status = time.perf_counter(), 0
        with suppress(OSError, asyncio.IncompleteReadError):
            body = {"intent": "echo", "idempotency_key": uuid4().hex}
            status, _ = await connection.send("/v1/delegate", body)
        times.append((time.perf_counter() - began) * 1000)
        lost += status != 200
        await asyncio.sleep(QUIET_GAP_S - (time.perf_counter() - began))
    connection.close()
    return times, lost


async def measure(options, rate_per_minute):
    port, peer_port, this = free_port(), free_port(), [sys.executable, "-m", __spec__.name]
    url = f"http://127.0.0.1:{peer_port}/"
    config = {
        "peers": [
            trusted("shared", url, max_concurrency=options.slots),
            trusted("crawler", f"{url}crawl", [{"id": "crawl"}], max_concurrency=4),
        ],
        "callers": [CALLER, FLOODER | {"rate_per_minute": rate_per_minute}],
    }
    flooding = [*this, "--flood", port, *(["--slots", options.slots] if options.slots else [])]
    times, lost = {False: [], True: []}, 0
    with (
        TemporaryDirectory() as folder,
        process([*this, "--peers", peer_port, "--work-ms", options.work_ms], cores=OTHERS),
        process(harness.serve_command(folder, port, **config), cores=MEASURED),
    ):
        await asyncio.gather(*map(harness.until_listening, (port, peer_port)))
        await quiet_calls(port, 1)
        for is_flooded in (False, True) * options.rounds:
            with process(flooding, cores=OTHERS) if is_flooded else nullcontext():
                await asyncio.sleep(1)
                more, failed = await quiet_calls(port, options.seconds)
            times[is_flooded] += more
            lost += failed
    p50, p99 = (
        [harness.percentile(each, share) for each in times.values()] for share in (0.5, 0.99)
    )
    figures = [f"{alone:.1f}; {beside:.1f}" for alone, beside in (p50, p99)]
    return [rate_per_minute or "none", lost, *figures, f"{p99[1] / p99[0]:.1f}"]


async def main(options):
    if options.flood:
        await flood(options.flood, "echo" if options.slots else "crawl")
    elif options.peers:
        await be_the_peers(options.peers, options.work_ms / 1000)
    else:
        header = ["Flooder's rate_per_minute", "Quiet calls lost"]
        header += ["p50 ms: alone; beside it", "p99 ms: alone; beside it", "p99, times"]
        harness.table(header, [await measure(options, rate) for rate in (None, 600, 60)])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=15, help="of each round")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--work-ms", type=int, default=20, help="the shared peer's time for a call")
    parser.add_argument("--slots", type=int, help="cap the shared peer, and send the jobs there")
    parser.add_argument("--flood", type=int, help=argparse.SUPPRESS)
    parser.add_argument("--peers", type=int, help=argparse.SUPPRESS)
    uvloop.run(main(parser.parse_args()))
