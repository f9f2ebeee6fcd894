"""A keyed call with a large catalogue, with a large store, and beside many slow calls."""

import asyncio
import time
from random import Random

from pydantic_core import from_json

from benchmarks import harness
from benchmarks.harness import CALLER, Connection, percentile, trusted
from benchmarks.interfaces import made_up_skills, mesh_on, native, new_key, ok
from intentmesh.admin.rollup import SETTLED_S
from intentmesh.ports.runtime import Clock
from intentmesh.ports.storage import Item, Key
from intentmesh.storage.sqlite import open_sqlite
from intentmesh_core.delivery.record import record_id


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
