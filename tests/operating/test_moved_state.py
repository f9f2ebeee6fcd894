"""A state file that an operator has moved or replaced never loses a key silently."""

import shutil
from pathlib import Path

import pytest

from intentmesh.ports.runtime import Clock
from intentmesh.ports.storage import Item, Key, StoreUnavailable
from intentmesh.storage.sqlite import open_sqlite
from intentmesh.storage.sqlite_backup import copy_state

CLAIM = Item(Key("call#1"), b"claimed", "v1")


@pytest.fixture
async def store(tmp_path):
    opened = open_sqlite(tmp_path / "mesh.db", Clock())
    yield opened
    await opened.close()


@pytest.mark.parametrize("name", ["mesh.db", "mesh.db-wal"])
@pytest.mark.parametrize("is_replaced", [False, True])
async def test_nothing_is_written_while_a_file_is_away(store, tmp_path, name, is_replaced):
    away = (tmp_path / name).rename(tmp_path / "away")
    if is_replaced:
        (tmp_path / name).touch()
    with pytest.raises(StoreUnavailable, match="moved or replaced"):
        await store.table.put(CLAIM, if_version=None)
    away.replace(tmp_path / name)
    assert (await store.table.put(CLAIM, if_version=None)).applied


async def test_a_backup_is_not_opened_with_the_log_of_the_state_that_it_replaced(store, tmp_path):
    await store.table.put(CLAIM, if_version=None)
    restored = tmp_path / "restored.db"
    copy_state(tmp_path / "mesh.db", restored)
    log = Path(shutil.copy(tmp_path / "mesh.db-wal", f"{restored}-wal"))
    with pytest.raises(StoreUnavailable, match="is a backup"):
        open_sqlite(restored, Clock())
    with pytest.raises(StoreUnavailable, match="is a backup"):
        copy_state(restored, tmp_path / "again.db")
    log.unlink()
    opened = open_sqlite(restored, Clock())
    assert (await opened.table.get(CLAIM.key)).data == CLAIM.data
    await opened.close()
