"""Time a keyed call through every interface, on small and large payloads, catalogues and stores."""

import argparse
import asyncio
import os
import subprocess
import tempfile
import time
import uuid
from contextlib import asynccontextmanager
from pathlib import Path
from random import Random

import uvloop
from pydantic_core import from_json, to_json

from benchmarks import harness
from benchmarks.harness import CALLER, MEASURED, OTHERS, TOKEN, Connection, percentile, trusted
from intentmesh import AsyncClient, Client
from intentmesh.admin.rollup import SETTLED_S
from intentmesh.ports.runtime import Clock
from intentmesh.ports.storage import Item, Key
from intentmesh.storage.sqlite import open_sqlite
from intentmesh_core.delivery.record import record_id

PROTOCOLS = ("envelope", "http", "a2a", "mcp", "hercules")
SIZES = {"1 KB": (1_000, 200), "400 KB": (400_000, 8), "4 MB": (4_000_000, 3)}
ROUNDS = 5


def new_key():
    return uuid.uuid4().hex


@asynccontextmanager
async def mesh_on(folder, peers):
    port, began = harness.free_port(), time.perf_counter()
    command = harness.serve_command(
        folder, port, callers=[CALLER | {"role": "operator"}], peers=peers
    )
    with harness.process(command, cores=MEASURED) as server:
        await harness.until_listening(port, 600)
        server.port, server.ready_s = port, time.perf_counter() - began
        yield server


async def ok(connection, path, body, size=0):
    status, reply = await connection.send(path, body)
    assert status == 200 and len(reply) > size, (path, status, reply[:300])
    return reply


def native(connection, size=0, **envelope):
    return ok(connection, "/v1/delegate", {"idempotency_key": new_key(), **envelope}, size)


def ways_in(connection, sdk, blocking, payload):
    """One call by each interface, to an envelope peer; and one natively to each kind of peer."""
    size = len(payload["data"])

    def rpc(path, method, params):
        body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        return ok(connection, path, body, size)

    def a2a():
        message = {"kind": "message", "messageId": new_key(), "role": "user"}
        message |= {"parts": [{"kind": "data", "data": payload}]}
        return rpc("/a2a", "message/send", {"message": message, "metadata": {"intent": "envelope"}})

    def mcp():
        arguments = {"intent": "envelope", "payload": payload, "idempotency_key": new_key()}
        return rpc("/mcp", "tools/call", {"name": "delegate", "arguments": arguments})

    def hercules():
        body = {"request_id": new_key(), "intent": "envelope", "payload": payload["data"]}
        return ok(connection, "/api/mesh/intent", body, size)

    async def sync_sdk():
        blocking.delegate("envelope", payload)

    def to(protocol):
        return lambda: native(connection, size, intent=protocol, payload=payload)

    return {
        "Native": to("envelope"),
        "A2A caller": a2a,
        "MCP caller": mcp,
        "Hercules caller": hercules,
        "SDK, async": lambda: sdk.delegate("envelope", payload),
        "SDK, sync": sync_sdk,
        **{f"Native, to a `{protocol}` peer": to(protocol) for protocol in PROTOCOLS[1:]},
    }


async def protocols(folder, peer):
    url = f"http://127.0.0.1:{peer}/"
    peers = [trusted(name, url, [{"id": name}], protocol=name) for name in PROTOCOLS]
    rows = {}
    async with mesh_on(folder, peers) as server:
        address, connection = f"http://127.0.0.1:{server.port}", Connection(server.port)
        direct, blocking = Connection(peer), Client(address, TOKEN)
        async with AsyncClient(address, TOKEN) as sdk:
            for size, count in SIZES.values():
                payload = {"data": Random(size).randbytes(size // 2).hex()}
                ways = {"Direct": lambda p=payload: ok(direct, "/", {"payload": p})}
                ways |= ways_in(connection, sdk, blocking, payload)
                times = {name: [] for name in ways}
                for _ in range(ROUNDS):
                    for name, call in ways.items():
                        times[name] += await harness.timed(call, count)
                (folder / "payload.json").write_text(f'"{payload["data"]}"')
                command = [harness.INTENTMESH, "delegate", "-i", "envelope", "--json"]
                command += ["-p", f"@{folder}/payload.json", "--url", address, "--token", TOKEN]
                times["Command line"] = await harness.timed(lambda c=command: run(c), 7)
                for name, samples in times.items():
                    rows.setdefault(name, []).append(f"{percentile(samples, 0.5):.2f}")
        blocking.close()
    harness.table(["p50, ms", *SIZES], [[name, *row] for name, row in rows.items()])
    times = await harness.timed(lambda: run([harness.INTENTMESH, "--help"]), 15)
    print(f"`intentmesh --help`: {percentile(times, 0.5):.0f} ms\n")


async def shapes(folder, peer):
    """Payloads of many small values, which cost more to parse than one long string."""
    rng = Random(0)
    makers = {
        "Rows of objects": (
            73,
            lambda n: (
                {"id": n, "name": f"item {n}", "tags": ["a", "b"]}
                | {"price": rng.randrange(9999) / 100, "ok": True}
            ),
        ),
        "Embeddings": (7400, lambda _: [rng.random() for _ in range(384)]),
    }
    rows = []
    async with mesh_on(folder, [trusted("echo", f"http://127.0.0.1:{peer}/")]) as server:
        for name, (each, make) in makers.items():
            for way, port, path in (("direct", peer, "/"), ("native", server.port, "/v1/delegate")):
                connection, row = Connection(port), [f"{name}, {way}"]
                for size in (400_000, 4_000_000):
                    payload = to_json([make(number) for number in range(size // each)])
                    form = b'{"intent":"echo","idempotency_key":"%b","payload":%b}'
                    bodies = iter([form % (new_key().encode(), payload) for _ in range(9)])
                    times = await harness.timed(
                        lambda c=connection, p=path, b=bodies: ok(c, p, next(b)), 9
                    )
                    row.append(f"{percentile(times, 0.5):.0f}")
                rows.append(row)
    harness.table(["p50, ms", "400 KB", "4 MB"], rows)


async def run(command):
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)


def made_up_skills(count, rng):
    """Each has five examples, of common words and a few of its own."""
    words = ["".join(rng.choices("etaoinshrdlucmfwyp", k=rng.randint(3, 9))) for _ in range(30_000)]
    for number in range(count):
        own = rng.sample(words, 6)
        texts = [" ".join(rng.sample(words[:200], 5) + rng.sample(own, 3)) for _ in range(6)]
        yield {"id": f"skill-{number}", "description": texts[0], "examples": texts[1:]}


async def catalogue_of(count, folder, peer):
    rng, url = Random(count), f"http://127.0.0.1:{peer}/"
    skills = list(made_up_skills(count, rng))
    peers = [trusted(f"p{n}", url, skills[n : n + 10]) for n in range(0, count, 10)]
    async with mesh_on(folder, peers) as first:
        pass
    async with mesh_on(folder, peers) as server:
        mesh = Connection(server.port)
        by_intent = await harness.timed(lambda: native(mesh, intent=rng.choice(skills)["id"]), 500)
        by_text = await harness.timed(
            lambda: native(mesh, text=rng.choice(rng.choice(skills)["examples"])), 500
        )
        return [
            f"{count:,}",
            *(f"{percentile(times, 0.5):.2f}" for times in (by_intent, by_text)),
            *(f"{started.ready_s:.1f}" for started in (first, server)),
            f"{harness.resident_mb(server):.0f}",
        ]


async def catalogues(folder, peer):
    rows = []
    for count in (10, 1_000, 10_000):
        (folder / str(count)).mkdir()
        rows.append(await catalogue_of(count, folder / str(count), peer))
    header = ["Skills", "By intent, ms", "By text, ms", "First start, s", "Restart, s", "MB"]
    harness.table(header, rows)


async def fill(path, model, count):
    """Copy one real record under new keys, ids and times."""
    store = open_sqlite(path, Clock())
    item = await store.table.get(Key(f"call#{model}"))
    start_ms = int((time.time() - SETTLED_S) * 1000) - count
    for number in range(count):
        id = new_key()
        place = f"{start_ms + number:013d}#{id}"
        indexes = {"by_id": Key(f"id#{new_key()}", place), "by_time": Key("time#0", place)}
        copy = Item(Key(f"call#{id}"), item.data, "v", item.expires_at, item.labels, indexes)
        await store.table.put(copy, if_version=None, sync=False)
    await store.close()


async def stores(folder, peer):
    rows, peers = [], [trusted("echo", f"http://127.0.0.1:{peer}/")]
    for name in ("None", "1,000,000, being summed for usage", "1,000,000"):
        if "summed" in name:
            await fill(folder / "mesh.db", record_id(CALLER["id"], "model"), 1_000_000)
        async with mesh_on(folder, peers) as server:
            mesh = Connection(server.port)
            if "summed" not in name:
                await ok(mesh, "/v1/usage", None)  # answers when the sum is up to date
            await native(mesh, intent="echo", idempotency_key="model", request_id="model")
            calls = await harness.timed(lambda m=mesh: native(m, intent="echo"), 3000)
            reads = await harness.timed(lambda m=mesh: ok(m, "/v1/delegations/model", None), 300)
        figures = (percentile(calls, 0.5), percentile(calls, 0.99), percentile(reads, 0.5))
        size = f"{(folder / 'mesh.db').stat().st_size / 1e6:,.0f}"
        rows.append([name, *(f"{ms:.2f}" for ms in figures), size])
    harness.table(["Records", "Call p50, ms", "Call p99, ms", "Look-up p50, ms", "File, MB"], rows)


async def slow_peers(folder, peer):
    url = f"http://127.0.0.1:{peer}/"
    peers = [trusted("slow", f"{url}?sleep=5", [{"id": "slow"}]), trusted("fast", url)]
    async with mesh_on(folder, peers) as server:
        mesh, fast, alive = Connection(server.port), [], []
        await native(mesh, intent="echo")
        began = time.perf_counter()
        slow = asyncio.gather(
            *(native(Connection(server.port), intent="slow") for _ in range(1000))
        )
        memory = 0
        while not slow.done():
            fast += await harness.timed(lambda: native(mesh, intent="echo"), 1)
            alive += await harness.timed(lambda: ok(mesh, "/healthz", None), 1)
            memory = max(memory, server.memory_info().rss / 1e6)
            await asyncio.sleep(0.02)
        answered = sum(from_json(reply)["status"] == "ok" for reply in await slow)
    seconds = time.perf_counter() - began
    print(
        f"{answered} calls of 5 s at once: all done in {seconds:.1f} s, {memory:.0f} MB at most\n"
    )
    rows = [
        [name, *(f"{percentile(times, share):.1f}" for share in (0.5, 0.99, 1))]
        for name, times in (("A call to a fast peer", fast), ("/healthz", alive))
    ]
    harness.table(["Meanwhile, ms", "p50", "p99", "Worst"], rows)


PARTS = {part.__name__: part for part in (protocols, shapes, catalogues, stores, slow_peers)}


async def main(parts):
    os.sched_setaffinity(0, OTHERS)
    with harness.echo_peer() as peer:
        await harness.until_listening(peer)
        for part in parts:
            with tempfile.TemporaryDirectory() as folder:
                await PARTS[part](Path(folder), peer)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", choices=PARTS)
    uvloop.run(main(parser.parse_args().only or PARTS))
