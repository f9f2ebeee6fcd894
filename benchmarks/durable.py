"""Keyed durable calls and jobs, through intentmesh and through Restate, to one agent.

The agent is one function that takes 25 ms, in one Node process. Restate reaches it through its own
SDK, and intentmesh and a direct caller over plain HTTP. Each server has one core, and flushes every
request to disk before the agent gets it. Restate also flushes the result before it answers, and
intentmesh does not. The agent reports how long it took, and that is taken off each call's time, so
that its timer adds no noise.

Restate asks GitHub for its latest release at every start, and no setting turns that off. So all of
this runs in a network namespace of its own, which has only loopback.
"""

import argparse
import asyncio
import fcntl
import os
import socket
import struct
import sys
import tempfile
import time
import uuid
from collections import defaultdict
from contextlib import ExitStack, suppress
from pathlib import Path
from statistics import median

import uvloop
from pydantic_core import from_json

from benchmarks import harness
from benchmarks.harness import CALLER, MEASURED, OTHERS, ROOT, Connection, free_port, percentile

MODULES = ROOT / ".tools/restate/node_modules"
TEXT = "The quick brown fox jumps over the lazy dog. " * 22  # 1 KB
SENDERS = 32

# By default Restate listens on every interface, looks up its public address and sends telemetry,
# which the first group of settings prevents. The second makes it faster on one core. It flushes
# its log before it goes on, which is its default and is left so.
RESTATE_CONFIG = """
base-dir = "{folder}"
disable-telemetry = true
listen-mode = "tcp"
bind-ip = "127.0.0.1"
advertised-host = "127.0.0.1"
use-random-ports = true

default-num-partitions = 1
default-journal-retention = "0s"
disable-prometheus = true
log-filter = "error"
rocksdb-disable-statistics = true
rocksdb-disable-wal-compression = true
rocksdb-perf-level = "disable"
bifrost.default-provider = "local"

admin.bind-port = {admin}
ingress.bind-port = {ingress}
"""


class Direct:
    name = "direct"

    def __init__(self, port, child):
        self.port, self.child = port, child

    async def call(self, connection):
        return (await self.send(connection, "/", {"payload": TEXT}))["result"]

    async def send(self, connection, path, body=None, headers=""):
        status, reply = await connection.send(path, body, headers)
        assert status in (200, 202), (self.name, status, reply[:500])
        return from_json(reply)


class Intentmesh(Direct):
    name = "intentmesh"

    @classmethod
    async def start(cls, stack, folder, agent):
        peers = [harness.trusted("echo", f"http://127.0.0.1:{agent}/", effect="write")]
        command = harness.serve_command(folder, port := free_port(), callers=[CALLER], peers=peers)
        started = harness.process([*command, "--log-level", "error"], cores=MEASURED)
        child = stack.enter_context(started)
        await harness.until_listening(port)
        return cls(port, child)

    async def _delegate(self, connection, **fields):
        body = {"intent": "echo", "payload": TEXT, **fields}
        return await self.send(connection, "/v1/delegate", body, new_key())

    async def call(self, connection):
        return (await self._delegate(connection))["result"]

    async def submit(self, connection):
        return (await self._delegate(connection, respond_async=True))["request_id"]

    async def result(self, connection, id):
        while (answer := await self.send(connection, f"/v1/delegations/{id}"))["status"] != "ok":
            assert answer["status"] in ("accepted", "in_progress"), answer
            await asyncio.sleep(0.005)
        return answer["result"]


class Restate(Direct):
    name = "Restate"

    @classmethod
    async def start(cls, stack, folder, agent):
        routes = Path("/proc/net/route").read_text().splitlines()[1:]
        assert not routes, "Restate must be started where it has no network but loopback."
        admin, ingress, path = free_port(), free_port(), folder / "restate.toml"
        path.write_text(RESTATE_CONFIG.format(folder=folder, admin=admin, ingress=ingress))
        [program] = MODULES.glob(f"@restatedev/restate-server-{sys.platform}-*/bin/restate-server")
        child = stack.enter_context(harness.process([program, "-c", path], cores=MEASURED))
        await harness.until_listening(ingress, 30)
        restate, deployment = cls(ingress, child), {"uri": f"http://127.0.0.1:{agent}"}
        async with asyncio.timeout(30):  # it listens before it is ready
            while True:
                with suppress(AssertionError, OSError):
                    await Connection(admin).send("/deployments", deployment)
                    await restate.call(Connection(ingress))
                    return restate
                await asyncio.sleep(0.2)

    async def call(self, connection):
        return await self.send(connection, "/agent/echo", TEXT, new_key())

    async def submit(self, connection):
        return (await self.send(connection, "/agent/echo/send", TEXT, new_key()))["invocationId"]

    async def result(self, connection, id):
        return await self.send(connection, f"/restate/invocation/{id}/attach")


def new_key():
    return f"Idempotency-Key: {uuid.uuid4().hex}\r\n"


def now_ms():
    return time.monotonic() * 1000


async def time_calls(sides, count):
    """Each side's call times, less the agent's own. The sides take turns, one call at a time."""
    connections, times = {side: Connection(side.port) for side in sides}, defaultdict(list)
    for _ in range(count):
        for side, connection in connections.items():
            began = now_ms()
            result = await side.call(connection)
            times[side].append(now_ms() - began - result["took_ms"])
            assert result["text"] == TEXT
    return times


async def time_starts(sides, count):
    """Each side's times from sending a lone job until the agent starts on it."""
    connections, times = {side: Connection(side.port) for side in sides}, defaultdict(list)
    for _ in range(count):
        for side, connection in connections.items():
            began = now_ms()
            id = await side.submit(connection)
            await asyncio.sleep(0.04)  # so that asking for its result does not delay its start
            times[side].append((await side.result(connection, id))["started_ms"] - began)
    return times


async def run_jobs(side, agent, count):
    """Send jobs as fast as they are accepted. The time ends when the last has a stored result.

    Returns the jobs a second, and the CPU milliseconds a job of the server and of the agent.
    """

    async def send_some():
        connection = Connection(side.port)
        for _ in to_send:
            ids.append(await side.submit(connection))
        connection.close()

    async def finished():
        return await agent.send(to_agent, "/")

    to_send, ids = iter(range(count)), []
    to_agent, to_side = Connection(agent.port), Connection(side.port)
    expected = await finished() + count
    began, cpu_s = time.monotonic(), {each: harness.cpu_s(each.child) for each in (side, agent)}
    await asyncio.gather(*(send_some() for _ in range(SENDERS)))
    while await finished() < expected:
        await asyncio.sleep(0.005)
    await side.result(to_side, ids[-1])
    rate = count / (time.monotonic() - began)
    cpu_ms = [(harness.cpu_s(each.child) - was) * 1000 / count for each, was in cpu_s.items()]
    for id in ids:
        assert (await side.result(to_side, id))["text"] == TEXT
    assert await finished() == expected, "A job ran twice."
    return rate, *cpu_ms


async def main(options):
    os.sched_setaffinity(0, OTHERS)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        plain, through_sdk = free_port(), free_port()
        command = ["node", Path(__file__).with_name("durable_agent.cjs"), plain, through_sdk]
        env = {"NODE_PATH": str(MODULES), "NODE_ENV": "production", "RESTATE_LOGGING": "ERROR"}
        agent = Direct(plain, stack.enter_context(harness.process(command, cores=OTHERS, env=env)))
        await harness.until_listening(plain, 30)
        sides = [
            await Restate.start(stack, folder, through_sdk),
            await Intentmesh.start(stack, folder, plain),
        ]
        for side in sides:  # warms up the servers, and Node's compiler
            await run_jobs(side, agent, options.jobs // 2)
        await time_calls([agent, *sides], 10)
        calls = await time_calls([agent, *sides], options.calls)
        starts = await time_starts(sides, options.calls // 5)
        runs = defaultdict(list)
        for _ in range(options.rounds):
            for side in sides:
                await asyncio.sleep(1)  # lets the other finish what it does after answering
                runs[side].append(await run_jobs(side, agent, options.jobs))
        figures = [
            [
                *(percentile(calls[side], p) - percentile(calls[agent], p) for p in (0.5, 0.99)),
                median(starts[side]),
                *map(median, zip(*runs[side], strict=True)),
                harness.resident_mb(side.child),
            ]
            for side in sides
        ]
    digits = (2, 2, 2, 0, 2, 2, 0)
    rows = [
        [side.name, *(f"{value:.{d}f}" for value, d in zip(row, digits, strict=True))]
        for side, row in zip(sides, figures, strict=True)
    ]
    ratios = [theirs / ours for theirs, ours in zip(*figures, strict=True)]
    ratios[3] = 1 / ratios[3]
    header = ["", "Call: added p50, ms", "p99", "Job: starts after, ms", "Jobs a second"]
    header += ["CPU a job, ms", "The agent's", "Resident MB"]
    harness.table(header, [*rows, ["Times better", *(f"{ratio:.1f}" for ratio in ratios)]])


def leave_the_network():
    """Run this program again in a new network namespace, and there bring loopback up."""
    if not os.environ.get(variable := "BENCHMARK_HAS_OWN_NETWORK"):
        command = ["unshare", "--map-root-user", "--net", *sys.orig_argv]
        os.execvpe(command[0], command, os.environ | {variable: "1"})
    set_flags, is_up = 0x8914, 1  # SIOCSIFFLAGS and IFF_UP, of netdevice(7)
    with socket.socket() as handle:
        fcntl.ioctl(handle, set_flags, struct.pack("16sH22x", b"lo", is_up))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=400, help="through each server")
    parser.add_argument("--jobs", type=int, default=5000, help="in each round")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    leave_the_network()
    uvloop.run(main(options))
