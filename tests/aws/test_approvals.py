"""Confirmation and approval through the Lambda handlers, with their roles enforced."""

from tests.effects.shop import ran, shop_peer
from tests.support.meshes import caller


async def test_a_request_is_confirmed_then_approved_and_runs_once(fresh, start_peer):
    agent, payload = await start_peer(), "x" * 20_000  # large enough to be kept in the bucket
    callers = [caller("planner"), caller("ops", role="operator")]
    await fresh.apply({"peers": [shop_peer(agent)], "callers": callers})

    asked = await fresh.delegate(intent=None, text="refund my order", payload=payload)
    pick = {"intent": None, "text": "yes", "follows": asked.json()["request_id"]}
    assert (await fresh.http("POST", "/v1/route", "planner", pick)).json()["intent"] == "refund"
    held = await fresh.delegate(**pick)
    assert (asked.status_code, held.status_code) == (428, 202)
    fresh.skip(3600)  # far past the gateway's limit, which must not bound the hold
    await fresh.run_jobs()

    [call] = (await fresh.http("GET", "/v1/approvals", "ops")).json()["approvals"]
    assert (call["payload"], agent.calls) == (payload, [])
    for expected in (200, 409):
        reply = await fresh.http("POST", f"/v1/approvals/{call['id']}", "ops", {"approve": True})
        assert reply.status_code == expected
        await fresh.run_jobs()
    assert ((await fresh.delegate(**pick)).json()["result"], ran(agent)) == (payload, ["refund"])
    assert (await fresh.http("GET", "/v1/approvals", "ops")).json()["approvals"] == []
    [proposal] = (await fresh.http("GET", "/v1/corrections", "ops")).json()["proposals"]
    assert (proposal["text"], proposal["intent"]) == ("refund my order", "refund")
