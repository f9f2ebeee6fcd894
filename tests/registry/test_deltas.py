"""A large catalogue is stored as a delta, which every instance reads as the whole."""

import asyncio
import json
import zlib
from random import Random

import pytest

from intentmesh.components.registry.index_names import IndexName
from intentmesh.components.registry.registry import COMPACT_AFTER_S
from intentmesh.components.registry.versions import GRACE_S, POINTER
from intentmesh.ports.storage import Item, StoreUnavailable
from intentmesh_core.catalogue.catalogue import MeshFile, Peer
from intentmesh_core.catalogue.registration import without_peer
from tests.matching.helpers import offering
from tests.matching.test_deltas import made_up_peer
from tests.registry.test_registry import add, watch

CAFE = offering([{"id": "coffee", "examples": ["a tab,\tand a line\nbreak"]}], "cafe")


@pytest.fixture
def peers():
    rng = Random(0)
    return [made_up_peer(rng) for _ in range(140)]


async def apply(one, peers):
    return await one.registry.apply(MeshFile.model_validate({"peers": peers}), actor="t")


async def target(one):
    return json.loads((await one.store.table.get(POINTER)).data)


async def test_a_change_writes_and_reads_little_more_than_its_peer(instance, peers, monkeypatch):
    here, there = instance(), instance()
    await apply(here, peers)
    first, before = await target(here), (await there.registry.latest()).catalogue
    writes, reads = (
        watch(monkeypatch, here.store.blobs, "put"),
        watch(monkeypatch, there.store.blobs, "get"),
    )
    await add(here.registry, "guest")
    await here.registry.change(
        lambda held: without_peer(held, peers[0]["id"], by_operator=True),
        actor="t",
        action="remove",
        target="t",
    )
    applied = await apply(here, [*peers, CAFE])
    assert [change.path for change in applied.changes] == ["peers.cafe"]
    after = await there.registry.latest()
    assert reads == writes[-1:]
    whole = await here.store.blobs.get(first["blob"])
    assert sum([len(await here.store.blobs.get(name)) for name in writes]) < len(whole) / 10
    assert after.catalogue.peers[0] is before.peers[1]
    restarted = instance()
    assert after == await here.registry.latest() == await restarted.registry.latest()
    assert await restarted.registry.is_applied(MeshFile.model_validate({"peers": [*peers, CAFE]}))


async def test_a_delta_as_it_was_first_stored_still_opens(instance):
    a, b, c = (b'{"id":"%c","url":"http://127.0.0.1:9/"}' % id for id in b"abc")
    blobs = {
        "catalogue/1-x": b'{"peers":[\t%b,\t%b\t]}\n{"peers":[\t%b\t]}' % (a, b, a),
        "catalogue/2-y": b'{"peers":[\t1,\t%b\t]}\n{"peers":[\t0\t]}' % c,
    }
    one = instance()
    for name, data in blobs.items():
        await one.store.blobs.put(name, zlib.compress(data))
    pointer = b'{"version": 2, "blob": "catalogue/2-y", "base": "catalogue/1-x", "index": ""}'
    await one.store.table.put(Item(POINTER, pointer, "y"), if_version=None)
    assert list((await one.registry.latest()).catalogue.peer_by_id) == ["b", "c"]
    assert await one.registry.is_applied(MeshFile.model_validate({"peers": [json.loads(a)]}))


async def test_a_large_change_is_stored_whole(instance, peers):
    one = instance()
    await apply(one, peers)
    await apply(one, peers[:110])
    assert "base" not in await target(one)


async def test_a_delta_keeps_its_base_until_upkeep_stores_it_whole(
    instance, peers, movable_clock, monkeypatch
):
    one = instance()
    stored = watch(monkeypatch, one.store.blobs, "put")

    async def left_after(seconds):
        movable_clock.advance(seconds)
        await one.registry.refresh()
        return {name for name in stored if await one.store.blobs.get(name)}

    await apply(one, peers)
    await apply(one, [*peers, CAFE])
    before, old = await one.registry.latest(), {*stored}
    await left_after(0)
    assert await left_after(GRACE_S) == old and IndexName.parse(before.index).base
    await left_after(COMPACT_AFTER_S - GRACE_S)
    await left_after(60)
    assert await left_after(GRACE_S) == {*stored} - old
    after = await instance().registry.latest()
    assert after[:2] == before[:2] and not IndexName.parse(after.index).base
    assert {"base", "delta_since"}.isdisjoint(await target(one))


async def test_a_change_during_compaction_is_kept(instance, peers, movable_clock, monkeypatch):
    one, other = instance(), instance()
    await apply(one, peers)
    await apply(one, [*peers, CAFE])
    put = one.store.blobs.put

    async def overtaken(name, data):
        await add(other.registry, "guest")
        await put(name, data)

    monkeypatch.setattr(one.store.blobs, "put", overtaken)
    movable_clock.advance(COMPACT_AFTER_S)
    await one.registry.refresh()
    for registry in (one.registry, instance().registry):
        assert "guest" in (await registry.latest()).catalogue.peer_by_id


async def test_racing_writers_that_fail_at_any_write_lose_no_change_and_no_blob(
    instance, peers, movable_clock, monkeypatch
):
    rng, writers, stored, forms = Random(0), [instance() for _ in range(3)], set(), set()
    await apply(writers[0], peers)

    def failing(write):
        async def sometimes(*args, **options):
            if (luck := rng.random()) < 0.03:
                raise StoreUnavailable("before the write")
            written = await write(*args, **options)
            if luck < 0.06:
                raise StoreUnavailable("after the write")
            return written

        return sometimes

    for part in (part for one in writers for part in (one.store.blobs, one.store.table)):
        for name in ("put", "delete"):
            monkeypatch.setattr(part, name, failing(getattr(part, name)))

    async def join(id):
        peer = Peer(**offering([{"id": id}], id))
        await rng.choice(writers).registry.change(
            lambda held: held.with_peer(peer), actor="t", action="add", target=id
        )
        stored.add(id)

    for step in range(24):
        movable_clock.advance(GRACE_S)
        joins = [join(f"guest{step}{end}") for end in "ab" if step % 6 in (0, 2)]
        upkeep = [one.registry.refresh() for one in writers]
        outcomes = await asyncio.gather(*joins, *upkeep, return_exceptions=True)
        assert all(isinstance(outcome, StoreUnavailable | None) for outcome in outcomes)
        restarted = instance()
        latest, pointer = await restarted.registry.latest(), await target(restarted)
        assert stored <= latest.catalogue.peer_by_id.keys()
        assert [await one.registry.latest() for one in writers] == [latest] * 3
        for blob in IndexName.parse(latest.index).blobs().values():
            assert await restarted.store.blobs.get(blob)
        forms.add("base" in pointer)
    assert stored and forms == {True, False}
