"""A delegation's events: live, and followed from any instance."""

import asyncio

import pytest

from tests.running.helpers import KEYED, SSE, count_writes, followed, outcome_with, streamed, tries
from tests.support.deadlines import TIMEOUT_MS, skip_ahead
from tests.support.meshes import as_caller, caller, crash, peer, run_jobs


async def test_events_arrive_as_the_peer_sends_them(mesh, agent):
    async with streamed(mesh, **KEYED) as reader:
        assert (await reader.next())[1:] == ("attempt", {**KEYED, "peer": "agent"})
        agent.emit("progress", {"message": "thinking"})
        assert (await reader.next())[1:] == ("progress", {"message": "thinking"})
        agent.say("Hel")
        await reader.until_text("Hel")
        agent.say("lo")
        agent.finish("Hello")
        assert ((await reader.answer())["result"], reader.text) == ("Hello", "Hello")
    async with streamed(mesh, **KEYED) as again:
        assert (await again.answer())["replayed"]


async def test_a_refusal_before_any_work_is_plain_json(mesh):
    await mesh.delegate(wait_ms=0, **KEYED)
    for body, http in (({"intent": "absent"}, 404), (KEYED, 409), ({}, 400)):
        reply = await mesh.post("/v1/delegate", json=body, headers=SSE)
        assert (reply.status_code, reply.headers["Content-Type"]) == (http, "application/json")


@pytest.mark.parametrize("where", ["same", "other"])
@pytest.mark.parametrize("when", ["running", "ended"])
async def test_a_reconnect_has_no_gap_and_no_repeat(mesh, other, agent, where, when):
    async with streamed(mesh) as first:
        request_id = (await first.next()).data["request_id"]
        agent.say("naïve ", "日本")
        await first.until_text("naïve 日本")
    agent.say("語 ", "🙂")
    if when == "ended":
        agent.finish()
        await outcome_with(mesh, "ok", request_id)
    async with followed(
        other if where == "other" else mesh, request_id, first.heard[-1].id
    ) as rest:
        await rest.until_text("語 🙂")
        agent.finish()
        assert ((await rest.answer())["status"], rest.text) == ("ok", "語 🙂")


async def test_a_plain_call_and_a_job_can_be_followed_from_the_start(mesh, other, agent):
    await mesh.delegate(respond_async=True, **KEYED)
    async with followed(other) as reader:
        worker = asyncio.create_task(run_jobs(mesh.mesh))
        agent.say("one ", "two")
        await reader.until_text("one two")
        agent.finish()
        assert (await reader.answer())["status"] == "ok"
    assert reader.heard[0].event == "attempt"
    await worker


async def test_a_stream_that_is_answered_202_can_go_on_from_that_event(mesh, agent, movable_clock):
    async with streamed(mesh, wait_ms=10_000, **KEYED) as first:
        await first.next()
        skip_ahead(movable_clock, 10)
        assert (await first.answer())["status"] == "accepted"
    agent.emit("progress", {"fraction": 0.5})
    async with followed(mesh, after=first.heard[-1].id) as rest:
        assert (await rest.next()).data == {"fraction": 0.5}


async def test_events_are_stored_in_batches_and_expire(mesh, other, agent, movable_clock):
    written, words = count_writes(mesh, "events#"), [f"word{n} " for n in range(3000)]
    async with streamed(mesh, **KEYED) as reader:
        agent.say(*words)
        agent.finish()
        await reader.answer()
    async with followed(other) as later:
        await later.answer()
    assert later.text == reader.text == "".join(words)
    assert 1 <= len(written) <= 3
    movable_clock.advance(mesh.mesh.ledger.retention_s + 601)
    assert await mesh.mesh.store.table.query(written[0].pk) == []


async def test_a_reader_that_stops_reading_holds_up_nothing(mesh, agent):
    pieces = [f"{n:04d}" * 1000 for n in range(1000)]
    async with streamed(mesh, **KEYED) as reader:
        agent.say(*pieces)
        agent.finish()
        await outcome_with(mesh, "ok")
        await reader.answer()
    assert reader.text == "".join(pieces)


async def test_an_idle_stream_gets_comments(mesh, movable_clock):
    async with mesh.stream("POST", "/v1/delegate", json=KEYED, headers=SSE) as response:
        chunks = response.aiter_bytes()
        await anext(chunks)
        skip_ahead(movable_clock, 11)
        assert (await anext(chunks)).startswith(b":")


async def test_there_is_no_failover_once_a_delta_has_gone_out(start_pair):
    mesh, a, b = await start_pair()
    async with streamed(mesh) as reader:
        a.say("half")
        await reader.until_text("half")
        a.reset()
        answer = await reader.answer()
    assert (answer["status"], answer["result"], b.calls) == ("error", None, [])


async def test_output_that_nobody_got_leaves_failover_possible(start_pair):
    mesh, a, b = await start_pair()
    a.say("half")
    a.reset()
    b.finish()
    assert tries((await mesh.delegate()).json()) == [("a", "lost"), ("b", "ok")]


async def test_a_job_whose_output_went_out_is_not_run_again(start_pair, movable_clock):
    mesh, a, b = await start_pair()
    await mesh.delegate(respond_async=True, **KEYED)
    worker = asyncio.create_task(run_jobs(mesh.mesh))
    async with followed(mesh) as reader:
        a.say("half")
        await reader.until_text("half")
        await crash(mesh.mesh)
        await asyncio.gather(worker, return_exceptions=True)
        movable_clock.advance(31)
        await run_jobs(mesh.mesh)
        assert (await reader.answer())["error"]["code"] == "instance_lost"
    assert len(a.calls + b.calls) == 1


async def test_a_stream_that_stalls_ends_in_an_outcome_that_says_so(mesh, agent, movable_clock):
    async with streamed(mesh, timeout_ms=TIMEOUT_MS) as reader:
        agent.say("half")
        await reader.until_text("half")
        skip_ahead(movable_clock)
        answer = await reader.answer()
    assert (answer["status"], answer["result"]) == ("unknown", None)
    assert "stream had not ended by the deadline, after 4 bytes" in answer["error"]["message"]


async def test_the_schema_is_checked_on_the_whole_result(mesh, agent):
    async with streamed(mesh, response_schema={"json_schema": {"type": "array"}}) as reader:
        agent.say("text")
        agent.finish("text")
        assert (await reader.answer())["status"] == "schema_mismatch"


@pytest.mark.parametrize("last_id", ["abc", "-1", "1.5", "9" * 40])
async def test_a_bad_event_id_is_refused(mesh, last_id):
    await mesh.delegate(wait_ms=0, **KEYED)
    reply = await mesh.get("/v1/delegations/r/events", headers={"Last-Event-ID": last_id})
    assert (reply.status_code, reply.json()["error"]["code"]) == (400, "bad_event_id")


async def test_another_caller_can_neither_follow_nor_cancel(start_mesh, agent):
    mesh = await start_mesh(peers=[peer("agent", agent)], callers=[caller("one"), caller("two")])
    await mesh.delegate("one", wait_ms=0, **KEYED)
    for method, path in (("GET", "events"), ("POST", "cancel")):
        reply = await mesh.request(method, f"/v1/delegations/r/{path}", headers=as_caller("two"))
        assert reply.status_code == 404


async def test_a_stream_never_ends_with_the_result_of_another_run(
    start_pair, start_mesh, movable_clock, monkeypatch
):
    monkeypatch.setattr("intentmesh.delegation.running.lease.SLOW_S", 60)  # it renews nothing
    mesh, a, b = await start_pair()
    async with streamed(mesh, **KEYED) as reader:
        a.say("first run")
        await reader.until_text("first run")
        movable_clock.advance(31)
        await mesh.patch("/v1/peers/a", json={"drained": True})
        b.finish("second run")
        assert (await (await start_mesh()).delegate(**KEYED)).json()["result"] == "second run"
        a.finish("first run")
        assert (await reader.answer())["error"]["code"] == "superseded"
