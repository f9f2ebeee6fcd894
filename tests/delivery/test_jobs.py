"""Long work: queued jobs, results posted later, callbacks and settling."""

import asyncio
import hashlib

import jwt
import pytest

from intentmesh.delegation.jobs import work
from intentmesh.ports.storage import StoreUnavailable
from intentmesh_core.delivery.record import record_id
from tests.support.meshes import as_caller, caller, peer, run_jobs
from tests.support.peers import HANG, RESET, echo, status

JOB = {"respond_async": True, "request_id": "job"}
ACCEPTED = {"status": "accepted"}


@pytest.fixture
async def inbox(start_peer):
    return await start_peer(status(204))


@pytest.fixture
def setup(start_mesh, start_peer, inbox):
    async def start(behaviour=echo, **fields):
        worker = await start_peer(behaviour)
        planner = caller("planner", reply_to=[f"{inbox.url}results/"], budget_usd_per_day=1)
        callers = [planner, caller("worker"), caller("op", role="operator")]
        return await start_mesh(callers=callers, peers=[peer("worker", worker, **fields)]), worker

    return start


async def state_of(mesh):
    return (await mesh.outcome("job", "planner"))["status"]


async def test_a_job_is_accepted_then_run_once_however_often_its_message_comes(setup):
    mesh, worker = await setup()
    for replayed in (False, True):
        reply = await mesh.delegate("planner", payload=[1], **JOB)
        assert (reply.status_code, reply.json()["replayed"]) == (202, replayed)
    assert (await state_of(mesh), worker.calls) == ("accepted", [])
    assert await run_jobs(mesh.mesh) == 2
    await work(mesh.mesh, record_id("planner", "job"))
    assert (await mesh.outcome("job", "planner"))["result"] == [1]
    assert len(worker.calls) == 1


async def test_a_large_job_without_a_key_is_claimed_all_the_same(setup):
    mesh, _ = await setup()
    reply = await mesh.delegate("planner", respond_async=True, payload="x" * 2_000_000)
    await run_jobs(mesh.mesh)
    outcome = await mesh.outcome(reply.json()["request_id"], "planner")
    assert len(outcome["result"]) == 2_000_000


async def test_a_job_runs_soon_after_its_peer_is_back_early(setup, movable_clock):
    mesh, _ = await setup()
    report = {"peer": "worker", "ttl_s": 600}
    await mesh.post("/v1/health", json=report | {"state": "draining"}, headers=as_caller("op"))
    await mesh.delegate("planner", timeout_ms=20_000, **JOB)
    await run_jobs(mesh.mesh)
    assert await state_of(mesh) == "accepted"
    movable_clock.advance(2)
    await mesh.post("/v1/health", json=report | {"state": "up"}, headers=as_caller("op"))
    await run_jobs(mesh.mesh)
    assert await state_of(mesh) == "ok"


async def test_a_job_is_not_sent_again_before_its_peers_retry_after(setup, movable_clock):
    mesh, worker = await setup(status(429, Retry_After="100"))
    await mesh.delegate("planner", **JOB)
    for _ in range(10):
        await run_jobs(mesh.mesh)
        await mesh.mesh.background.flush()
        movable_clock.advance(10)
    assert len(worker.calls) == 1
    worker.behaviour = echo
    movable_clock.advance(30)
    await run_jobs(mesh.mesh)
    assert await state_of(mesh) == "ok"


async def test_a_job_waits_out_an_open_breaker(setup, movable_clock):
    mesh, worker = await setup(status(500))
    for _ in range(5):
        await mesh.delegate("planner")
    worker.behaviour = echo
    await mesh.delegate("planner", **JOB)
    await run_jobs(mesh.mesh)
    assert (await state_of(mesh), len(worker.calls)) == ("accepted", 5)
    movable_clock.advance(61)
    await run_jobs(mesh.mesh)
    assert await state_of(mesh) == "ok"


async def test_a_job_that_never_found_a_peer_is_a_timeout_after_an_hour(setup, movable_clock):
    mesh, worker = await setup()
    await worker.stop()
    await mesh.delegate("planner", **JOB)
    await run_jobs(mesh.mesh)
    movable_clock.advance(3590)
    assert await state_of(mesh) == "accepted"
    movable_clock.advance(20)
    assert await state_of(mesh) == "timeout"


async def test_a_job_obeys_the_policy_of_the_moment_it_runs(setup):
    mesh, worker = await setup()
    await mesh.delegate("planner", **JOB)
    denied = await mesh.patch("/v1/peers/worker", json={"trust": "denied"}, headers=as_caller("op"))
    denied.raise_for_status()
    await run_jobs(mesh.mesh)
    assert (await state_of(mesh), worker.calls) == ("no_route", [])


async def test_a_dead_workers_job_is_unknown_once_its_skill_is_not_idempotent(setup, movable_clock):
    mesh, worker = await setup(HANG, idempotent=True)
    await mesh.delegate("planner", **JOB)
    dying = asyncio.create_task(work(mesh.mesh, record_id("planner", "job")))
    await worker.arrived.wait()
    dying.cancel()
    await asyncio.wait([dying])
    worker.behaviour, change = echo, {"skills": [{"id": "work", "idempotent": False}]}
    (await mesh.patch("/v1/peers/worker", json=change, headers=as_caller("op"))).raise_for_status()
    movable_clock.advance(31)
    await run_jobs(mesh.mesh)
    assert await state_of(mesh) == "unknown"
    again = await mesh.delegate("planner", request_id="job")
    assert (again.json()["status"], len(worker.calls)) == ("unknown", 1)


async def test_a_queued_job_is_cancelled_once(setup):
    mesh, worker = await setup()
    await mesh.delegate("planner", **JOB)
    for http in (200, 409):
        reply = await mesh.post("/v1/delegations/job/cancel", headers=as_caller("planner"))
        assert reply.status_code == http
    await run_jobs(mesh.mesh)
    assert worker.calls == []


@pytest.mark.parametrize("auth", ["forward", "none"])
async def test_a_jobs_token_is_kept_encrypted_and_only_while_it_is_needed(setup, tmp_path, auth):
    mesh, worker = await setup(auth={"type": auth})
    await mesh.delegate("planner", auth={"token": "marker-token"}, **JOB)

    async def sealed():
        return (await mesh.mesh.ledger.load(record_id("planner", "job"))).record.job.sealed_token

    assert bool(await sealed()) is (auth == "forward")
    await run_jobs(mesh.mesh)
    assert ("marker-token" in repr(worker.calls[0])) is (auth == "forward")
    assert await sealed() is None
    assert not any(b"marker-token" in path.read_bytes() for path in tmp_path.glob("mesh.db*"))


async def post_result(mesh, worker, who="worker", **body):
    return await mesh.post(worker.calls[0].json["reply_to"], json=body, headers=as_caller(who))


@pytest.mark.parametrize("queued", [True, False], ids=["job", "direct"])
async def test_a_peer_may_accept_and_post_its_result_later(setup, queued):
    mesh, worker = await setup(ACCEPTED, cost_usd=0.5)
    reply = await mesh.delegate("planner", request_id="job", respond_async=queued)
    await run_jobs(mesh.mesh)
    assert (reply.status_code, await state_of(mesh)) == (202, "accepted")
    assert (await post_result(mesh, worker, "planner", status="ok")).status_code == 403
    for result in ("first", "second"):
        posted = await post_result(mesh, worker, status="ok", result=result, cost_usd=0.2)
        assert posted.json()["recorded"] is (result == "first")
    outcome = await mesh.outcome("job", "planner")
    assert (outcome["result"], outcome["cost_usd"]) == ("first", 0.2)
    assert await mesh.mesh.budgets.spent_today("planner") == 200_000_000


@pytest.mark.parametrize("key", ["k", None], ids=["keyed", "unkeyed"])
async def test_a_result_that_overtakes_its_acceptance_is_asked_for_again(setup, key):
    mesh, worker = await setup()
    early = []

    async def post_then_accept(seen):
        early.append(await post_result(mesh, worker, status="ok"))
        return ACCEPTED

    worker.behaviour = post_then_accept
    await mesh.delegate("planner", idempotency_key=key)
    assert early[0].headers["Retry-After"] == "1"
    assert (await post_result(mesh, worker, status="ok")).json()["recorded"]


async def test_a_result_posted_later_is_held_to_the_schema(setup):
    mesh, worker = await setup(ACCEPTED)
    await mesh.delegate("planner", response_schema={"json_schema": {"type": "array"}}, **JOB)
    await run_jobs(mesh.mesh)
    await post_result(mesh, worker, status="ok", result={})
    assert await state_of(mesh) == "schema_mismatch"


async def test_an_unknown_and_then_its_late_result_are_called_back(setup, inbox, movable_clock):
    mesh, worker = await setup(ACCEPTED)
    await mesh.delegate("planner", reply_to=f"{inbox.url}results/1", **JOB)
    for _ in range(5):
        await run_jobs(mesh.mesh)
        movable_clock.advance(901)
    assert [call.json["status"] for call in inbox.calls] == ["unknown"]
    assert (await post_result(mesh, worker, status="ok", result=7)).json()["recorded"]
    await run_jobs(mesh.mesh)
    assert [call.json["result"] for call in inbox.calls] == [None, 7]
    assert len(worker.calls) == 1


async def test_a_callback_is_signed_and_retried_until_it_is_taken(setup, inbox, movable_clock):
    mesh, _ = await setup()
    url, inbox.behaviour = f"{inbox.url}results/1", status(500)
    await mesh.delegate("planner", reply_to=url, payload=7, **JOB)
    await run_jobs(mesh.mesh)
    inbox.behaviour = status(204)
    for _ in range(3):
        movable_clock.advance(30)
        await run_jobs(mesh.mesh)
    assert [call.json["result"] for call in inbox.calls] == [7, 7]
    [key] = jwt.PyJWKSet.from_dict((await mesh.get("/.well-known/jwks.json")).json()).keys
    claims = jwt.decode(inbox.calls[0].headers["X-Mesh-Signature"], key, audience=url)
    assert claims["body_sha256"] == hashlib.sha256(inbox.calls[0].raw).hexdigest()


@pytest.mark.parametrize("path", ["other/", "results/../other", "resultsX"])
async def test_results_go_only_where_the_operator_allowed(setup, inbox, path):
    mesh, _ = await setup()
    assert (await mesh.delegate("planner", reply_to=inbox.url + path, **JOB)).status_code == 403
    assert await run_jobs(mesh.mesh) == 0


@pytest.mark.parametrize(("done", "runs"), [(True, 1), (False, 2)], ids=["done", "not done"])
async def test_an_operator_settles_an_unknown(setup, done, runs):
    mesh, worker = await setup(RESET)
    await mesh.delegate("planner", request_id="job")
    [listed] = (await mesh.get("/v1/history", headers=as_caller("op"))).json()["delegations"]
    for who, http in (("planner", 403), ("op", 200), ("op", 409)):
        url = f"/v1/history/{listed['id']}/settle"
        assert (
            await mesh.post(url, json={"done": done}, headers=as_caller(who))
        ).status_code == http
    worker.behaviour = echo
    assert (await mesh.delegate("planner", request_id="job")).json()["status"] == "ok"
    assert len(worker.calls) == runs


async def test_a_job_sent_again_past_the_rate_limit_is_still_accepted(start_mesh, start_peer):
    callers = [caller("planner", rate_per_minute=1)]
    mesh = await start_mesh(callers=callers, peers=[peer("worker", await start_peer())])
    assert [(await mesh.delegate("planner", **JOB)).status_code for _ in range(2)] == [202, 202]


async def test_a_nested_job_waits_when_its_root_cannot_be_counted(setup, movable_clock):
    mesh, worker = await setup()
    await mesh.delegate("planner", auth={"root_request_id": "root"}, **JOB)
    budgets = mesh.mesh.budgets

    async def fail_once(*_):
        del budgets.count_nested
        raise StoreUnavailable

    budgets.count_nested = fail_once
    await run_jobs(mesh.mesh)
    movable_clock.advance(2)  # to the next timed round, in case the job was still backing off
    await run_jobs(mesh.mesh)
    assert (await state_of(mesh), len(worker.calls)) == ("ok", 1)


async def test_ending_an_overdue_job_never_returns_the_next_use_of_its_key(setup, movable_clock):
    mesh, _ = await setup()
    ledger, job = mesh.mesh.ledger, {"respond_async": True, "idempotency_key": "key"}
    await mesh.delegate("planner", request_id="first", timeout_ms=60_000, **job)
    read_earlier = await ledger.load(record_id("planner", "key"))
    movable_clock.advance(600)
    await mesh.delegate("planner", request_id="second", timeout_ms=60_000, **job)
    assert (await ledger.load(record_id("planner", "key"))).record.answer.request_id == "second"
    answer = (await ledger.expire_if_overdue(read_earlier)).record.answer
    assert (answer.request_id, answer.status) == ("first", "timeout")
