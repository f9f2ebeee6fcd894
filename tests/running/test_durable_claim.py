"""A key's claim is flushed while its peer is chosen, and nothing is sent before that has ended."""

import asyncio
import threading

import pytest

from intentmesh.storage import sqlite_log
from tests.support.meshes import peer


@pytest.fixture
async def limited(start_mesh, start_peer):
    """A mesh, and its one peer, which has one slot and a price."""
    agent = await start_peer()
    return await start_mesh(peers=[peer("a", agent, cost_usd=1, max_concurrency=1)]), agent


@pytest.fixture
def stalled_disk(monkeypatch):
    began, may_end = threading.Event(), threading.Event()

    def flush(file):
        began.set()
        may_end.wait(30)

    yield lambda: monkeypatch.setattr(sqlite_log, "_flush", flush), began, may_end
    may_end.set()


@pytest.mark.parametrize(("stall_s", "status", "calls"), [(0, "ok", 1), (3600, "timeout", 0)])
async def test_a_stalled_flush_holds_the_call_back(
    limited, stalled_disk, movable_clock, stall_s, status, calls
):
    (mesh, agent), (stall, began, may_end) = limited, stalled_disk
    stall()
    call = asyncio.create_task(mesh.delegate(idempotency_key="k"))
    await asyncio.to_thread(began.wait, 30)
    await asyncio.sleep(0.1)
    assert (agent.calls, call.done()) == ([], False)
    movable_clock.advance(stall_s)
    may_end.set()
    assert ((await call).json()["status"], len(agent.calls)) == (status, calls)


async def test_a_failed_flush_sends_nothing_and_frees_the_key_and_the_slot(limited, monkeypatch):
    def flush(file):
        raise OSError(5, "Input/output error")

    mesh, agent = limited
    with monkeypatch.context() as patch:
        patch.setattr(sqlite_log, "_flush", flush)
        answer = (await mesh.delegate(idempotency_key="k")).json()
    assert (answer["error"]["code"], answer["cost_usd"]) == ("store_unavailable", 0)
    assert agent.calls == []
    again = (await mesh.delegate(idempotency_key="k")).json()
    assert (again["status"], again["replayed"], len(agent.calls)) == ("ok", False, 1)
