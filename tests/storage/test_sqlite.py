import asyncio
import shutil
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing

import pytest

from intentmesh.ports.storage import FORMAT, Item, Key, StoreUnavailable
from intentmesh.storage import sqlite_file, sqlite_log
from intentmesh.storage.sqlite import SWEEP_BATCH, open_sqlite
from tests.support.meshes import eventually

KEY = Key("thing")

PRELUDE = """
import asyncio, os, sys
from pathlib import Path
from intentmesh.ports.runtime import Clock
from intentmesh.hosts.secrets import HostSecrets
from intentmesh.ports.storage import *
from intentmesh.storage.sqlite import open_sqlite
path = Path(sys.argv[1])
"""


def start(code, path):
    command = [sys.executable, "-c", f"{PRELUDE}{code}\nasyncio.run(main())", path]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


@pytest.fixture
def outsider(embedded, tmp_path):
    with closing(sqlite3.connect(tmp_path / "mesh.db", isolation_level=None)) as db:
        yield db


async def test_processes_that_start_at_once_share_one_file_and_one_key(tmp_path, clock):
    code = """
async def main():
    print(flush=True); input()
    table = open_sqlite(path, Clock()).table
    key = await HostSecrets(path.with_suffix(".key")).mesh_key()
    won = 0
    for n in range(100):
        claim = Item(Key("claim", str(n)), version=str(os.getpid()))
        won += (await table.put(claim, if_version=None)).applied
        await table.add(Key("thing"), {"n": 1}, expires_at=None)
    print(won, key.hex())
"""
    processes = [start(code, tmp_path / "mesh.db") for _ in range(4)]
    for process in processes:
        process.stdout.readline()
    for process in processes:
        print(file=process.stdin, flush=True)
    wins, keys = zip(*(process.communicate()[0].split() for process in processes), strict=True)
    store = open_sqlite(tmp_path / "mesh.db", clock)
    assert (sum(map(int, wins)), len(set(keys))) == (100, 1)
    assert (await store.table.get(KEY)).counters == {"n": 400}
    assert {path.stat().st_mode & 0o777 for path in tmp_path.iterdir()} == {0o600}
    await store.close()


async def test_a_write_without_sync_survives_the_death_of_its_process(tmp_path, clock):
    code = """
async def main():
    table = open_sqlite(path, Clock()).table
    await table.put(Item(Key("thing"), b"kept", "v"), if_version=None, sync=False)
    os.kill(os.getpid(), 9)
"""
    start(code, tmp_path / "mesh.db").communicate()
    store = open_sqlite(tmp_path / "mesh.db", clock)
    assert (await store.table.get(KEY)).data == b"kept"
    await store.close()


def test_a_full_disk_refuses_writes_until_there_is_room(tmp_path):
    code = """
import resource
async def main():
    table = open_sqlite(path, Clock()).table
    item = Item(Key("thing"), bytes(300_000), "v")
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, usual[1]))
    try:
        await table.put(item, if_version=None)
    except StoreUnavailable:
        print("refused", await table.get(item.key))
    resource.setrlimit(resource.RLIMIT_FSIZE, usual)
    print((await table.put(item, if_version=None)).applied)
"""
    assert start(code, tmp_path / "mesh.db").communicate()[0] == "refused None\nTrue\n"


async def test_a_write_waits_for_a_lock_while_the_loop_and_reads_go_on(embedded, outsider):
    outsider.execute("BEGIN IMMEDIATE")
    write = asyncio.create_task(embedded.table.add(KEY, {"n": 1}, expires_at=None))
    await asyncio.sleep(0.01)
    assert await embedded.table.get(KEY) is None
    assert not write.done()
    outsider.execute("COMMIT")
    assert (await write).item.counters == {"n": 1}


async def test_a_lock_that_stays_makes_the_store_unavailable_until_it_goes(
    embedded, outsider, monkeypatch
):
    monkeypatch.setattr(sqlite_file, "MAX_LOCK_WAIT_S", 0.02)
    outsider.execute("BEGIN IMMEDIATE")
    with pytest.raises(StoreUnavailable, match="locked"):
        await embedded.table.add(KEY, {"n": 1}, expires_at=None)
    outsider.execute("COMMIT")
    assert (await embedded.table.add(KEY, {"n": 1}, expires_at=None)).item.counters == {"n": 1}


async def test_concurrent_durable_writes_share_one_flush(embedded, monkeypatch):
    flushes = []
    monkeypatch.setattr(sqlite_log, "_flush", flushes.append)

    async def put(n, sync):
        await embedded.table.put(Item(Key(str(n)), version="v"), if_version=None, sync=sync)
        return len(flushes)

    assert await put(99, sync=False) == 0
    assert await asyncio.gather(*(put(n, sync=True) for n in range(8))) == [1] * 8
    assert await put(98, sync=True) == 2


async def test_a_stalled_flush_holds_up_only_the_writes_that_wait_for_it(embedded, monkeypatch):
    stalled, disk, flushes = threading.Event(), threading.Event(), []

    def flush(file):
        stalled.set()
        flushes.append(disk.wait(30))

    def put(name, sync=True):
        return embedded.table.put(Item(Key(name), version="v"), if_version=None, sync=sync)

    monkeypatch.setattr(sqlite_log, "_flush", flush)
    first = asyncio.create_task(put("first"))
    await asyncio.to_thread(stalled.wait)
    gone, *later = (asyncio.create_task(put(str(n))) for n in range(4))
    assert (await put("unsynced", sync=False)).applied
    await asyncio.sleep(0.01)
    gone.cancel()
    assert await embedded.table.get(Key("3"))
    assert not any(task.done() for task in (first, *later))
    disk.set()
    await asyncio.gather(first, *later)
    assert flushes == [True, True]  # the later writes came after the first flush began


async def test_a_flush_that_fails_fails_its_write(embedded, monkeypatch):
    def flush(file):
        raise OSError(5, "Input/output error")

    monkeypatch.setattr(sqlite_log, "_flush", flush)
    with pytest.raises(StoreUnavailable, match="Input/output"):
        await embedded.table.put(Item(KEY, version="v"), if_version=None)


async def test_a_plain_copy_of_an_idle_file_is_whole(embedded, tmp_path, clock, monkeypatch):
    monkeypatch.setattr(sqlite_log, "IDLE_S", 0.01)

    async def copy_has(count):
        with closing(sqlite3.connect(shutil.copy(tmp_path / "mesh.db", tmp_path / "copy"))) as db:
            try:
                return db.execute("SELECT count(*) FROM items").fetchone() == (count,)
            except sqlite3.DatabaseError:  # it was not idle yet
                return False

    for n in 1, 2:
        await embedded.table.put(Item(Key(str(n)), version="v"), if_version=None)
        assert await eventually(lambda n=n: copy_has(n))


async def test_the_log_stays_small_under_steady_writes(tmp_path, clock, monkeypatch):
    monkeypatch.setattr(sqlite_log, "LOG_BYTES", 1_000_000)
    store, sizes = open_sqlite(tmp_path / "mesh.db", clock), []
    for n in range(600):
        item = Item(Key(str(n)), bytes(10_000), "v")
        await store.table.put(item, if_version=None, sync=False)
        sizes.append((tmp_path / "mesh.db-wal").stat().st_size)
    await store.close()
    assert max(sizes) < 2_000_000


@pytest.mark.parametrize("kind", ["text", "database"])
def test_another_programs_file_is_refused_and_left_alone(tmp_path, clock, kind):
    path = tmp_path / "other"
    if kind == "text":
        path.write_text("peers: []\n" * 50)
    else:
        with closing(sqlite3.connect(path)) as db:
            db.execute("CREATE TABLE invoices (id)")
    before = path.read_bytes()
    with pytest.raises(StoreUnavailable, match="not an intentmesh state file"):
        open_sqlite(path, clock)
    assert (path.read_bytes(), list(tmp_path.iterdir())) == (before, [path])


def test_a_path_that_cannot_be_a_file_is_named(tmp_path, clock):
    with pytest.raises(StoreUnavailable, match=f"{tmp_path.name} cannot be opened"):
        open_sqlite(tmp_path, clock)


async def test_a_later_format_is_refused(embedded, outsider, tmp_path, clock):
    await embedded.table.add(KEY, {"n": 1}, expires_at=None)
    outsider.execute("UPDATE items SET format = format + 1")
    outsider.execute(f"PRAGMA user_version = {FORMAT + 1}")
    with pytest.raises(StoreUnavailable, match="Upgrade"):
        await embedded.table.add(KEY, {"n": 1}, expires_at=None)
    with pytest.raises(StoreUnavailable, match="Upgrade"):
        open_sqlite(tmp_path / "mesh.db", clock)


async def test_a_sweep_removes_only_what_has_expired(embedded, outsider, clock):
    for n in range(SWEEP_BATCH + 5):
        await embedded.table.add(Key(str(n)), {}, expires_at=clock.time + (1 if n else 2))
    await embedded.blobs.put("results/old", b"x", expires_at=clock.time + 1)
    await embedded.blobs.put("index/kept", b"x")
    clock.time += 1
    assert await embedded.sweep() == SWEEP_BATCH + 5
    assert outsider.execute("SELECT pk, name FROM items, blobs").fetchall() == [("0", "index/kept")]


async def test_a_message_is_hidden_then_comes_again_until_acknowledged(embedded, clock):
    inbox = embedded.inbox
    await inbox.send("job", delay_s=5000)
    clock.time += 900
    [message] = await inbox.receive(limit=5, hide_s=30)
    assert await inbox.receive(limit=5, hide_s=30) == []
    clock.time += 30
    assert await inbox.receive(limit=5, hide_s=30) == [message]
    await inbox.acknowledge(message)
    await inbox.send("next")
    await inbox.acknowledge(message)
    clock.time += 30
    assert [found.body for found in await inbox.receive(limit=5, hide_s=30)] == ["next"]


async def test_a_blob_without_sync_does_not_wait_for_the_disk(embedded, monkeypatch):
    disk = threading.Event()
    monkeypatch.setattr(sqlite_log, "_flush", lambda _: disk.wait(300))
    await embedded.blobs.put("index/a", b"kept", sync=False)
    disk.set()
    assert await embedded.blobs.get("index/a") == b"kept"
