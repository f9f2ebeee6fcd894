"""What every store does. Each test runs on SQLite, and on DynamoDB and S3."""

import asyncio
import random
from dataclasses import replace

import pytest

from intentmesh.ports.storage import ITEM_BYTES, NOTES_KEPT, Item, Key

KEY = Key("thing", "one")


def document(version="v1", key=KEY, **fields):
    return Item(key, b"\x00data\xff", version, **fields)


async def fill(table, *items):
    for item in items:
        assert (await table.put(item, if_version=None)).applied


async def test_an_item_comes_back_as_it_was_put(table, clock):
    item = document(
        key=Key("ключ #1", "a'\"\\%_ 🙂"),
        expires_at=clock.time + 0.5,
        labels={"status": "ok", "a.b": ""},
        indexes={"by_id": Key("id", "r-1"), "by_time": Key("day", "001")},
    )
    assert await table.get(item.key) is None
    assert await table.put(item, if_version=None) == (True, item)
    assert await table.get(item.key) == item


async def test_keys_of_any_length_stay_whole_and_apart(table):
    long = "🙂" * 600
    items = [
        document(key=Key(long, long + end), indexes={"by_id": Key(long, long + end)})
        for end in "ab"
    ]
    await fill(table, *items)
    assert await table.get_many([item.key for item in items]) == {i.key: i for i in items}
    assert {i.key for i in await table.query(long, index="by_id")} == {i.key for i in items}
    assert (await table.add(Key(long), {"n": 1}, expires_at=None)).item.key == Key(long)


@pytest.mark.parametrize("expected", [None, "v0"], ids=["as if absent", "at another version"])
async def test_a_refused_put_returns_the_item_that_stands(table, expected):
    await fill(table, document())
    assert await table.put(document("v2"), if_version=expected) == (False, document())


async def test_a_put_at_the_stored_version_replaces_the_whole_item(table):
    await fill(table, document(labels={"a": "b"}, indexes={"by_id": Key("id")}))
    assert (await table.put(Item(KEY, version="v2"), if_version="v1", sync=False)).applied
    assert await table.get(KEY) == Item(KEY, version="v2")
    assert await table.query("id", index="by_id") == []


async def test_a_put_at_a_version_never_creates_an_item(table):
    assert await table.put(document("v2"), if_version="v1") == (False, None)


async def test_a_repeated_put_counts_as_applied(table):
    await fill(table, document(), document())
    for _ in range(2):
        assert (await table.put(document("v2"), if_version="v1")).applied


async def test_one_of_many_concurrent_claims_wins(table):
    claims = [table.put(document(f"v{n}"), if_version=None) for n in range(12)]
    written = await asyncio.gather(*claims)
    assert sum(applied for applied, _ in written) == 1
    assert len({item.version for _, item in written}) == 1


async def test_an_item_has_a_size_limit(table):
    await fill(table, Item(KEY, bytes(ITEM_BYTES), "v1"))
    with pytest.raises(ValueError, match="blob"):
        await table.put(Item(KEY, bytes(ITEM_BYTES + 1), "v2"), if_version="v1")


async def test_an_expired_item_is_absent_to_every_operation(table, clock):
    await fill(table, document(expires_at=clock.time + 10, indexes={"by_time": Key("day")}))
    clock.time += 9.75
    assert await table.get(KEY)
    clock.time += 0.25
    assert await table.get(KEY) is None
    assert await table.get_many([KEY]) == {}
    assert await table.query(KEY.pk) == await table.query("day", index="by_time") == []
    assert not await table.delete(KEY)
    assert await table.put(document("v2"), if_version="v1") == (False, None)
    await fill(table, document("v3"))


async def test_get_many_takes_any_number_of_keys(table):
    items = [document(key=Key("many", str(n))) for n in (0, 99, 100, 229)]
    await fill(table, *items)
    keys = [Key("many", str(n)) for n in range(230)]
    assert await table.get_many(keys + keys[:3]) == {item.key: item for item in items}
    assert await table.get_many([]) == {}


async def test_delete_honours_its_version(table):
    await fill(table, document())
    assert not await table.delete(KEY, if_version="v0")
    assert await table.delete(KEY, if_version="v1")
    assert not await table.delete(KEY)
    await table.add(KEY, {"n": 1}, expires_at=None)
    assert await table.delete(KEY)


async def test_counters_start_at_zero_and_are_exact(table):
    await table.add(KEY, {"nanos": 10**18, "a.b c": -2}, expires_at=None)
    written = await table.add(KEY, {"nanos": 1}, expires_at=None, sync=True)
    assert written == (True, Item(KEY, counters={"nanos": 10**18 + 1, "a.b c": -2}))
    assert await table.get(KEY) == written.item


async def test_concurrent_adds_never_pass_a_ceiling(table):
    adds = [
        table.add(KEY, {"spent": 3, "calls": 1}, expires_at=None, ceilings={"spent": 15})
        for _ in range(12)
    ]
    assert sum(applied for applied, _ in await asyncio.gather(*adds)) == 5
    assert (await table.get(KEY)).counters == {"spent": 15, "calls": 5}


async def test_a_first_add_above_the_ceiling_stores_nothing(table):
    assert await table.add(KEY, {"n": 2}, expires_at=None, ceilings={"n": 1}) == (False, None)
    assert await table.get(KEY) is None


async def test_a_counter_is_consumed_once(table):
    await table.add(KEY, {"hold": 5, "old": 1, "spent": 5}, expires_at=None)
    settle = {"expires_at": None, "consume": "hold", "drop": ["old", "never there"]}
    settled = Item(KEY, counters={"spent": 3})
    assert await table.add(KEY, {"spent": -2}, **settle) == (True, settled)
    assert await table.add(KEY, {"spent": -2}, **settle) == (False, settled)


async def test_only_the_newest_notes_are_kept(table):
    for note in range(NOTES_KEPT + 3):
        written = await table.add(KEY, {}, expires_at=None, note=note)
        assert list(written.item.notes) == list(range(note, -1, -1))[:NOTES_KEPT]


async def test_expired_counters_start_again_and_lose_no_concurrent_add(table, clock):
    await table.add(KEY, {"n": 50, "hold": 1}, expires_at=clock.time + 1, note=7)
    clock.time += 1
    assert await table.add(KEY, {}, expires_at=None, consume="hold") == (False, None)
    await asyncio.gather(*(table.add(KEY, {"n": 1}, expires_at=clock.time + 1) for _ in range(8)))
    assert await table.get(KEY) == Item(KEY, expires_at=clock.time + 1, counters={"n": 8})


async def test_both_stores_agree_on_any_run_of_adds(embedded, on_aws, clock):
    rng = random.Random(7)

    def some(low, high):
        return {name: rng.randint(low, high) for name in rng.sample("abc", rng.randint(0, 2))}

    for _ in range(60):
        clock.time += rng.choice([0, 0, 1])
        add = {
            "counters": some(-3, 5),
            "expires_at": rng.choice([None, clock.time + 1, clock.time + 2]),
            "ceilings": some(-1, 8),
            "consume": rng.choice([None, None, None, "a"]),
            "drop": rng.choice([(), (), ("a",), ("b", "c")]),
            "note": rng.choice([None, 0, -5]),
        }
        assert await on_aws.table.add(KEY, **add) == await embedded.table.add(KEY, **add), add


async def test_a_query_honours_start_direction_and_limit(table):
    places = ["a", "b", "b%", "b1", "b2", "bé", "b🙂", "c"]
    await fill(table, *(document(key=Key("list", sk)) for sk in places), document(key=Key("lisu")))
    for after in (None, "a", "b", "b1", "b11", "c"):
        for reverse in (False, True):
            expected = [
                sk
                for sk in sorted(places, reverse=reverse)
                if not after or (sk < after if reverse else sk > after)
            ]
            limit = 2 if after == "b1" else None
            found = await table.query("list", after=after, reverse=reverse, limit=limit)
            assert [item.key.sk for item in found] == expected[:limit]


async def test_a_query_crosses_pages(table):
    await fill(table, *(Item(Key("big", str(n)), bytes(ITEM_BYTES), "v") for n in range(5)))
    assert [item.key.sk for item in await table.query("big")] == list("01234")


async def test_a_limit_counts_only_the_items_kept(table, clock):
    items = [document(key=Key("list", str(n)), expires_at=clock.time + n + 1) for n in range(9)]
    await fill(table, *items)
    clock.time += 6
    assert await table.query("list", limit=2) == items[6:8]


async def test_an_index_gives_keys_and_labels_and_filters_on_them(table):
    labels = [
        ("ok", "a"),
        ("error", "a"),
        ("unknown", "a"),
        ("error", 'b","peer":"a'),
        ("ok", "ab"),
    ]
    items = [
        document(
            key=Key(f"record {9 - n}"),
            labels={"status": status, "peer": peer},
            indexes={"by_time": Key("day", str(n)), "by_id": Key(f"r-{n}")},
        )
        for n, (status, peer) in enumerate(labels)
    ]
    await fill(table, *items, document())
    entries = [
        replace(item, data=b"", version="", indexes={"by_time": item.indexes["by_time"]})
        for item in items
    ]

    async def find(**options):
        return await table.query("day", index="by_time", **options)

    assert await find() == entries
    assert await find(where={"status": ["error", "unknown"], "peer": ["a"]}) == entries[1:3]
    assert await find(where={"peer": ["a"]}, reverse=True, after="2", limit=1) == [entries[1]]
    assert await find(where={"status": []}) == await find(where={"caller": ["a"]}) == []
    assert [item.key for item in await table.query("r-3", index="by_id")] == [items[3].key]


async def test_a_blob_is_replaced_and_deleted(store):
    assert await store.blobs.get("index/a") is None
    for data in (b"", bytes(range(256)) * 20_000):
        await store.blobs.put("index/a", data)
        assert await store.blobs.get("index/a") == data
    for _ in range(2):
        await store.blobs.delete("index/a")
    assert await store.blobs.get("index/a") is None


async def test_only_a_result_expires(store, clock):
    await store.blobs.put("results/a", b"x", expires_at=clock.time + 1)
    assert await store.blobs.get("results/a") == b"x"
    clock.time += 1
    assert await store.blobs.get("results/a") is None
    with pytest.raises(ValueError, match="results/"):
        await store.blobs.put("index/a", b"x", expires_at=clock.time + 1)


async def test_a_delayed_message_is_held_back(store, request):
    await store.queue.send("later", delay_s=86_400)
    await store.queue.send("now", delay_s=-1)
    if request.node.callspec.params["store"] == "embedded":
        due = [message.body for message in await store.queue.receive(limit=9, hide_s=1)]
    else:
        due = request.getfixturevalue("aws").take_messages()
    assert due == ["now"]
