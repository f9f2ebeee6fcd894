"""What a conversation costs, how long it lasts, and what it may hold."""

import dataclasses

import pytest

from intentmesh.components.ledger.turn_log import LoggedTurn, TurnLog, TurnLogs
from intentmesh.delegation.delegate import delegate
from intentmesh.delegation.request import RequestContext
from intentmesh.ports.storage import ITEM_BYTES, StoreUnavailable
from intentmesh_core.catalogue.config import Caller
from intentmesh_core.catalogue.protocols import PROTOCOLS
from intentmesh_core.delivery.conversation import TEXT_KEPT_BYTES, TURNS_KEPT
from intentmesh_core.delivery.record import record_id
from intentmesh_core.model.envelope import Envelope
from intentmesh_core.model.limits import DAY_S
from tests.conversations.agents import FLIGHT, REFUND, entry, say, send


@pytest.fixture
def written(mesh, monkeypatch):
    """Each item that the mesh has put."""
    items, put = [], mesh.mesh.store.table.put

    async def noting(item, **options):
        items.append(item)
        return await put(item, **options)

    monkeypatch.setattr(mesh.mesh.store.table, "put", noting)
    return items


async def test_a_turn_adds_one_write(mesh, written):
    for text in (FLIGHT, "thanks", REFUND):
        written.clear()
        await say(mesh, text, request_id=text)
        kinds = [item.key.pk.partition("#")[0] for item in written]
        assert [kind for kind in kinds if kind != "call"] == ["conversation"]


async def test_a_turn_that_cannot_be_stored_is_not_sent(mesh, travel, monkeypatch):
    async def failing(item, **options):
        raise StoreUnavailable("down")

    monkeypatch.setattr(mesh.mesh.store.table, "put", failing)
    assert (await say(mesh, FLIGHT))["error"]["code"] == "store_unavailable"
    assert not travel.calls


async def test_a_conversation_lasts_as_long_as_its_last_turns_history(mesh, movable_clock):
    kept_s = max(mesh.mesh.ledger.retention_s, DAY_S)
    await say(mesh, FLIGHT)
    for _ in range(2):
        movable_clock.advance(kept_s - 600)
        assert (await say(mesh, "thanks"))["result"].startswith(FLIGHT)
    movable_clock.advance(kept_s + 600)
    late = await say(mesh, "thanks")
    assert (late["turn"]["number"], late["turn"]["move"]) == (1, "started")
    assert "I can help with" in late["error"]["message"]


@pytest.mark.parametrize("name", ["x" * 257, "line\nbreak", 7, ["c"]])
async def test_a_bad_name_is_refused_by_its_field(mesh, name):
    answer = await say(mesh, FLIGHT, conversation_id=name)
    assert (answer["status"], answer["error"]["message"][:16]) == ("invalid", "conversation_id:")


@pytest.fixture
async def forgetful(start_mesh, start_peer, monkeypatch):
    """A mesh whose peers need their earlier turns. `.given` has those of each call."""
    spec = dataclasses.replace(PROTOCOLS["envelope"], needs_earlier_turns=True)
    monkeypatch.setitem(PROTOCOLS, "envelope", spec)
    agent = await start_peer(lambda seen: {"status": "ok", "result": seen.json["text"].upper()})
    pairs = [("travel", "flights"), ("billing", "refunds")]
    mesh = await start_mesh(peers=[entry(id, agent, one, protocol="envelope") for id, one in pairs])
    transport, mesh.given = mesh.mesh.transports.get("envelope"), []
    send = transport.send

    async def noting(call):
        mesh.given.append(call.details.earlier_turns)
        return await send(call)

    monkeypatch.setattr(transport, "send", noting)
    return mesh


async def test_a_peer_that_remembers_nothing_gets_only_its_own_earlier_turns(forgetful):
    for text in (FLIGHT, REFUND, "thanks", FLIGHT):
        await say(forgetful, text)
    refund, flight = (2, REFUND, REFUND.upper()), (1, FLIGHT, FLIGHT.upper())
    assert forgetful.given == [(), (), (refund,), (flight,)]


async def test_a_long_conversation_forgets_its_oldest_turns_and_goes_on(forgetful):
    for number in range(TURNS_KEPT + 5):
        answer = await say(forgetful, f"{number} " + "é" * 500, intent="flights")
    assert (answer["status"], answer["turn"]["number"]) == ("ok", TURNS_KEPT + 5)
    turns = forgetful.given[-1]
    assert (len(turns), turns[0].text, turns[-1].text[:3]) == (TURNS_KEPT, "", "103")
    assert sum(len((turn.text + turn.reply).encode()) for turn in turns) <= TEXT_KEPT_BYTES


async def test_many_large_turns_that_wait_still_fit_the_store(forgetful):
    await say(forgetful, "\x01" * 99_000, intent="flights")
    for _ in range(ITEM_BYTES // TEXT_KEPT_BYTES + 2):
        answer = await say(forgetful, "\x01" * 99_000, intent="flights", respond_async=True)
        assert answer["status"] == "accepted"


async def test_a_context_that_format_1_stored_goes_on_and_replays(mesh, travel):
    """It has a turn log, and each follow-up's key stands for the request with its address."""
    logs, caller = TurnLogs(mesh.mesh.store.table, mesh.mesh.clock, "local"), Caller(id="local")
    for key, text, intent, peer in [
        ("1", FLIGHT, "flights", "travel"),
        ("2", REFUND, "refunds", "billing"),
    ]:
        envelope = Envelope(idempotency_key=key, text=text, intent=intent, recipient=peer)
        await delegate(mesh.mesh, caller, envelope, RequestContext(thread="old"))

    async def as_stored(_):
        return TurnLog(turns=[LoggedTurn(record_id("local", key)) for key in "12"])

    await logs.update(logs.context_key("old"), as_stored)
    replies = [
        await send(mesh, "a", FLIGHT, contextId="old", metadata={"idempotency_key": "1"}),
        await send(mesh, "b", "thanks", contextId="old"),
        await send(mesh, "c", FLIGHT, contextId="old"),
    ]
    texts = [task["artifacts"][0]["parts"][0]["text"] for task in replies]
    assert texts == [FLIGHT, f"{REFUND} / thanks", f"{FLIGHT} / {FLIGHT}"]
    assert len(travel.calls) == 2
