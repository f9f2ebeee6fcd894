from datetime import UTC, datetime

import pytest

from intentmesh.admin.probes import probe_peers
from intentmesh.components.registry import audit
from intentmesh.hosts.messages import handle_message
from tests.support.deadlines import TIMEOUT_MS, TIMEOUT_S, skipping_silence
from tests.support.meshes import as_caller, caller, peer
from tests.support.peers import HANG, echo, status

CALLERS = [caller("a"), caller("planner"), caller("ops", role="operator")]


async def health(client, who=None):
    reply = await client.get("/v1/health", headers=as_caller(who) if who else {})
    return {row["peer"]: row for row in reply.json()["peers"]}


async def test_a_peer_drains_itself_on_every_instance(start_mesh, start_peer, movable_clock):
    first = await start_mesh(peers=[peer("a", await start_peer())], callers=CALLERS)
    second = await start_mesh()
    assert (await second.delegate("planner")).status_code == 200
    now = datetime.now(UTC).isoformat()
    report = {"peer": "a", "state": "Draining", "observedAt": now, "ttlS": 30}
    for applied in (True, False):
        reply = await first.post("/v1/health", json=report, headers=as_caller("a"))
        assert reply.json() == {"applied": applied}
    movable_clock.advance(1)
    refused = await second.delegate("planner")
    assert refused.status_code == 503
    assert int(refused.headers["Retry-After"]) < 30
    assert (await health(second, "planner"))["a"]["state"] == "draining"


@pytest.mark.parametrize(
    ("who", "change", "http", "named"),
    [
        ("planner", {}, 403, "its own"),
        ("ops", {"peer": "nobody"}, 404, "No peer"),
        ("a", {"state": "asleep"}, 400, "state"),
        ("a", {"ttl_s": 10**9}, 400, "ttl_s"),
        ("a", {"observed_at": "yesterday"}, 400, "observed_at"),
        ("a", {"observed_at": "9999-12-31T23:59:59-12:00"}, 400, "future"),
    ],
)
async def test_a_bad_report_is_refused_and_changes_nothing(start_mesh, who, change, http, named):
    client = await start_mesh(peers=[peer("a", "http://127.0.0.1:9/")], callers=CALLERS)
    report = {"peer": "a", "state": "down"} | change
    reply = await client.post("/v1/health", json=report, headers=as_caller(who))
    assert reply.status_code == http
    assert named in reply.json()["error"]["message"]
    assert (await health(client, "ops"))["a"]["state"] == "up"


async def test_only_an_operator_resets_a_breaker_and_it_is_audited(start_mesh, start_peer):
    failing = await start_peer(status(500))
    client = await start_mesh(peers=[peer("a", failing)], callers=CALLERS)
    codes = [(await client.delegate("planner")).status_code for _ in range(6)]
    assert codes == [502] * 5 + [503]
    path = "/v1/peers/a/breaker/reset"
    assert (await client.post(path, headers=as_caller("a"))).status_code == 403
    assert (await client.post(path, headers=as_caller("ops"))).json()["circuit"] == "closed"
    failing.behaviour = echo
    assert (await client.delegate("planner")).status_code == 200
    [entry] = (await audit.read(client.mesh.store.table, action="reset_breaker")).entries
    assert (entry.actor, entry.target) == ("ops", "a")


async def test_a_hung_new_peer_is_failed_over_within_a_short_deadline(
    start_mesh, start_peer, movable_clock
):
    hung = await start_peer(skipping_silence(movable_clock, HANG, TIMEOUT_S / 2))
    good = await start_peer()
    peers = [peer("a", hung, idempotent=True), peer("b", good, idempotent=True)]
    client = await start_mesh(peers=peers, router={"selection": "best"})
    answer = (await client.delegate(timeout_ms=TIMEOUT_MS)).json()
    assert [attempt["outcome"] for attempt in answer["attempts"]] == ["timeout", "ok"]


async def test_a_peer_that_was_checked_while_it_restarted_is_back_in_seconds(
    start_mesh, start_peer, movable_clock
):
    restarting = await start_peer(status(503))
    client = await start_mesh(peers=[peer("a", restarting, health_url=restarting.url)])
    await probe_peers(client.mesh)
    for wait_s, answer, state in ((1, 503, "down"), (2, 200, "up")):
        restarting.behaviour = status(answer)
        movable_clock.advance(wait_s)
        [message] = await client.mesh.store.inbox.receive(limit=10, hide_s=600)
        await handle_message(client.mesh, message.body)
        assert (await health(client))["a"]["state"] == state


async def test_a_health_url_takes_a_peer_out_and_brings_it_back(start_mesh, start_peer):
    sick, guarded = await start_peer(status(503)), await start_peer(status(401))
    peers = [
        peer("a", sick, health_url=f"{sick.url}health"),
        peer("b", guarded, health_url=guarded.url),
        peer("c", guarded, drained=True),
    ]
    client = await start_mesh(peers=peers)
    assert await probe_peers(client.mesh) == 2
    assert [row["state"] for row in (await health(client)).values()] == ["down", "up", "draining"]
    assert [seen.path for seen in sick.calls] == ["/health"] * 2
    sick.behaviour = status(200)
    await probe_peers(client.mesh)
    assert (await health(client))["a"]["state"] == "up"
