"""Slow repeatable work starts on a second peer, and the first keeps running."""

import asyncio

import pytest

from intentmesh.components.budgets.budgets import Budgets
from intentmesh.delegation.running.attempt import RunningAttempt
from tests.running.helpers import KEYED, streamed, tries
from tests.support.deadlines import skip_ahead


@pytest.fixture
def slow_call(movable_clock):
    """Send work, and let `seconds` pass once the first peer has it."""

    async def start(mesh, first, seconds, **fields):
        call = asyncio.create_task(mesh.delegate(**KEYED, **fields))
        await first.arrived.wait()
        skip_ahead(movable_clock, seconds)
        await mesh.get("/v1/health")  # gives the mesh time to act on its timers
        return call

    return start


@pytest.mark.parametrize(
    ("winner", "expected"),
    [("a", [("a", "ok"), ("b", "cancelled")]), ("b", [("a", "timeout"), ("b", "ok")])],
)
async def test_the_first_good_result_wins(start_pair, slow_call, winner, expected):
    mesh, a, b = await start_pair()
    call = await slow_call(mesh, a, 31)
    await b.arrived.wait()
    won, lost = (a, b) if winner == "a" else (b, a)
    won.finish(winner)
    answer = (await call).json()
    assert (answer["result"], answer["peer"], tries(answer)) == (winner, winner, expected)
    assert answer["cost_usd"] == 0.02
    await lost.was_hung_up_on()


async def test_a_hedge_that_fails_leaves_the_first_attempt_running(start_pair, slow_call):
    mesh, a, b = await start_pair()
    b.emit("answer", {"status": "error", "error": "no"})
    call = await slow_call(mesh, a, 31)
    await b.arrived.wait()
    a.finish()
    assert (await call).json()["peer"] == "a"


@pytest.mark.parametrize(
    ("idempotent", "seconds", "fields"),
    [(True, 20, {}), (False, 300, {}), (True, 300, {"max_cost_usd": 0.015})],
    ids=["not slow yet", "not repeatable", "over max_cost_usd"],
)
async def test_no_hedge(start_pair, slow_call, idempotent, seconds, fields):
    mesh, a, b = await start_pair(idempotent)
    call = await slow_call(mesh, a, seconds, **fields)
    a.finish()
    assert (tries((await call).json()), b.calls) == ([("a", "ok")], [])


async def test_a_peer_with_a_history_is_hedged_by_that(start_pair, slow_call):
    mesh, a, b = await start_pair()
    a.finish()
    first = (await mesh.delegate()).json()["attempts"][0]
    a.arrived.clear()
    b.finish()
    call = await slow_call(mesh, a, 6 + first["latency_ms"] / 100)
    assert (await call).json()["attempts"][1]["offset_ms"] < 30_000


async def test_only_one_of_two_attempts_streams(start_pair, movable_clock):
    mesh, a, b = await start_pair()
    async with streamed(mesh) as reader:
        await a.arrived.wait()
        skip_ahead(movable_clock, 31)
        await b.arrived.wait()
        b.say("from b")
        await reader.until_text("from b")
        await a.was_hung_up_on()
        b.finish()
        assert (await reader.answer())["peer"] == "b"
    assert [each.data["peer"] for each in reader.heard if each.event == "attempt"] == ["a", "b"]


async def test_output_that_comes_while_a_hedge_is_chosen_leaves_it_uncharged(
    start_pair, movable_clock, monkeypatch
):
    mesh, a, b = await start_pair()
    reserve, delta, heard = Budgets.reserve, RunningAttempt.delta, asyncio.Event()

    async def reserve_slowly(*args, **options):
        a.say("from a")
        await heard.wait()
        skip_ahead(movable_clock, 31)  # long enough for a hedge to be due again
        return await reserve(*args, **options)

    monkeypatch.setattr(RunningAttempt, "delta", lambda *args: (delta(*args), heard.set()))
    async with streamed(mesh) as reader:
        await a.arrived.wait()
        monkeypatch.setattr(Budgets, "reserve", reserve_slowly)
        skip_ahead(movable_clock, 31)
        await reader.until_text("from a")
        a.finish()
        answer = await reader.answer()
    assert (tries(answer), answer["cost_usd"], b.calls) == ([("a", "ok")], 0.01, [])
