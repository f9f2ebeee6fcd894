"""What the mesh adds to a stream: time to the first token and to later ones, CPU and memory.

The mesh has one core to itself, and every stream has a new idempotency key. Times are taken on one
stream at a time, which takes turns with a direct call. Then many streams are open at once.
"""

import argparse
import asyncio
import os
import resource
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import uvloop

from benchmarks import harness
from benchmarks.harness import CALLER, MEASURED, OTHERS, percentile, trusted
from benchmarks.token_stream import TokenReader, token_peer

TOKENS_A_SECOND = 20
OPENED_A_SECOND = 400
WARM_UP_STREAMS = 10
UNDER_LOAD = {  # each figure of a run under load, with its format
    "Open streams": ",.0f",
    "Tokens a second": ",.0f",
    "Tokens an event": ".2f",
    "CPU µs a token": ".1f",
    "Of the core": ".0%",
    "Delay p50, ms": ".2f",
    "p99": ".2f",
    "Resident MB": ".0f",
}


def native_call(words):
    return {"intent": "echo", "payload": words}


@dataclass(eq=False)
class Route:
    name: str
    port: int
    path: str
    body: Callable
    child: object = None

    async def read(self, reader, count, every_s):
        await reader.read(self.path, self.body(f"count={count} every_s={every_s}"), count)

    async def under_load(self, streams, seconds):
        """Start the streams one by one, and measure for `seconds` while all of them run."""
        # Connect first, since a server whose core is full takes new connections slowly.
        readers = [await TokenReader.connect(self.port) for _ in range(streams)]
        opening_s, reading = streams / OPENED_A_SECOND, []
        count = int((3 * opening_s + seconds + 1.5) * TOKENS_A_SECOND)
        began = time.monotonic()
        for number, reader in enumerate(readers):
            await asyncio.sleep(began + number / OPENED_A_SECOND - time.monotonic())
            reading.append(asyncio.create_task(self.read(reader, count, 1 / TOKENS_A_SECOND)))
        await asyncio.sleep(1)
        while not all(reader.travel_ms for reader in readers):
            await asyncio.sleep(0.1)
        before = [len(reader.travel_ms) for reader in readers]
        pieces, cpu_s = sum(reader.pieces for reader in readers), harness.cpu_s(self.child)
        began = time.monotonic()
        await asyncio.sleep(seconds)
        cpu_s, seconds = harness.cpu_s(self.child) - cpu_s, time.monotonic() - began
        pieces = sum(reader.pieces for reader in readers) - pieces
        times = [ms for at, r in zip(before, readers, strict=True) for ms in r.travel_ms[at:]]
        resident_mb, still_open = (
            harness.resident_mb(self.child),
            sum(not r.done() for r in reading),
        )
        await asyncio.gather(*reading)  # each checks that its stream was whole
        for reader in readers:
            reader.transport.close()
        return [
            still_open,
            len(times) / seconds,
            len(times) / pieces,
            cpu_s / len(times) * 1e6,
            cpu_s / seconds,
            *(percentile(times, share) for share in (0.5, 0.99)),
            max(resident_mb, harness.resident_mb(self.child)),
        ]


async def start_mesh(stack, folder, peers):
    port = harness.free_port()
    command = harness.serve_command(folder, port, callers=[CALLER], peers=peers)
    child = stack.enter_context(harness.process([*command, "--log-level", "error"], cores=MEASURED))
    await harness.until_listening(port)
    return port, child


async def time_streams(direct, routes, count):
    """The routes take turns, one stream at a time. Returns each one's added times."""
    readers = {route: await TokenReader.connect(route.port) for route in (direct, *routes)}
    first_ms, later_ms = defaultdict(list), defaultdict(list)
    for number in range(-WARM_UP_STREAMS, count):
        for route, reader in readers.items():
            await route.read(reader, 3, 1 / TOKENS_A_SECOND / 2)
            if number >= 0:
                first_ms[route].append(reader.first_ms)
                later_ms[route] += reader.travel_ms[1:]
    for reader in readers.values():
        reader.transport.close()
    return [
        [
            percentile(times[route], share) - percentile(times[direct], share)
            for times in (first_ms, later_ms)
            for share in (0.5, 0.99)
        ]
        for route in routes
    ]


async def compare(direct, routes, options):
    """Print both tables. Of two routes, the second is also given as a multiple of the first."""
    if options.calls:
        added = await time_streams(direct, routes, options.calls)
        rows = [
            [route.name, *(f"{ms:.2f}" for ms in row)]
            for route, row in zip(routes, added, strict=True)
        ]
        if len(routes) == 2:
            rows.append(["Times better", *(f"{a / b:.1f}" for a, b in zip(*added, strict=True))])
        harness.table(["Added, ms", "First token, p50", "p99", "Later tokens, p50", "p99"], rows)
    rows = []
    for streams in options.streams:
        runs = defaultdict(list)
        for _ in range(options.rounds):
            for route in routes:
                runs[route].append(await route.under_load(streams, options.seconds))
        medians = [list(map(median, zip(*runs[route], strict=True))) for route in routes]
        for route, figures in zip(routes, medians, strict=True):
            rows.append([route.name, *map(format, figures, UNDER_LOAD.values())])
        if len(routes) == 2:
            ratios = [f"{a / b:.1f}" for a, b in zip(*medians, strict=True)]
            rows.append(["Times better", "", "", "", *ratios[3:]])
    harness.table(["", *UNDER_LOAD], rows)


async def main(options):
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        peer = stack.enter_context(token_peer())
        port, child = await start_mesh(
            stack, folder, [trusted("echo", f"http://127.0.0.1:{peer}/")]
        )
        await harness.until_listening(peer)
        direct = Route("direct", peer, "/", native_call)
        await compare(direct, [Route("Native", port, "/v1/delegate", native_call, child)], options)


def run(main, parser, streams, rounds):
    parser.add_argument("--calls", type=int, default=150, help="timed streams on each route")
    parser.add_argument("--rounds", type=int, default=rounds, help="of runs under load")
    parser.add_argument("--streams", type=int, nargs="+", default=streams, help="open at once")
    parser.add_argument("--seconds", type=float, default=10, help="of each run under load")
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    os.sched_setaffinity(0, OTHERS)
    uvloop.run(main(parser.parse_args()))


if __name__ == "__main__":
    run(main, argparse.ArgumentParser(description=__doc__), streams=[200, 2000], rounds=1)
