"""Calls that wait for a person."""

import asyncio
import json

import pytest

from tests.effects.shop import ran, shop_peer
from tests.support.meshes import as_caller, caller, eventually, peer, run_jobs

DAY = 86_400
CALLERS = [caller("app"), caller("ada", role="operator"), caller("bob", role="operator")]
REFUND = {"intent": "refund", "payload": {"order": 7}, "request_id": "r"}


@pytest.fixture
async def mesh(start_mesh, agent):
    return await start_mesh(peers=[shop_peer(agent)], callers=CALLERS)


async def held(mesh):
    return (await mesh.get("/v1/approvals", headers=as_caller("ada"))).json()["approvals"]


async def decide(mesh, call, approve=True, who="ada"):
    path = f"/v1/approvals/{call['id']}"
    return await mesh.post(path, json={"approve": approve}, headers=as_caller(who))


async def test_a_call_is_held_until_it_is_approved_and_then_runs_once(mesh, agent):
    for _ in range(2):
        reply = await mesh.delegate("app", **REFUND, text="for Ada")
        assert (reply.status_code, reply.json()["awaits_approval"]) == (202, True)
    await run_jobs(mesh.mesh)
    [call] = await held(mesh)
    assert (call["caller"], call["intent"], call["text"]) == ("app", "refund", "for Ada")
    assert (call["payload"], agent.calls) == ({"order": 7}, [])

    replies = await asyncio.gather(*(decide(mesh, call, who=who) for who in ("ada", "bob") * 3))
    assert sorted(reply.status_code for reply in replies) == [200, *[409] * 5]
    await run_jobs(mesh.mesh)
    again = (await mesh.delegate("app", **REFUND, text="for Ada")).json()
    assert (again["result"], ran(agent), await held(mesh)) == ({"order": 7}, ["refund"], [])

    audit = await mesh.get("/v1/audit?action=approvals.approve", headers=as_caller("ada"))
    assert [entry["target"] for entry in audit.json()["entries"]] == ["r"]
    requested, decided = mesh.mesh.telemetry.events
    names = {"id": call["id"], "caller": "app", "intent": "refund", "request_id": "r"}
    assert requested == {"event": "approval_requested", **names}
    assert (decided["event"], decided["approved"]) == ("approval_decided", True)


async def test_a_refusal_is_the_keys_answer(mesh, agent):
    await mesh.delegate("app", **REFUND)
    [call] = await held(mesh)
    await decide(mesh, call, approve=False)
    assert (await decide(mesh, call)).status_code == 409
    await run_jobs(mesh.mesh)
    again = await mesh.delegate("app", **REFUND)
    assert (again.status_code, (await mesh.outcome("r", "app"))["status"]) == (403, "rejected")
    assert (agent.calls, await held(mesh)) == ([], [])


@pytest.mark.parametrize(("named", "seconds"), [({}, DAY), ({"timeout_ms": 600_000}, 600)])
async def test_the_deadline_ends_it_as_rejected(mesh, agent, movable_clock, named, seconds):
    await mesh.delegate("app", **REFUND, **named)
    movable_clock.advance(seconds - 120)
    await run_jobs(mesh.mesh)
    [call] = await held(mesh)
    movable_clock.advance(121)
    assert (await held(mesh), (await decide(mesh, call)).status_code) == ([], 409)
    answer = await mesh.outcome("r", "app")
    assert (answer["status"], answer["error"]["code"]) == ("rejected", "approval_expired")
    assert agent.calls == []


async def test_a_late_approval_leaves_the_job_its_own_time(mesh, agent, movable_clock):
    await mesh.delegate("app", **REFUND)
    movable_clock.advance(DAY - 120)
    await decide(mesh, (await held(mesh))[0])
    movable_clock.advance(600)
    await run_jobs(mesh.mesh)
    assert ran(agent) == ["refund"]


async def test_an_approval_covers_only_the_request_that_was_shown(mesh, agent):
    await mesh.delegate("app", **REFUND)
    [shown] = await held(mesh)
    larger = REFUND | {"payload": {"order": 8}}
    assert (await mesh.delegate("app", **larger)).json()["status"] == "conflict"
    await mesh.post("/v1/delegations/r/cancel", headers=as_caller("app"))
    await mesh.delegate("app", **larger)
    assert (await decide(mesh, shown)).status_code == 404
    await run_jobs(mesh.mesh)
    assert ([call["payload"] for call in await held(mesh)], agent.calls) == ([{"order": 8}], [])


@pytest.mark.parametrize("sender", [None, "app"])
async def test_only_another_operator_decides(mesh, sender):
    await mesh.delegate("ada", **REFUND, sender=sender)
    [call] = await held(mesh)
    assert (await mesh.get("/v1/approvals", headers=as_caller("app"))).status_code == 403
    statuses = [(await decide(mesh, call, who=who)).status_code for who in ("app", "ada", "bob")]
    assert statuses == [403, 403, 200]


async def test_text_is_confirmed_before_it_is_held(shop):
    asked = (await shop.delegate(text="refund my order")).json()
    assert (asked["status"], await held(shop)) == ("confirm", [])
    assert (await shop.delegate(text="yes", follows=asked["request_id"])).status_code == 202
    assert [call["text"] for call in await held(shop)] == ["refund my order"]


@pytest.mark.parametrize(
    ("request_", "stricter", "code"),
    [
        ({"intent": "work"}, {"approval": True}, "approval_required"),
        ({"text": "do the work"}, {"effect": "destructive"}, "effect_changed"),
        ({"intent": "work"}, {"effect": "destructive"}, None),
    ],
)
async def test_a_waiting_job_obeys_a_stricter_skill(start_mesh, agent, request_, stricter, code):
    skill = {"id": "work", "examples": ["do the work"]}
    before = await start_mesh(peers=[peer("p", agent, skills=[skill])])
    await before.delegate(**request_, request_id="r", respond_async=True)
    after = await start_mesh(peers=[peer("p", agent, skills=[skill | stricter])])
    await run_jobs(after.mesh)
    error = (await after.outcome("r"))["error"]
    assert (error and error["code"], len(agent.calls)) == (code, 0 if code else 1)


async def test_an_approved_call_waits_for_its_peer_like_any_job(mesh, agent, movable_clock):
    await mesh.delegate("app", **REFUND)
    await agent.stop()
    await decide(mesh, (await held(mesh))[0])
    await run_jobs(mesh.mesh)
    await agent.start()

    async def has_run():
        movable_clock.advance(30)
        await run_jobs(mesh.mesh)
        return (await mesh.outcome("r", "app"))["status"] == "ok"

    await eventually(has_run)
    assert (ran(agent), await held(mesh)) == (["refund"], [])


async def test_the_list_is_paged_oldest_first(shop, movable_clock):
    for number in range(30):
        await shop.delegate(intent="refund", payload=number)
        movable_clock.advance(1)
    first = (await shop.get("/v1/approvals?limit=27")).json()
    rest = (await shop.get("/v1/approvals", params={"after": first["next"]})).json()
    payloads = [call["payload"] for call in first["approvals"] + rest["approvals"]]
    assert (payloads, rest["next"]) == (list(range(30)), None)


async def test_a_held_call_survives_a_crash_and_is_decided_by_command(start_process, agent, run):
    crashed = await start_process(peers=[shop_peer(agent)])
    await crashed.client.delegate(**REFUND)
    await crashed.kill()
    mesh = await start_process()
    assert '  payload: {"order":7}' in (await run("approvals", at=mesh)).stdout
    [call] = json.loads((await run("approvals", "--json", at=mesh)).stdout)["approvals"]
    assert (await run("approvals", "approve", call["id"], at=mesh)).exit_code == 0

    async def has_run():
        return (await mesh.client.outcome("r"))["status"] == "ok"

    await eventually(has_run)
    assert (await run("approvals", "refuse", call["id"], at=mesh)).exit_code == 5
    assert ran(agent) == ["refund"]
