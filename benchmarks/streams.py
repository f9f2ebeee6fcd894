"""What the mesh adds to a stream: time to the first token and to later ones, CPU and memory.

The mesh has one core to itself, and every stream has a new idempotency key. Times are taken on one
stream at a time, in rounds that alternate with a direct call. Then many streams are open at once.
"""

import argparse
import asyncio
import os
import resource
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

import uvloop

from benchmarks import harness
from benchmarks.harness import CALLER, MEASURED, OTHERS, percentile, trusted
from benchmarks.token_stream import TokenReader, token_peer

TOKENS_A_SECOND = 20
OPENED_A_SECOND = 400
STREAMS_A_ROUND = 20


def native_call(words):
    return {"intent": "echo", "payload": words}


@dataclass
class Route:
    name: str
    port: int
    path: str
    body: Callable
    child: object = None
    first_ms: list = field(default_factory=list)
    later_ms: list = field(default_factory=list)

    async def read(self, reader, count, every_s):
        await reader.read(self.path, self.body(f"count={count} every_s={every_s}"), count)

    async def time_a_round(self):
        reader = await TokenReader.connect(self.port)
        for _ in range(STREAMS_A_ROUND):
            await self.read(reader, 4, 1 / TOKENS_A_SECOND / 2)
            self.first_ms.append(reader.first_ms)
            self.later_ms += reader.travel_ms[1:]
        reader.transport.close()

    async def under_load(self, streams, seconds):
        """Open the streams one by one, and measure for `seconds` while all of them are open."""
        opening_s, readers, reading = streams / OPENED_A_SECOND, [], []
        count = int((2 * opening_s + seconds + 2) * TOKENS_A_SECOND)
        began = time.monotonic()
        for number in range(streams):
            await asyncio.sleep(began + number / OPENED_A_SECOND - time.monotonic())
            readers.append(reader := await TokenReader.connect(self.port))
            reading.append(asyncio.create_task(self.read(reader, count, 1 / TOKENS_A_SECOND)))
        await asyncio.sleep(1)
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
            f"{still_open:,}",
            f"{len(times) / seconds:,.0f}",
            f"{len(times) / pieces:.2f}",
            f"{cpu_s / len(times) * 1e6:.1f}",
            f"{cpu_s / seconds:.0%}",
            *(f"{percentile(times, share):.1f}" for share in (0.5, 0.99)),
            f"{max(resident_mb, harness.resident_mb(self.child)):.0f}",
        ]


async def start_mesh(stack, folder, peers):
    port = harness.free_port()
    command = harness.serve_command(folder, port, callers=[CALLER], peers=peers)
    child = stack.enter_context(harness.process([*command, "--log-level", "error"], cores=MEASURED))
    await harness.until_listening(port)
    return port, child


async def compare(direct, routes, options):
    for route in (direct, *routes):  # warms each up
        await route.time_a_round()
        route.first_ms, route.later_ms = [], []
    for _ in range(options.rounds):
        for route in (direct, *routes):
            await route.time_a_round()
    if options.rounds:
        rows = [
            [
                route.name,
                *(
                    f"{percentile(ours, share) - percentile(base, share):.2f}"
                    for ours, base in (
                        (route.first_ms, direct.first_ms),
                        (route.later_ms, direct.later_ms),
                    )
                    for share in (0.5, 0.99)
                ),
            ]
            for route in routes
        ]
        header = ["Added, ms", "First token, p50", "p99", "Later tokens, p50", "p99"]
        harness.table(header, rows)
    header = [
        "",
        "Open streams",
        "Tokens a second",
        "Tokens an event",
        "CPU µs a token",
        "Of the core",
    ]
    rows = [
        [route.name, *await route.under_load(streams, options.seconds)]
        for route in routes
        for streams in options.streams
    ]
    harness.table([*header, "Delay p50, ms", "p99", "Resident MB"], rows)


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


def run(main, parser, streams):
    parser.add_argument("--rounds", type=int, default=10)
    parser.add_argument("--streams", type=int, nargs="+", default=streams, help="open at once")
    parser.add_argument("--seconds", type=float, default=20, help="of each run under load")
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    os.sched_setaffinity(0, OTHERS)
    uvloop.run(main(parser.parse_args()))


if __name__ == "__main__":
    run(main, argparse.ArgumentParser(description=__doc__), streams=[200, 2000])
