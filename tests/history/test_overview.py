"""What the console's views are told: the inbox, peers' conditions, skills and today's spend."""

import zlib

from pydantic_core import from_json, to_json

from intentmesh.admin.probes import probe_peers
from intentmesh.admin.rollup import SETTLED_S, roll_up
from intentmesh.ports.storage import Item, Key
from intentmesh_core.model.limits import DAY_S
from tests.history.records import ended, running, store
from tests.support.meshes import as_caller, caller, peer
from tests.support.peers import RESET, status

OPERATOR = as_caller("ops")


async def get(client, path, **query):
    reply = await client.get(path, params=query, headers=OPERATOR)
    assert reply.status_code == 200, reply.text
    return reply.json()


async def unknown_requests(client):
    inbox = await get(client, "/v1/inbox")
    assert inbox["count"]["unknowns"] == len(inbox["unknowns"])
    return [one["request_id"] for one in inbox["unknowns"]]


def unknown(request_id, at):
    return running(request_id, at, deadline=at + 1).after_deadline(at + 1)


async def test_an_unknown_outcome_is_in_the_inbox_until_it_is_settled(
    start_on_each_store, start_peer, movable_clock
):
    silent = await start_peer(RESET)
    client = await start_on_each_store(peers=[peer("a", silent)])
    await client.delegate(request_id="first")
    assert await unknown_requests(client) == ["first"]
    movable_clock.advance(SETTLED_S + 1)
    await client.delegate(request_id="second")
    assert await unknown_requests(client) == ["second", "first"]

    first = (await get(client, "/v1/inbox"))["unknowns"][1]
    await client.post(f"/v1/history/{first['id']}/settle", json={"done": False})
    await client.delegate(request_id="first")  # a new use of its key is listed once
    movable_clock.advance(SETTLED_S + 1)
    assert await unknown_requests(client) == ["first", "second"]


async def test_unknown_outcomes_from_before_there_was_an_inbox_are_listed(
    start_mesh, movable_clock
):
    client, now = await start_mesh(), movable_clock.now()
    table = client.mesh.store.table
    await store(client.mesh, ended("new", now - 100))
    await roll_up(client.mesh)
    await store(client.mesh, unknown("old", now - 20 * DAY_S))
    item = await table.get(Key("usage"))
    head = from_json(zlib.decompress(item.data))
    earlier_head = to_json({name: head[name] for name in ("through", "newest")})
    await table.put(Item(item.key, zlib.compress(earlier_head), "old"), if_version=item.version)
    assert await unknown_requests(client) == ["old"]


async def test_the_inbox_stops_counting_at_a_hundred(start_mesh, movable_clock):
    client, now = await start_mesh(), movable_clock.now()
    await store(client.mesh, *(unknown(f"r{n}", now - 1000 + n) for n in range(120)))
    inbox = await get(client, "/v1/inbox", limit=1)
    assert (inbox["count"]["total"], inbox["count"]["more"]) == (100, ["unknowns"])
    assert [one["request_id"] for one in inbox["unknowns"]] == ["r119"]


async def test_the_inbox_says_which_held_calls_are_the_operators_own(start_mesh, start_peer):
    entry = peer("a", await start_peer(), skills=[{"id": "work", "approval": True}])
    client = await start_mesh(
        peers=[entry], callers=[caller("ops", role="operator"), caller("bot")]
    )
    await client.delegate("bot")
    await client.delegate("ops", sender="bot")
    inbox = await get(client, "/v1/inbox")
    assert inbox["own_calls"] == [inbox["approvals"][1]["id"]]
    assert (await get(client, "/v1/inbox", limit=0))["count"]["approvals"] == 2
    assert (await client.get("/v1/inbox", headers=as_caller("bot"))).status_code == 403


async def test_a_peers_last_failure_has_its_own_cause_after_a_failover(
    start_on_each_store, start_peer, movable_clock
):
    bad, good = await start_peer(status(500, "The disk is full.")), await start_peer()
    client = await start_on_each_store(
        peers=[
            peer("bad", bad, idempotent=True, quality=1),
            peer("good", good, idempotent=True, quality=0.1),
        ],
        router={"selection": "best"},
    )

    async def last_failure(id):
        return (await get(client, f"/v1/overview/peers/{id}"))["status"]["last_failure"]

    assert (await client.delegate()).json()["peer"] == "good"
    assert "The disk is full." in (await last_failure("bad"))["message"]
    movable_clock.advance(3600)
    assert "The disk is full." in (await last_failure("bad"))["message"]
    bad.behaviour = status(500, "The licence has expired.")
    await client.delegate(recipient="bad")
    assert "The licence has expired." in (await last_failure("bad"))["message"]
    assert await last_failure("good") is None


async def test_only_an_operator_is_told_why_a_peer_is_down(start_mesh, start_peer):
    at = await start_peer(status(503))
    client = await start_mesh(
        peers=[peer("a", at, health_url=at.url)],
        callers=[caller("ops", role="operator"), caller("bot")],
    )
    await probe_peers(client.mesh)
    (shown,) = (await get(client, "/v1/conditions"))["peers"]
    assert shown["condition"] == "Down"
    assert shown["cause"] == "Its health check was answered with HTTP 503."
    for path in ("/v1/conditions", "/v1/health"):
        assert "HTTP 503" not in (await client.get(path, headers=as_caller("bot"))).text


async def test_a_peer_whose_only_call_failed_says_so_until_one_succeeds(
    start_mesh, start_peer, movable_clock
):
    at = await start_peer({"status": "error", "error": "No such order."})
    client = await start_mesh(peers=[peer("a", at)])

    async def condition():
        return (await get(client, "/v1/conditions"))["peers"][0]["condition"]

    assert await condition() == "No calls yet"
    await client.delegate()
    assert await condition() == "Last call failed"
    movable_clock.advance(3600)
    assert await condition() == "Last call failed"
    at.behaviour = {"status": "ok", "result": 1}
    await client.delegate()
    assert await condition() == "Healthy"


async def test_today_puts_callers_near_their_budget_first(start_mesh, start_peer, movable_clock):
    movable_clock.advance(DAY_S - movable_clock.now() % DAY_S - 1800)
    client = await start_mesh(
        peers=[peer("a", await start_peer(), cost_usd=1)],
        callers=[
            caller("ops", role="operator"),
            caller("big", budget_usd_per_day=100),
            caller("small", budget_usd_per_day=1),
        ],
    )
    await client.delegate("ops")
    movable_clock.advance(3 * 3600)  # to half past two of the next day
    for who in ("big", "big", "small"):
        await client.delegate(who)
    today = await get(client, "/v1/usage", window="today")
    assert (today["calls"], today["series"]["calls"]) == (3, [0, 0, 3])
    states = [(one["caller"], one["budget_state"]) for one in today["callers"]]
    assert (states, today["top_spender"]) == ([("small", "spent"), ("big", "within")], "big")


async def test_a_skill_is_found_by_its_words_and_names_its_look_alikes(start_mesh):
    skills = [
        {"id": "notes/read", "description": "Read the contents of a file"},
        {"id": "read-text", "description": "Read a text file's contents", "effect": "write"},
        {"id": "weather", "description": "Forecast the weather", "examples": ["will it rain"]},
    ]
    client = await start_mesh(peers=[peer("a", "https://a.example/", skills=skills)])

    async def found(**query):
        return [skill["id"] for skill in (await get(client, "/v1/skills", **query))["skills"]]

    assert await found(q="FILE") == ["notes/read", "read-text"]
    assert await found(q="rain") == await found(q="will it rain tomorrow") == ["weather"]
    assert await found(effect="write") == ["read-text"]
    (rival,) = (await get(client, "/v1/skills/notes%2Fread"))["confused_with"]
    assert (rival["id"], rival["effect"]) == ("read-text", "write")
    assert (await get(client, "/v1/skills/weather"))["confused_with"] == []
