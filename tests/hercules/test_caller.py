import asyncio
import json

import pytest

from tests.hercules.agents import RESPONSE_KEYS, api_key, call, dotnet_time, envelope, send
from tests.support.deadlines import TIMEOUT_S, skipping_silence
from tests.support.meshes import caller, peer, run_jobs
from tests.support.peers import HANG, RESET, status


@pytest.fixture
async def worker(start_peer):
    return await start_peer()


@pytest.fixture
async def mesh(start_mesh, worker):
    return await start_mesh(peers=[peer("worker", worker)])


async def test_an_answer_has_the_exact_shape(mesh, worker):
    answer = await call(mesh, envelope(request_id="r-1", trace_id="t-1", payload='{"a": "é\\n🙂"}'))
    assert list(answer) == RESPONSE_KEYS
    assert answer | {"timestampOrUtc": None} == dict.fromkeys(RESPONSE_KEYS) | {
        "requestId": "r-1",
        "status": "ok",
        "agent": "worker",
        "mode": "skill",
        "skill": "work",
        "result": '{"a":"é\\n🙂"}',
        "traceId": "t-1",
        "isSuccess": True,
    }
    assert worker.calls[0].json["payload"] == {"a": "é\n🙂"}


@pytest.mark.parametrize("text", ["plain", "42", "{not json", "x" * 2**20], ids=len)
async def test_text_stays_text_both_ways(mesh, text):
    assert (await call(mesh, envelope(payload=text)))["result"] == text


async def test_keys_are_read_in_any_case(mesh, worker):
    body = {"Request_Id": "r", "INTENT": "work", "Payload": "x", "Auth": {"Delegation_Depth": 1}}
    assert (await call(mesh, body))["result"] == "x"
    assert worker.calls[0].headers["X-Delegation-Depth"] == "2"


async def test_the_mesh_as_recipient_means_any_peer(mesh):
    assert (await call(mesh, envelope(recipient="intentmesh")))["agent"] == "worker"


async def test_without_an_intent_the_payload_is_matched(start_mesh, worker):
    skills = [{"id": "translate", "keywords": ["translate"]}, {"id": "sum", "keywords": ["add"]}]
    mesh = await start_mesh(peers=[peer("worker", worker, skills=skills)])
    answer = await call(mesh, envelope(intent="", payload="please translate this"))
    assert answer["skill"] == "translate"


@pytest.mark.parametrize("key", [None, "k-1"], ids=["request_id alone", "with a key"])
@pytest.mark.parametrize(
    ("behaviour", "expected", "own"),
    [
        ({"status": "error", "error": "no"}, "error", "error"),
        (status(500), "error", "error"),
        (RESET, "timeout", "unknown"),
        (HANG, "timeout", "unknown"),
        ({"status": "accepted"}, "timeout", None),
    ],
    ids=["error", "500", "reset", "silence", "answers later"],
)
async def test_retries_never_run_work_twice(
    mesh, worker, movable_clock, behaviour, expected, own, key
):
    worker.behaviour = skipping_silence(movable_clock, behaviour)
    deadline = dotnet_time(TIMEOUT_S) if behaviour is HANG else None
    answer = await call(mesh, envelope(request_id="r-1", idempotency_key=key, deadline=deadline))
    assert (answer["status"], answer["requestId"], len(worker.calls)) == (expected, "r-1", 1)
    assert answer["error"].startswith(own or ("accepted", "in_progress"))


async def test_a_retry_during_the_work_times_out_and_a_later_one_gets_the_result(mesh, worker):
    release, body = asyncio.Event(), envelope()

    async def slow(seen):
        await release.wait()
        return {"status": "ok", "result": "done"}

    worker.behaviour = slow
    first = asyncio.create_task(call(mesh, body))
    await worker.arrived.wait()
    assert (await call(mesh, body))["status"] == "timeout"
    release.set()
    assert [(await first)["result"], (await call(mesh, body))["result"]] == ["done", "done"]
    assert len(worker.calls) == 1


async def test_a_replay_echoes_the_id_that_asked(mesh, worker):
    for request_id in ("r-1", "r-2"):
        answer = await call(mesh, envelope(request_id=request_id, idempotency_key="k"))
        assert (answer["requestId"], answer["status"]) == (request_id, "ok")
    assert len(worker.calls) == 1


@pytest.mark.parametrize(
    ("fields", "expected", "own"),
    [
        ({"intent": "unheard-of"}, "rejected", "no_route"),
        ({"auth": {"delegation_depth": 3}}, "rejected", "rejected"),
        ({"response_schema": {"json_schema": '{"type": 1}'}}, "rejected", "invalid"),
        ({"deadline": dotnet_time(-300)}, "timeout", "timeout"),
    ],
)
async def test_a_refusal_is_one_of_the_five_statuses(mesh, worker, fields, expected, own):
    answer = await call(mesh, envelope(request_id="r-1", **fields))
    assert (answer["status"], answer["requestId"], answer["isSuccess"]) == (expected, "r-1", False)
    assert answer["error"].startswith(f"{own}: ")
    assert worker.calls == []


async def test_a_reply_to_that_is_not_allowed_is_never_called(mesh, start_peer):
    listener = await start_peer()
    assert (await call(mesh, envelope(reply_to=listener.url)))["status"] == "ok"
    await run_jobs(mesh.mesh)
    assert listener.calls == []


async def test_a_reused_key_is_rejected(mesh):
    await call(mesh, envelope(idempotency_key="k", payload="one"))
    answer = await call(mesh, envelope(idempotency_key="k", payload="two"))
    assert (answer["status"], answer["error"][:8]) == ("rejected", "conflict")


async def test_no_peer_just_now_is_worth_a_retry(mesh, worker):
    body = envelope()
    await worker.stop()
    assert (await send(mesh, body)).json()["status"] == "error"
    await worker.start()
    assert (await send(mesh, body)).json()["status"] == "ok"


async def test_a_schema_mismatch_ends_with_the_schema(mesh):
    schema = json.dumps({"required": ["summary"]}, separators=(",", ":"))
    answer = await call(mesh, envelope(payload="{}", response_schema={"json_schema": schema}))
    assert answer["status"] == "schema_mismatch"
    assert answer["error"].endswith(schema)


async def test_the_greater_of_two_depths_counts(mesh):
    assert (await call(mesh, headers={"X-Delegation-Depth": "1, 3"}))["status"] == "rejected"


@pytest.mark.parametrize(
    "body",
    [b"", b"[]", b"{", b'{"request_id": 1, "intent": "work"}', b'{"intent": "work"}', b"{}"],
)
async def test_what_is_no_envelope_or_has_no_id_is_a_400(mesh, worker, body):
    reply = await mesh.post("/api/mesh/intent", content=body)
    assert (reply.status_code, list(reply.json()), worker.calls) == (400, ["error"], [])


async def test_an_api_key_names_the_sender_and_stays_in_the_mesh(start_mesh, worker):
    peers = [peer("worker", worker, auth={"type": "forward"})]
    mesh = await start_mesh(peers=peers, callers=[caller("planner")])
    key = api_key("planner")
    for headers in ({}, api_key("stranger")):
        reply = await send(mesh, headers=headers)
        assert (reply.status_code, list(reply.json())) == (401, ["error", "supportedMethods"])
    reply = await send(mesh, envelope(sender="another"), key)
    assert (reply.status_code, list(reply.json())) == (403, ["error", "reason", "code"])

    body = envelope(sender="planner", auth={"auth_type": "apikey", "token": key["X-Api-Key"]})
    assert (await call(mesh, body, key))["status"] == "rejected"  # no token is left to forward
    body = envelope(sender="planner", request_id="next", auth={"token": "of-a-user"})
    assert (await call(mesh, body, key))["status"] == "ok"
    [seen] = worker.calls
    assert key["X-Api-Key"] not in f"{seen.raw}{seen.headers}"
