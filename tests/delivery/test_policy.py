"""Identity, trust, clearance, depth and what reaches a peer."""

import json

import aiohttp
import pytest

from tests.support.meshes import as_caller, caller, peer, token_of
from tests.support.peers import status

NOWHERE = "http://127.0.0.1:1/"
CALLERS = [caller("planner"), caller("narrow", allow=["other"]), caller("op", role="operator")]


def refusal(reply):
    return reply.status_code, reply.json()["status"], reply.json()["error"]["code"]


@pytest.fixture
async def worker(start_peer):
    return await start_peer()


@pytest.fixture
async def mesh(start_mesh, worker):
    return await start_mesh(callers=CALLERS, peers=[peer("worker", worker)])


@pytest.mark.parametrize("headers", [{}, {"Authorization": "Bearer wrong"}, {"Authorization": "x"}])
async def test_a_stranger_is_refused(mesh, worker, headers):
    reply = await mesh.delegate(headers=headers)
    assert refusal(reply) == (401, "rejected", "unauthenticated")
    challenge = 'Bearer error="invalid_token"' if "Bearer wrong" in headers.values() else "Bearer"
    assert (reply.headers["WWW-Authenticate"], worker.calls) == (challenge, [])


async def test_only_an_operator_may_name_another_sender(mesh, worker):
    assert refusal(await mesh.delegate("planner", sender="op")) == (
        403,
        "rejected",
        "sender_mismatch",
    )
    await mesh.delegate("op", sender="planner")
    assert [call.json["sender"] for call in worker.calls] == ["planner"]
    assert (await mesh.delegate("op", sender="narrow")).status_code == 403


async def test_a_caller_may_use_only_its_allowed_intents(mesh):
    for extra in ({}, {"recipient": "worker"}, {"intent": "WORK"}, {"intent": "absent"}):
        reply = await mesh.delegate("narrow", **extra)
        assert refusal(reply) == (403, "rejected", "intent_not_allowed")


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "mesh.example"},
        {"Origin": "https://site.example"},
        {"X-Forwarded-For": "192.0.2.1"},
        {"X-Real-IP": "192.0.2.1"},
        {"Via": "1.1 proxy"},
    ],
    ids=str,
)
async def test_an_open_mesh_refuses_what_is_not_a_local_program(start_mesh, worker, headers):
    mesh = await start_mesh(peers=[peer("worker", worker)])
    assert refusal(await mesh.delegate(headers=headers)) == (403, "rejected", "not_local")
    assert (await mesh.delegate(headers={"Origin": mesh.url})).status_code == 200
    assert worker.calls[0].json["sender"] == "local"


async def test_an_open_mesh_refuses_what_a_bare_nginx_sends(start_mesh):
    mesh = await start_mesh()
    async with aiohttp.ClientSession(version=aiohttp.HttpVersion10) as session:
        reply = await session.get(f"{mesh.url}/v1/audit")
        assert (reply.status, (await reply.json())["error"]["code"]) == (403, "not_local")


async def test_the_dry_run_gives_a_reason_for_every_exclusion(start_mesh):
    peers = [
        peer("fine", NOWHERE, cost_usd=10, clearance="restricted"),
        peer("new", NOWHERE, trust="unverified"),
        peer("banned", NOWHERE, trust="denied"),
        peer("uncleared", NOWHERE),
        peer("dear", NOWHERE, cost_usd=100, clearance="restricted"),
        peer("resting", NOWHERE, drained=True, clearance="restricted"),
    ]
    mesh = await start_mesh(peers=peers, policy={"max_root_cost_usd": 10})
    decision = (await mesh.route(classification="confidential", max_cost_usd=10)).json()
    assert [candidate["peer"] for candidate in decision["candidates"]] == ["fine"]
    assert {row["peer"]: row["code"] for row in decision["excluded"] if row["reason"]} == {
        "new": "trust",
        "banned": "trust",
        "uncleared": "clearance",
        "dear": "cost",
        "resting": "drained",
    }


async def test_recipient_and_candidates_skip_choosing_but_never_policy(start_mesh, start_peer):
    a, b, c = [await start_peer() for _ in range(3)]
    mesh = await start_mesh(peers=[peer("a", a), peer("b", b), peer("c", c, trust="suspicious")])
    for _ in range(5):
        assert (await mesh.delegate(recipient="b")).json()["peer"] == "b"
        assert (await mesh.delegate(candidates=["a", "c"])).json()["peer"] == "a"
    assert refusal(await mesh.delegate(recipient="c")) == (403, "rejected", "recipient_barred")
    assert refusal(await mesh.delegate(recipient="z")) == (404, "no_route", "no_recipient")
    assert (await mesh.delegate(recipient="b", text="anything")).json()["intent"] == "work"
    assert c.calls == []


async def test_an_unknown_intent_has_no_route_and_names_the_nearest(mesh):
    reply = await mesh.delegate("planner", intent="wrok")
    assert refusal(reply) == (404, "no_route", "no_match")
    assert "'work'" in reply.json()["error"]["message"]


async def test_a_router_that_is_off_has_no_candidates(start_mesh):
    mesh = await start_mesh(router={"enabled": False}, peers=[peer("a", NOWHERE)])
    decision = (await mesh.route()).json()
    assert (decision["decision"], decision["candidates"]) == ("none", [])
    assert refusal(await mesh.delegate()) == (503, "no_route", "router_disabled")


async def test_without_fallback_to_peer_a_request_must_name_its_recipient(start_mesh, worker):
    mesh = await start_mesh(router={"fallback_to_peer": False}, peers=[peer("a", worker)])
    assert (await mesh.route()).json()["decision"] == "none"
    assert (await mesh.route(sender="a")).json()["decision"] == "local"
    assert refusal(await mesh.delegate()) == (404, "no_route", "no_fallback")
    assert (await mesh.delegate(recipient="a")).status_code == 200


async def test_the_senders_own_skill_wins_a_route_but_never_a_delegation(start_mesh, start_peer):
    me, other = await start_peer(), await start_peer()
    mesh = await start_mesh(callers=[caller("me")], peers=[peer("me", me), peer("other", other)])
    assert (await mesh.route("me")).json()["decision"] == "local"
    assert {(await mesh.delegate("me")).json()["peer"] for _ in range(5)} == {"other"}


async def test_local_first_needs_the_stated_confidence(start_mesh):
    skill = {"id": "translate", "examples": ["put this into French", "say it in German"]}
    peers = [peer(id, NOWHERE, skills=[skill]) for id in ("me", "other")]
    for threshold, expected in ((0.5, "local"), (1, "peer")):
        mesh = await start_mesh(router={"local_confidence_threshold": threshold}, peers=peers)
        decision = (await mesh.route(sender="me", text="put my letter into French")).json()
        assert decision["decision"] == expected


async def test_a_peer_gets_the_context_one_level_deeper(mesh, worker):
    trace = "0af7651916cd43dd8448eb211c80319c"
    headers = {"traceparent": f"00-{trace}-b7ad6b7169203331-01", "tracestate": "a=1"}
    answer = await mesh.delegate("planner", headers, request_id="r-1", version="1.7", novel=[1])
    [call] = worker.calls
    assert answer.json()["trace_id"] == trace
    assert call.headers["traceparent"].split("-")[1] == trace
    assert call.headers["tracestate"] == "a=1"
    assert (call.headers["X-Delegation-Depth"], call.headers["X-Root-Request-Id"]) == ("1", "r-1")
    assert call.json["auth"]["delegation_depth"] == 1
    assert call.json["auth"]["chain"] == ["planner", "worker"]
    assert (call.json["version"], call.json["novel"]) == ("1.7", [1])


async def test_a_root_id_in_any_script_survives_the_headers(mesh, worker):
    await mesh.delegate("planner", request_id="заказ 7, 100%")
    passed = {name: worker.calls[0].headers[name] for name in ["X-Root-Request-Id"]}
    await mesh.delegate("planner", passed)
    assert worker.calls[1].json["auth"]["root_request_id"] == "заказ 7, 100%"


@pytest.mark.parametrize(
    "deep",
    [{"auth": {"delegation_depth": 3}}, {"headers": {"X-Delegation-Depth": "1, 3"}}],
    ids=str,
)
async def test_a_request_at_max_depth_is_rejected(mesh, deep):
    assert refusal(await mesh.delegate("planner", **deep)) == (403, "rejected", "too_deep")
    assert (await mesh.delegate("planner", auth={"delegation_depth": 2})).status_code == 200


@pytest.mark.parametrize(
    ("passed", "code", "chain"),
    [
        (["X-Delegation-Chain"], "loop", "planner -> a -> b -> a"),
        ([], "too_deep", "a -> b -> a"),
    ],
    ids=["with the chain", "with depth and root only"],
)
async def test_a_ring_is_stopped_with_its_chain(start_mesh, start_peer, passed, code, chain):
    refusals = []

    def hand_on(me, intent):
        async def behaviour(seen):
            names = ["X-Delegation-Depth", "X-Root-Request-Id", *passed]
            reply = await mesh.delegate(me, {n: seen.headers[n] for n in names}, intent=intent)
            refusals.extend([reply.json()["error"]] if reply.status_code == 403 else [])
            return {"status": "ok"}

        return behaviour

    a, b = await start_peer(hand_on("a", "pong")), await start_peer(hand_on("b", "ping"))
    mesh = await start_mesh(
        callers=[caller("planner"), caller("a"), caller("b")],
        peers=[peer("a", a, "ping"), peer("b", b, "pong")],
    )
    await mesh.delegate("planner", intent="ping")
    [stopped] = refusals
    assert stopped["code"] == code and chain in stopped["message"]


async def test_a_token_goes_only_to_a_forward_peer(start_mesh, start_peer):
    plain, forward = await start_peer(status(429)), await start_peer()
    peers = [
        peer("plain", plain, quality=1),
        peer("fwd", forward, quality=0, auth={"type": "forward"}),
    ]
    mesh = await start_mesh(router={"selection": "best"}, callers=CALLERS, peers=peers)
    await mesh.delegate("planner", auth={"token": "end-user"})
    assert "end-user" not in repr(plain.calls[0])
    assert forward.calls[0].headers["Authorization"] == "Bearer end-user"


@pytest.mark.parametrize("token", [token_of("planner"), f"Bearer {token_of('op')}"])
async def test_a_credential_for_the_mesh_never_leaves_it(start_mesh, worker, token):
    mesh = await start_mesh(callers=CALLERS, peers=[peer("w", worker, auth={"type": "forward"})])
    refused = await mesh.delegate("planner", auth={"token": token})
    assert (refused.json()["error"]["code"], worker.calls) == ("token_required", [])
    await mesh.delegate("planner", auth={"token": "u-1", "claims": {"copy": token, "sub": "u"}})
    assert "token-of" not in repr(worker.calls[0])
    assert worker.calls[0].json["auth"]["claims"] == {"sub": "u"}


async def test_feedback_is_one_vote_by_the_caller_alone(mesh):
    await mesh.delegate("planner", request_id="r")

    async def vote(who):
        url = "/v1/delegations/r/feedback"
        return (await mesh.post(url, json={"score": 0}, headers=as_caller(who))).status_code

    async def quality():
        return (await mesh.route("planner")).json()["candidates"][0]["parts"]["quality"]

    before = await quality()
    assert [await vote(who) for who in ("narrow", "op", "planner", "planner")] == [
        404,
        403,
        200,
        409,
    ]
    assert await quality() < before


BAD_BODIES = {
    "empty": (b"", 400, "not JSON"),
    "array": (b"[]", 400, "JSON object"),
    "not UTF-8": (b'{"text": "\xff"}', 400, "UTF-8"),
    "nothing asked": (b"{}", 400, "`intent`"),
    "numeric id": (b'{"intent": "work", "request_id": 7}', 400, "request_id"),
    "line break": (b'{"intent": "work", "request_id": "a\\r\\nX: y"}', 400, "request_id"),
    "major version": (b'{"intent": "work", "version": "2.0"}', 400, "version"),
    "no time zone": (b'{"intent": "work", "deadline": "2030-01-01T00:00"}', 400, "deadline"),
    "negative cost": (b'{"intent": "work", "max_cost_usd": -1}', 400, "max_cost_usd"),
    "NaN": (b'{"intent": "work", "payload": NaN}', 400, "not JSON"),
    "infinite": (b'{"intent": "work", "payload": 1e999}', 400, "too large"),
    "misspelt key": (b'{"intent": "work", "idempotencykey": "k"}', 400, "idempotency_key"),
    "bad schema": (
        b'{"intent": "work", "response_schema": {"json_schema": {"type": 1}}}',
        400,
        "schema",
    ),
    "deep": (b'{"intent": "work", "payload": ' + b"[" * 150 + b"]" * 150 + b"}", 413, "100"),
    "very deep": (b"[" * 1_000_000, 413, "100"),
    "long text": (json.dumps({"text": "a" * 100_001}).encode(), 413, "100000"),
    "large": (b" " * 6_000_000, 413, "5,242,880"),
}


@pytest.mark.parametrize(("body", "http", "named"), BAD_BODIES.values(), ids=BAD_BODIES)
async def test_a_bad_request_names_its_fault_and_stores_nothing(mesh, worker, body, http, named):
    reply = await mesh.post("/v1/delegate", content=body, headers=as_caller("planner"))
    assert (reply.status_code, reply.json()["status"]) == (http, "invalid")
    assert named in reply.json()["error"]["message"]
    assert (worker.calls, await mesh.mesh.store.table.query("time#0", index="by_time")) == ([], [])
