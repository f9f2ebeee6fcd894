import asyncio
from decimal import Decimal

import pytest

from intentmesh.components.registry import audit
from intentmesh.components.registry.card_reader import REFRESH_S
from intentmesh.components.registry.versions import GRACE_S
from intentmesh.ports.storage import StoreUnavailable
from intentmesh_core.catalogue.catalogue import MeshFile, Peer
from intentmesh_core.catalogue.registration import patched
from intentmesh_core.model.errors import MeshError
from tests.support.meshes import peer

URL = "http://127.0.0.1:1/"
CURRENCY = {"convert": "Convert money between currencies at today's exchange rate"}


def file(*peers):
    return MeshFile.model_validate({"peers": list(peers)})


def carded(id, **fields):
    return {"id": id, "url": URL, "protocol": "a2a", "trust": "trusted", **fields}


async def add(registry, id):
    await registry.change(
        lambda held: held.with_peer(Peer(id=id, url=URL)), actor="t", action="add", target=id
    )


async def catalogue_of(registry):
    return (await registry.latest()).catalogue


def watch(monkeypatch, target, method):
    calls, real = [], getattr(target, method)

    async def watched(*args, **options):
        calls.append(args[0])
        return await real(*args, **options)

    monkeypatch.setattr(target, method, watched)
    return calls


async def test_a_change_shows_here_at_once_and_elsewhere_within_a_second(instance, movable_clock):
    here, there = instance().registry, instance().registry
    assert (await there.current()).catalogue.peers == []
    await here.apply(file(peer("a", URL)), actor="t")
    assert (await here.current()).version == 1
    movable_clock.advance(1)
    assert await there.current() == await here.current()


async def test_concurrent_callers_share_one_pointer_read(instance, movable_clock, monkeypatch):
    one = instance()
    await one.registry.apply(file(peer("a", URL)), actor="t")
    reads, blobs = (watch(monkeypatch, port, "get") for port in one.store[:2])
    movable_clock.advance(1)
    await asyncio.gather(*(one.registry.current() for _ in range(50)))
    assert (len(reads), blobs) == (1, [])


@pytest.mark.parametrize("fault", ["refuses", "hangs"])
async def test_routing_goes_on_when_the_store_does_not(instance, movable_clock, monkeypatch, fault):
    one, back = instance(), asyncio.Event()
    await one.registry.apply(file(peer("a", URL)), actor="t")

    async def down(key):
        if fault == "hangs":
            await back.wait()
        raise StoreUnavailable

    monkeypatch.setattr(one.store.table, "get", down)
    movable_clock.advance(60)
    assert (await one.registry.current()).version == 1
    back.set()


async def test_an_unchanged_file_writes_nothing(instance, monkeypatch):
    dear = file(peer("a", URL, cost_usd="123456789.123456789"), carded("down"))
    await instance().registry.apply(dear, actor="t")
    restarted = instance()
    writes = [watch(monkeypatch, port, "put") for port in restarted.store[:2]]
    version, changes, catalogue = await restarted.registry.apply(dear, actor="t")
    assert (version, changes, writes) == (1, [], [[], []])
    assert catalogue.peers[0].skills[0].cost_usd == Decimal("123456789.123456789")


async def test_a_dry_run_gives_the_diff_and_stores_nothing(instance):
    registry = instance().registry
    applied = await registry.apply(file(peer("a", URL)), actor="t", dry_run=True)
    assert [change.path for change in applied.changes] == ["peers.a"]
    assert (await registry.latest()).version == 0


async def test_instances_that_apply_one_file_at_once_all_succeed(instance):
    applies = [instance().registry.apply(file(peer("a", URL)), actor="t") for _ in range(5)]
    assert {applied.version for applied in await asyncio.gather(*applies)} == {1}


@pytest.mark.parametrize("instances", [1, 2])
async def test_of_two_files_at_once_one_is_told_that_it_lost(instance, instances):
    registries = [instance().registry for _ in range(instances)]
    ends = await asyncio.gather(
        registries[0].apply(file(peer("a", URL)), actor="t"),
        registries[-1].apply(file(peer("b", URL)), actor="t"),
        return_exceptions=True,
    )
    (lost,) = [end for end in ends if isinstance(end, MeshError)]
    assert (lost.code, lost.http) == ("catalogue_changed", 409)
    assert list((await catalogue_of(registries[0])).peer_by_id) == ["ba"[ends.index(lost)]]


async def test_an_apply_against_an_older_version_is_refused(instance):
    registry = instance().registry
    await add(registry, "guest")
    with pytest.raises(MeshError, match="version 1"):
        await registry.apply(file(peer("a", URL)), actor="t", if_version=0)


async def test_concurrent_registrations_and_an_apply_all_hold(instance):
    registries = [instance().registry for _ in range(3)]
    await asyncio.gather(
        registries[0].apply(file(peer("a", URL)), actor="t"),
        *(add(registries[n % 3], f"guest-{n}") for n in range(12)),
    )
    assert len((await catalogue_of(instance().registry)).peers) == 13


async def test_old_blobs_go_only_after_the_grace_period(instance, movable_clock, monkeypatch):
    monkeypatch.setattr("intentmesh.components.registry.indexes.SMALL_TEXTS", 0)
    one = instance()
    stored = watch(monkeypatch, one.store.blobs, "put")

    async def left_after(seconds):
        movable_clock.advance(seconds)
        await one.registry.refresh()
        return [name for name in stored if await one.store.blobs.get(name)]

    for skill in ("first", "second", "first"):
        await one.registry.apply(file(peer("a", URL, skill)), actor="t")
    assert await left_after(86_400) == stored
    assert await left_after(GRACE_S - 61) == stored
    assert await left_after(61) == stored[-3:]  # the index, its outline and the catalogue
    assert (await instance().registry.current()).index in stored[-3:]


async def test_a_peer_that_is_down_at_apply_is_read_soon_after(instance, cards, movable_clock):
    registry = instance().registry
    applied = await registry.apply(file(carded("late")), actor="t")
    assert "refused" in applied.catalogue.peers[0].problem
    await registry.refresh()
    cards.publish("late", CURRENCY)
    movable_clock.advance(2)
    await registry.refresh()
    catalogue = await catalogue_of(registry)
    assert list(catalogue.offers) == ["convert"]
    assert (catalogue.peers[0].unread, catalogue.peers[0].problem) == (False, None)


async def test_instances_share_the_reading_of_cards(instance, cards, movable_clock):
    registries = [instance().registry for _ in range(3)]
    cards.publish("a", CURRENCY)
    await registries[0].apply(file(carded("a")), actor="t")
    movable_clock.advance(REFRESH_S)
    for registry in registries * 2:
        await registry.refresh()
    assert cards.reads == ["a", "a"]
    assert (await registries[0].latest()).version == 1


async def test_a_refresh_keeps_what_an_operator_set(instance, cards, movable_clock):
    registry = instance().registry
    cards.publish("a", CURRENCY | {"old": ""})
    await registry.apply(file(carded("a")), actor="t")
    patch = {
        "trust": "verified",
        "skills": [{"id": "convert", "idempotent": True, "cost_usd": 2}],
    }
    await registry.change(
        lambda held: held.with_peer(patched(held.peers[0], patch)),
        actor="t",
        action="a",
        target="a",
    )
    cards.publish("a", {"convert": "Reworded", "new": ""}, health_url="http://elsewhere.example/")
    cards.of["a"].skills[1] = cards.of["a"].skills[1].model_copy(update={"idempotent": True})
    movable_clock.advance(REFRESH_S)
    await registry.refresh()
    (found,) = (await catalogue_of(registry)).peers
    assert (found.trust, found.health_url) == ("verified", None)
    assert [(s.id, s.description, s.idempotent, s.cost_usd) for s in found.skills] == [
        ("convert", "Reworded", True, 2),
        ("new", "", False, 0),
    ]


async def test_a_changed_card_cannot_move_traffic_to_another_origin(instance, cards, movable_clock):
    registry = instance().registry
    cards.publish("a", CURRENCY, endpoint="https://one.example/rpc")
    await registry.apply(file(carded("a")), actor="t")
    for endpoint in ("https://one.example/v2", "https://two.example/rpc"):
        cards.publish("a", CURRENCY, endpoint=endpoint)
        movable_clock.advance(REFRESH_S)
        await registry.refresh()
    (found,) = (await catalogue_of(registry)).peers
    assert found.discovered == {"endpoint": "https://one.example/v2"}
    assert "another origin" in found.problem


async def test_the_audit_trail_is_paged_newest_first_and_filtered(instance, movable_clock):
    one = instance()
    await one.registry.apply(file(peer("a", URL)), actor="deployer")
    for id in "bcd":
        movable_clock.advance(1)
        await add(one.registry, id)
    first = await audit.read(one.store.table, limit=3)
    rest = await audit.read(one.store.table, limit=3, after=first.next)
    assert [entry.target for entry in first.entries + rest.entries] == ["d", "c", "b", "config"]
    assert rest.next is None
    (applied,) = (await audit.read(one.store.table, actor="deployer")).entries
    assert applied.detail["changes"] == [f"+ peers.a: trusted, 1 skill, envelope at {URL}"]
