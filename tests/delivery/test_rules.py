"""The delivery rules, through a real socket on each side of the mesh."""

import asyncio
from datetime import UTC, datetime, timedelta

import pytest
from aiohttp import web

from intentmesh_core.model import limits
from tests.support.deadlines import TIMEOUT_MS, TIMEOUT_S, skipping_silence
from tests.support.meshes import as_caller, caller, peer
from tests.support.peers import DRIP, HANG, RESET, echo, status
from tests.support.users import jwt_for

BEST = {"selection": "best"}
DAY = 86_400


@pytest.fixture
def pair(start_mesh, start_peer):
    """A mesh whose first choice behaves as given, with a healthy standby."""

    async def start(behaviour, *, idempotent=False, **config):
        first, standby = await start_peer(behaviour), await start_peer()
        peers = [
            peer("first", first, quality=1, idempotent=idempotent, trust="verified"),
            peer("standby", standby, quality=0.1, idempotent=idempotent),
        ]
        return await start_mesh(router=BEST, peers=peers, **config), first, standby

    return start


@pytest.fixture
def single(start_mesh, start_peer):
    async def start(behaviour=echo, *, idempotent=False, **config):
        only = await start_peer(behaviour)
        return await start_mesh(peers=[peer("only", only, idempotent=idempotent)], **config), only

    return start


def outcomes(reply):
    return [(attempt["peer"], attempt["outcome"]) for attempt in reply.json()["attempts"]]


async def test_a_peer_that_refuses_the_connection_is_failed_over(pair):
    mesh, first, _ = await pair(echo)
    await first.stop()
    reply = await mesh.delegate(payload={"n": 1})
    assert outcomes(reply) == [("first", "refused"), ("standby", "ok")]
    assert (reply.status_code, reply.json()["result"]) == (200, {"n": 1})


@pytest.mark.parametrize(
    "behaviour",
    [status(429), status(503, Retry_After="1"), {"status": "rejected", "error": "not today"}],
    ids=["429", "503 with Retry-After", "rejected"],
)
async def test_work_that_cannot_have_started_always_fails_over(pair, behaviour):
    mesh, _, _ = await pair(behaviour)
    assert (await mesh.delegate()).json()["peer"] == "standby"


MAY_HAVE_RUN = {
    "error answer": ({"status": "error", "error": "boom"}, "error"),
    "500": (status(500), "error"),
    "not JSON": (status(200, "<html>"), "error"),
    "redirect": (status(307, Location="/elsewhere"), "error"),
    "502": (status(502), "unknown"),
    "504": (status(504), "unknown"),
    "bare 503": (status(503), "unknown"),
    "reset": (RESET, "unknown"),
    "silence": (HANG, "unknown"),
    "drip": (DRIP, "unknown"),
}


@pytest.mark.parametrize(("behaviour", "expected"), MAY_HAVE_RUN.values(), ids=MAY_HAVE_RUN)
async def test_work_that_may_have_run_is_never_sent_again(pair, movable_clock, behaviour, expected):
    mesh, first, standby = await pair(skipping_silence(movable_clock, behaviour))
    reply = await mesh.delegate(idempotency_key="k", timeout_ms=TIMEOUT_MS)
    again = await mesh.delegate(idempotency_key="k")
    assert (reply.json()["status"], reply.status_code) == (
        expected,
        {"error": 502, "unknown": 504}[expected],
    )
    assert (again.json()["status"], again.json()["replayed"]) == (expected, True)
    assert (len(first.calls), len(standby.calls)) == (1, 0)


@pytest.mark.parametrize("behaviour", [row[0] for row in MAY_HAVE_RUN.values()], ids=MAY_HAVE_RUN)
async def test_idempotent_work_fails_over_in_time_under_the_same_key(
    pair, movable_clock, behaviour
):
    behaviour = skipping_silence(movable_clock, behaviour, TIMEOUT_S / 2)
    mesh, first, standby = await pair(behaviour, idempotent=True)
    assert (await mesh.delegate(timeout_ms=TIMEOUT_MS)).json()["peer"] == "standby"
    keys = {calls[0].headers["X-Idempotency-Key"] for calls in (first.calls, standby.calls)}
    assert len(keys) == 1


async def test_retry_safe_makes_work_repeatable(pair):
    mesh, _, _ = await pair(RESET)
    assert (await mesh.delegate(retry_safe=True)).json()["peer"] == "standby"


async def test_work_that_may_have_run_goes_only_to_a_peer_that_can_repeat_it(
    start_mesh, start_peer
):
    first, other = await start_peer(RESET), await start_peer()
    peers = [peer("first", first, quality=1, idempotent=True), peer("other", other, quality=0)]
    mesh = await start_mesh(router=BEST, peers=peers)
    assert (await mesh.delegate()).json()["status"] == "error"
    assert other.calls == []


async def test_failover_stops_at_max_attempts(start_mesh, start_peer):
    busy = await start_peer(status(429))
    peers = [peer(f"p{n}", busy) for n in range(5)]
    mesh = await start_mesh(router={"max_attempts": 2}, peers=peers)
    reply = await mesh.delegate()
    assert (reply.status_code, reply.json()["status"], len(busy.calls)) == (503, "no_route", 2)
    assert "Retry-After" in reply.headers


@pytest.mark.parametrize(
    "key",
    [
        {"idempotency_key": "k"},
        {"idempotencyKey": "k"},
        {"request_id": "k"},
        {"headers": {"Idempotency-Key": '"k"'}},
        {"headers": {"X-Idempotency-Key": "k"}},
    ],
    ids=str,
)
async def test_a_key_replays_however_it_is_given(single, key):
    mesh, only = await single()
    first = (await mesh.delegate(payload=[1], **key)).json()
    again = (await mesh.delegate(payload=[1], idempotency_key="k")).json()
    assert again == first | {"replayed": True}
    assert len(only.calls) == 1


async def test_without_a_key_each_request_runs(single):
    mesh, only = await single()
    answers = [(await mesh.delegate()).json() for _ in range(2)]
    assert len(only.calls) == 2
    assert await mesh.outcome(answers[0]["request_id"]) == answers[0]


async def test_ids_deadlines_a_refreshed_token_and_key_order_leave_a_request_the_same(single):
    mesh, _ = await single()
    await mesh.delegate(
        idempotency_key="k", payload={"a": 1, "b": 2}, auth={"token": jwt_for("ada")}
    )
    again = await mesh.delegate(
        idempotency_key="k",
        payload={"b": 2, "a": 1},
        request_id="other",
        trace_id="other",
        deadline="2001-01-01T00:00:00Z",
        auth={"token": jwt_for("ada")},
    )
    assert (again.status_code, again.json()["replayed"]) == (200, True)


async def test_the_same_key_with_another_request_is_a_conflict(single):
    mesh, only = await single()
    await mesh.delegate(idempotency_key="k", payload=1)
    reply = await mesh.delegate(idempotency_key="k", payload=2)
    assert (reply.status_code, reply.json()["status"], len(only.calls)) == (422, "conflict", 1)


async def test_a_key_belongs_to_one_caller(single):
    mesh, only = await single(callers=[caller("a"), caller("b"), caller("op", role="operator")])
    for who in "ab":
        answer = (await mesh.delegate(who, request_id="r", payload=who)).json()
        assert (answer["result"], answer["replayed"]) == (who, False)
    assert len({call.headers["X-Idempotency-Key"] for call in only.calls}) == 2
    assert (await mesh.outcome("r", "a"))["result"] == "a"
    assert (await mesh.outcome("r?caller=a", "op"))["result"] == "a"
    assert (await mesh.outcome("r?caller=a", "b"))["result"] == "b"


async def test_another_callers_delegation_is_not_found(single):
    mesh, _ = await single(callers=[caller("a"), caller("b")])
    await mesh.delegate("a", request_id="orders/7", idempotency_key="k")
    assert (await mesh.outcome("orders/7", "a"))["status"] == "ok"
    assert (await mesh.get("/v1/delegations/orders/7", headers=as_caller("b"))).status_code == 404


async def test_a_running_key_answers_in_progress(single):
    release = asyncio.Event()

    async def slow(seen):
        await release.wait()
        return echo(seen)

    mesh, only = await single(slow)
    first = asyncio.create_task(mesh.delegate(idempotency_key="k"))
    await only.arrived.wait()
    reply = await mesh.delegate(idempotency_key="k")
    release.set()
    assert (reply.status_code, reply.json()["status"]) == (409, "in_progress")
    assert reply.headers["Retry-After"] == "1"
    assert (await first).status_code == 200


@pytest.mark.parametrize(
    ("behaviour", "kept_s"), [(echo, DAY), (RESET, 30 * DAY)], ids=["ok", "unknown"]
)
async def test_an_outcome_binds_its_key_for_the_stated_time(
    single, movable_clock, behaviour, kept_s
):
    mesh, only = await single(behaviour, history={"retention_days": 2})
    await mesh.delegate(idempotency_key="k")
    movable_clock.advance(kept_s - 60)
    assert (await mesh.delegate(idempotency_key="k")).json()["replayed"]
    movable_clock.advance(120)
    assert not (await mesh.delegate(idempotency_key="k")).json()["replayed"]
    assert len(only.calls) == 2


@pytest.mark.parametrize(
    ("behaviour", "idempotent"),
    [({"status": "rejected"}, False), (status(500), True)],
    ids=["nothing started", "repeatable"],
)
async def test_a_key_is_freed_when_sending_again_is_safe(single, behaviour, idempotent):
    mesh, only = await single(behaviour, idempotent=idempotent)
    failed = await mesh.delegate(idempotency_key="k", request_id="first")
    only.behaviour = echo
    answer = (await mesh.delegate(idempotency_key="k", request_id="second")).json()
    assert (answer["status"], answer["replayed"]) == ("ok", False)
    assert await mesh.outcome("first") == failed.json()


async def test_a_result_of_four_megabytes_replays(single):
    mesh, only = await single()
    payload = "x" * 4 * limits.MIB
    for replayed in (False, True):
        answer = (await mesh.delegate(idempotency_key="k", payload=payload)).json()
        assert answer["result"] == payload and answer["replayed"] is replayed
    assert len(only.calls) == 1


async def test_a_reply_over_the_limit_is_a_stored_error_even_if_repeatable(single):
    huge = {"status": "ok", "result": "x" * limits.REPLY_BYTES}
    mesh, only = await single(lambda seen: web.json_response(huge), idempotent=True)
    answers = [(await mesh.delegate(idempotency_key="k")).json() for _ in range(2)]
    assert [(a["status"], a["replayed"]) for a in answers] == [("error", False), ("error", True)]
    assert len(only.calls) == 1


async def test_an_expired_envelope_is_never_sent(single):
    mesh, only = await single()
    past = (datetime.now(UTC) - timedelta(minutes=5)).isoformat()
    reply = await mesh.delegate(idempotency_key="k", deadline=past)
    assert (reply.status_code, reply.json()["status"], only.calls) == (504, "timeout", [])
    assert (await mesh.delegate(idempotency_key="k")).json()["status"] == "ok"


async def test_repeatable_work_that_meets_silence_is_a_timeout(single, movable_clock):
    mesh, _ = await single(skipping_silence(movable_clock, HANG), idempotent=True)
    assert (await mesh.delegate(timeout_ms=TIMEOUT_MS)).json()["status"] == "timeout"


async def test_five_failures_open_the_breaker_for_every_instance(single, start_mesh):
    mesh, only = await single(status(500))
    for _ in range(5):
        assert (await mesh.delegate()).status_code == 502
    for instance in (mesh, await start_mesh()):
        reply = await instance.delegate()
        assert (reply.status_code, reply.json()["status"]) == (503, "no_route")
        assert 0 < int(reply.headers["Retry-After"]) <= 60
    assert len(only.calls) == 5


@pytest.mark.parametrize(
    ("behaviour", "request_"),
    [
        (status(400), {}),
        (HANG, {"timeout_ms": 40}),
        (echo, {"response_schema": {"json_schema": {"not": {}}}}),
    ],
    ids=["bad payload", "impossible deadline", "impossible schema"],
)
async def test_a_callers_fault_never_counts_against_a_peer(single, behaviour, request_):
    mesh, _ = await single(behaviour)
    for _ in range(7):
        reply = await mesh.delegate(**request_)
        # On a busy machine a short deadline can be too short even to connect.
        assert reply.status_code in (502, 504) or outcomes(reply) == [("only", "unsendable")]
    [health] = (await mesh.get("/v1/health")).json()["peers"]
    assert (health["health"], health["circuit"]) == (1, "closed")


async def test_a_result_is_held_to_its_schema(single):
    mesh, _ = await single()
    schema = {"json_schema": {"properties": {"n": {"type": "integer"}}}}
    assert (await mesh.delegate(payload={"n": 1}, response_schema=schema)).status_code == 200
    reply = await mesh.delegate(payload={"n": "one"}, response_schema=schema)
    assert (reply.status_code, reply.json()["status"]) == (502, "schema_mismatch")


@pytest.mark.parametrize(
    "behaviour", [status(404), status(400), {"status": "error"}], ids=["404", "400", "error"]
)
async def test_a_peer_that_only_ever_says_no_loses_its_share_but_not_its_health(
    start_mesh, start_peer, behaviour
):
    broken, sound = await start_peer(behaviour), await start_peer()
    mesh = await start_mesh(peers=[peer("broken", broken, quality=0.9), peer("sound", sound)])
    for _ in range(100):
        await mesh.delegate()
    assert len(broken.calls) < 25
    assert {row["health"] for row in (await mesh.get("/v1/health")).json()["peers"]} == {1}
