"""What history says of time, of running work, of settled calls and of conversations."""

from datetime import UTC, datetime

import pytest

from tests.history.records import ended, running, store
from tests.history.test_history import all_pages, ids, listed, shown
from tests.support.meshes import peer
from tests.support.peers import RESET


def iso(at):
    return datetime.fromtimestamp(at, UTC).isoformat()


async def test_a_period_includes_both_its_ends(start_on_each_store, movable_clock):
    client, now = await start_on_each_store(), int(movable_clock.now())
    await store(client.mesh, *(ended(f"r{n}", now - n) for n in range(8)))
    period = {"since": iso(now - 5), "until": iso(now - 2)}
    assert await all_pages(client, limit=2, **period) == ["r2", "r3", "r4", "r5"]
    assert await ids(client, request_id="r1", **period) == []
    assert await ids(client, request_id="r2", **period) == ["r2"]
    assert await ids(client, since="2999-01-01T00:00:00Z") == []
    assert len(await ids(client, since="1900-01-01T00:00:00Z", until="2999-01-01T00:00:00Z")) == 8


async def test_running_leaves_out_what_has_ended_or_is_overdue(start_mesh, movable_clock):
    client, now = await start_mesh(), movable_clock.now()
    live = running("live", now - 20, deadline=now + 3600)
    await store(client.mesh, ended("done", now), running("crashed", now - 100), live)
    (row,) = await listed(client, running=True)
    assert (row["request_id"], row["duration_ms"]) == ("live", None)
    assert row["running_ms"] >= 20_000


@pytest.mark.parametrize("done", [True, False])
async def test_settling_later_keeps_the_duration_and_the_cause(
    start_mesh, start_peer, movable_clock, done
):
    client = await start_mesh(peers=[peer("a", await start_peer(RESET))])
    await client.delegate(request_id="lost")
    await store(client.mesh, running("crashed", movable_clock.now() - 100))
    before = {name: await shown(client, request_id=name) for name in ("lost", "crashed")}
    assert before["lost"]["duration_ms"] is not None
    assert before["crashed"]["duration_ms"] is None  # nobody saw it end
    movable_clock.advance(16 * 60)
    for name, unknown in before.items():
        settled = await client.post(f"/v1/history/{unknown['id']}/settle", json={"done": done})
        assert settled.json()["unsettled_error"]["code"] == unknown["error"]["code"]
        (row,) = await listed(client, request_id=name)
        assert row["duration_ms"] == settled.json()["duration_ms"] == unknown["duration_ms"]


@pytest.mark.parametrize("payloads", [True, False])
async def test_a_conversation_lists_its_turns_and_their_words_only_if_allowed(
    start_mesh, start_peer, payloads
):
    agent = await start_peer({"status": "ok", "result": "noted"})
    client = await start_mesh(peers=[peer("a", agent)], history={"payloads": payloads})
    await client.delegate(intent="work", text="first", conversation_id="c")
    await client.delegate(intent="work", text="aside", conversation_id="other")
    await client.delegate(text="and then?", conversation_id="c")
    turns = await listed(client, conversation="c")
    assert [row["turn"] for row in turns] == [2, 1]
    words = [(row["exchange"]["said"], row["exchange"]["reply"]) for row in turns]
    assert words == (
        [("and then?", "noted"), ("first", "noted")] if payloads else [(None,) * 2] * 2
    )


async def test_a_chain_of_follow_ups_has_its_first_request_as_a_turn(start_mesh, start_peer):
    client = await start_mesh(peers=[peer("a", await start_peer())])
    await client.delegate(request_id="first")
    await client.delegate(request_id="second", follows="first")
    rows = await listed(client)
    (name,) = {row["conversation"] for row in rows}
    for turns in (rows, await listed(client, conversation=name)):
        assert {row["request_id"]: row["turn"] for row in turns} == {"first": 1, "second": 2}
