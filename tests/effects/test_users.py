"""A delegation belongs to the forwarded user who sent it."""

import pytest

from intentmesh import AsyncClient, Conflict
from tests.a2a.conftest import start_agent  # noqa: F401
from tests.a2a.scripted import a2a_peer, call, calls, state, task
from tests.support.meshes import peer, run_jobs
from tests.support.peers import status
from tests.support.users import jwt_for

ADA, BOB = jwt_for("ada"), jwt_for("bob")


def as_user(token):
    return {"auth": {"token": token}}


@pytest.fixture
async def mesh(start_mesh, agent):
    return await start_mesh(peers=[peer("p", agent, auth={"type": "forward"}, effect="read")])


@pytest.mark.parametrize("queued", [False, True])
@pytest.mark.parametrize(
    ("first", "second", "same_user"),
    [
        (ADA, jwt_for("ada"), True),
        ("opaque", "opaque", True),
        (ADA, BOB, False),
        (ADA, jwt_for("ada", issuer="https://other.example"), False),
        (jwt_for(""), jwt_for(""), False),
        ("opaque", "refreshed", False),
        ("a.b.c", "a.b.d", False),
        (ADA, None, False),
    ],
    ids=["refreshed", "same", "subject", "issuer", "no-subject", "opaque", "not-jwt", "none"],
)
async def test_a_key_replays_only_to_its_user(mesh, agent, queued, first, second, same_user):
    request = {"idempotency_key": "k", "payload": "private", "respond_async": queued}
    earlier = (await mesh.delegate(**request, **as_user(first))).json()["request_id"]
    for _ in range(2):  # for a job, before it has run and after
        reply = await mesh.delegate(**request, **as_user(second))
        if not same_user:
            assert (reply.status_code, reply.json()["error"]["code"]) == (422, "other_user")
            assert earlier not in reply.text
        await run_jobs(mesh.mesh)
    assert (reply.json()["result"], len(agent.calls)) == ("private" if same_user else None, 1)


async def test_a_peer_gets_another_key_for_another_user(mesh, agent):
    agent.behaviour = status(429)  # nothing ran, so the key is free again
    for token in (ADA, jwt_for("ada"), BOB):
        await mesh.delegate(idempotency_key="k", **as_user(token))
    ada, refreshed, bob = (seen.headers["X-Idempotency-Key"] for seen in agent.calls)
    assert ada == refreshed != bob


async def test_a_look_up_for_a_user_gets_only_that_users_delegation(mesh):
    async with AsyncClient(mesh.url) as client:
        job = await client.submit("work", "private", forward_token=ADA)
        bobs = {"X-Forwarded-Token": BOB}
        assert (await mesh.post(f"/v1/delegations/{job}/cancel", headers=bobs)).status_code == 422
        await run_jobs(mesh.mesh)
        with pytest.raises(Conflict):
            await client.wait(job, forward_token=BOB)
        assert (await client.wait(job, forward_token=jwt_for("ada"))).result == "private"
    assert (await mesh.get(f"/v1/delegations/{job}/events", headers=bobs)).status_code == 422


async def test_only_its_user_follows_up_a_delegation_or_confirms_a_request(shop, agent):
    await shop.delegate(intent="order-status", request_id="done", **as_user(ADA))
    await shop.delegate(text="cancel my order", request_id="asked", **as_user(ADA))
    for earlier in ("done", "asked"):
        for token, expected in ((BOB, "conflict"), (None, "conflict"), (jwt_for("ada"), "ok")):
            reply = await shop.delegate(text="yes", follows=earlier, **as_user(token))
            assert reply.json()["status"] == expected
    assert len(agent.calls) == 3


async def test_an_a2a_task_and_its_context_stay_with_their_user(start_mesh, start_agent):  # noqa: F811
    agent = await start_agent(send=task("INPUT_REQUIRED", says="Which day?"))
    mesh = await start_mesh(peers=[a2a_peer("p", agent)])

    async def say(token, id, **address):
        message = {"messageId": id, "role": "ROLE_USER", "parts": [{"text": "book"}], **address}
        metadata = {"intent": "work", **as_user(token)}
        reply = await call(mesh, "SendMessage", {"message": message, "metadata": metadata})
        return reply.get("task", reply)

    asked = await say(ADA, "m-1", contextId="shared")
    assert state(asked) == "INPUT_REQUIRED"
    assert "another `auth.token`" in (await say(BOB, "m-1", contextId="shared"))["message"]
    assert "another `auth.token`" in (await say(BOB, "m-2", taskId=asked["id"]))["message"]
    await say(BOB, "m-3", contextId="shared")
    assert [
        "contextId" in sent.json["params"]["message"] for sent in calls(agent, "SendMessage")
    ] == [False] * 2

    mesh.headers["X-Forwarded-Token"] = BOB
    assert "no task" in (await call(mesh, "GetTask", {"id": asked["id"]}))["message"]
    listed = (await call(mesh, "ListTasks", {}))["tasks"]
    assert [each["id"] == asked["id"] for each in listed] == [False]
