"""Compare-and-swap, on every store."""

import asyncio

import pytest

from intentmesh.ports import update as update_module
from intentmesh.ports.storage import Item, Key, new_token
from intentmesh.ports.update import WriteContention, update

KEY = Key("tally")


async def append_mark(stored):
    return Item(KEY, (stored.data if stored else b"") + b"x", new_token())


async def test_concurrent_edits_all_apply(store):
    await asyncio.gather(*(update(store.table, KEY, append_mark) for _ in range(5)))
    assert (await store.table.get(KEY)).data == b"xxxxx"


async def test_an_edit_that_returns_none_stores_nothing(store):
    async def leave(stored):
        return None

    first = await update(store.table, KEY, append_mark)
    applied, item = await update(store.table, KEY, leave)
    assert first.applied
    assert (applied, item.version) == (False, first.item.version)


async def test_an_outdated_item_is_edited_again_as_it_is_stored(store):
    seen = []

    async def watch(stored):
        seen.append(stored and stored.data)
        return await append_mark(stored)

    await update(store.table, KEY, append_mark)
    written = await update(store.table, KEY, watch, current=None)
    assert (seen, written.item.data) == ([None, b"x"], b"xx")


async def test_a_writer_that_always_loses_gives_up(store, monkeypatch):
    monkeypatch.setattr(update_module, "MAX_TRIES", 3)

    async def lose(stored):
        await update(store.table, KEY, append_mark)
        return Item(KEY, b"lost", new_token())

    with pytest.raises(WriteContention):
        await update(store.table, KEY, lose)
    assert (await store.table.get(KEY)).data == b"xxx"
