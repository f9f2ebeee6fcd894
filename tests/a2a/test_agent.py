"""The mesh as an A2A agent: sending, retrying, and what each answer becomes."""

import asyncio

import pytest
from a2a.compat.v0_3.types import AgentCard
from a2a.helpers import new_data_part
from a2a.types import GetExtendedAgentCardRequest, GetTaskRequest, Part
from a2a.utils.errors import TaskNotFoundError
from google.protobuf.json_format import MessageToDict
from hypothesis import given
from hypothesis import strategies as st

from intentmesh.ports.storage import StoreUnavailable
from intentmesh.protocols.a2a.content import put_together, take_apart
from intentmesh.protocols.a2a.parts import read_message, write_message
from tests.a2a.scripted import a2a_peer, call, calls, params, result, send, state, task, words
from tests.support.a2a import delegate_over_a2a, rpc, sdk_client, sdk_send
from tests.support.deadlines import TIMEOUT_MS, skipping_silence
from tests.support.meshes import as_caller, caller, peer, run_jobs, token_of
from tests.support.peers import HANG, RESET

VERSIONS = ["1.0", "0.3"]
CARD = "/.well-known/agent-card.json"


@pytest.mark.parametrize("version", VERSIONS)
async def test_the_official_client_reaches_a_native_peer(start_mesh, start_peer, version):
    worker = await start_peer()
    entry = peer("w", worker) | {"skills": [{"id": "translate", "keywords": ["translate"]}]}
    mesh = await start_mesh(peers=[entry], callers=[caller("ann")])
    async with sdk_client(mesh.url, version=version, headers=as_caller("ann")) as client:
        done = await sdk_send(client, "translate this", new_data_part({"to": "fr"}))
        again = MessageToDict(await client.get_task(GetTaskRequest(id=done["id"])))
        card = await client.get_extended_agent_card(GetExtendedAgentCardRequest())
        with pytest.raises(TaskNotFoundError):
            await client.get_task(GetTaskRequest(id="none"))
    assert done["artifacts"][0]["parts"] == [{"data": {"to": "fr"}}]
    assert (state(again), again["artifacts"]) == ("COMPLETED", done["artifacts"])
    assert [skill.id for skill in card.skills] == ["translate"]
    [seen] = worker.calls
    assert (seen.json["text"], seen.json["sender"]) == ("translate this", "ann")


@pytest.mark.parametrize("peers_version", VERSIONS)
@pytest.mark.parametrize("callers_version", VERSIONS)
async def test_parts_pass_between_a2a_agents_unchanged(
    start_mesh, start_sdk_peer, callers_version, peers_version
):
    agent = await start_sdk_peer(version=peers_version)
    mesh = await start_mesh(peers=[a2a_peer("a", agent)])
    parts = [
        Part(text="one\ntwo", metadata={"lang": "en"}),
        Part(raw=b"\x00\xff", filename="a.bin", media_type="application/x-thing"),
        Part(text="three"),
        Part(url="https://files.example/b.pdf", media_type="application/pdf"),
        new_data_part(["x"]),
    ]
    async with sdk_client(mesh.url, version=callers_version) as client:
        done = await sdk_send(
            client, *parts, message_id="m1", metadata={"intent": "work", "x": "y"}
        )
    as_json = [MessageToDict(part) for part in parts]
    assert agent.messages[0]["parts"] == done["artifacts"][0]["parts"] == as_json
    assert agent.messages[0]["messageId"].startswith("m1")
    assert agent.calls[0].metadata["x"] == "y"


_TEXT = st.text("a\né", max_size=4)
_JSON = st.sampled_from([None, 0, "", "a", [1], {}, {"value": 1}, {"parts": []}])
_PARTS = st.lists(
    st.fixed_dictionaries({"text": _TEXT})
    | st.fixed_dictionaries({"data": _JSON}, optional={"metadata": st.just({"a": 1})})
    | st.fixed_dictionaries({"raw": st.just("AAE=")}, optional={"filename": _TEXT})
    | st.fixed_dictionaries({"url": _TEXT}, optional={"mediaType": _TEXT}),
    max_size=4,
)


@given(_PARTS, st.sampled_from(VERSIONS))
def test_any_parts_survive_the_envelope_and_either_version(parts, version):
    restored = put_together(*take_apart(parts))
    assert read_message(write_message({"parts": restored}, "user", version), "")["parts"] == parts


async def test_a_file_reaches_a_native_peer_as_its_payload(start_mesh, start_peer):
    worker = await start_peer()
    mesh = await start_mesh(peers=[peer("w", worker)])
    file = {"raw": "JVBERg==", "mediaType": "application/pdf", "filename": "a.pdf"}
    done = await send(mesh, parts=[file], intent=None)  # the only skill needs no naming
    assert worker.calls[0].json["payload"]["base64"] == "JVBERg=="
    assert done["artifacts"][0]["parts"] == [file]


async def test_a_peers_bare_message_stays_a_message(start_mesh, start_agent):
    said = {
        "messageId": "m",
        "contextId": "theirs",
        "role": "ROLE_AGENT",
        "parts": [{"text": "hi"}],
    }
    mesh = await start_mesh(
        peers=[a2a_peer("a", await start_agent(send=result({"message": said})))]
    )
    reply = await send(mesh, contextId="mine")
    assert (reply["parts"], reply["contextId"]) == ([{"text": "hi"}], "mine")


@pytest.mark.parametrize("context", [{}, {"contextId": "mine"}], ids=["no-context", "context"])
async def test_a_retried_message_runs_once(start_mesh, start_peer, context):
    release = asyncio.Event()

    async def slow(seen):
        await release.wait()
        return {"status": "ok", "result": "paid"}

    worker = await start_peer(slow)
    mesh = await start_mesh(peers=[peer("w", worker)])
    sends = [asyncio.create_task(send(mesh, messageId="m1", **context)) for _ in range(3)]
    await worker.arrived.wait()
    release.set()
    tasks = [*await asyncio.gather(*sends), await send(mesh, messageId="m1", **context)]
    assert {(each["id"], state(each)) for each in tasks} == {(tasks[0]["id"], "COMPLETED")}
    assert tasks[-1]["metadata"]["intentmesh"]["replayed"]
    assert len(worker.calls) == 1


async def test_a_message_id_alone_does_not_make_a_retry(start_mesh, start_agent):
    agent = await start_agent(send=task("COMPLETED"))
    mesh = await start_mesh(peers=[a2a_peer("a", agent)], callers=[caller("ann"), caller("bob")])
    for who, text in [("ann", "one"), ("ann", "two"), ("bob", "one")]:
        await send(mesh, text, who=who, messageId="m1")
    assert len({seen.json["params"]["message"]["messageId"] for seen in calls(agent)}) == 3


async def test_a_key_in_metadata_is_the_envelopes_key(start_mesh, start_peer):
    worker = await start_peer()
    mesh = await start_mesh(peers=[peer("w", worker)])
    first, second = [
        await delegate_over_a2a(mesh.url, intent="work", payload={"n": "1"}, idempotency_key="k")
        for _ in range(2)
    ]
    assert (first.result, second.result, second.answer["replayed"]) == (
        {"n": "1"},
        {"n": "1"},
        True,
    )
    other = await send(mesh, "another", options={"idempotencyKey": "k"})
    assert (other["code"], other["data"][0]["reason"]) == (-32602, "KEY_REUSED")
    assert len(worker.calls) == 1


@pytest.mark.parametrize(
    ("behaviour", "options", "expected", "status"),
    [
        ({"status": "error", "error": "no funds"}, {}, "FAILED", "error"),
        (RESET, {}, "UNSPECIFIED", "unknown"),
        (HANG, {"timeout_ms": TIMEOUT_MS}, "UNSPECIFIED", "unknown"),
        (HANG, {"timeout_ms": TIMEOUT_MS, "retry_safe": True}, "FAILED", "timeout"),
        (HANG, {"max_cost_usd": 0.5}, "REJECTED", "rejected"),
        (HANG, {"intent": "other"}, "REJECTED", "no_route"),
    ],
)
async def test_each_ending_has_its_state(
    start_mesh, start_peer, movable_clock, behaviour, options, expected, status
):
    behaviour = skipping_silence(movable_clock, behaviour)
    mesh = await start_mesh(peers=[peer("w", await start_peer(behaviour), cost_usd=1)])
    ended = await send(mesh, options=options)
    answer = ended["metadata"]["intentmesh"]
    assert (state(ended), answer["status"]) == (expected, status)
    assert words(ended) == answer["error"]["message"]
    assert state(await call(mesh, "GetTask", {"id": ended["id"]})) == expected


async def test_identity_policy_and_rate_keep_their_http_status(start_mesh, start_peer):
    worker = await start_peer()
    callers = [caller("ann", allow=["other"]), caller("bob", rate_per_minute=0), caller("cat")]
    mesh = await start_mesh(peers=[peer("w", worker)], callers=callers)
    deep = as_caller("cat") | {"X-Delegation-Depth": "3"}
    for headers, http in [
        (None, 401),
        (as_caller("ann"), 403),
        (as_caller("bob"), 429),
        (deep, 403),
    ]:
        response = await rpc(mesh, "SendMessage", params(), headers)
        assert (response.status_code, response.json()["error"]["code"]) == (http, -32000)
    assert not worker.calls


async def test_a_store_outage_sends_nothing(start_mesh, start_peer, monkeypatch):
    async def down(*args, **options):
        raise StoreUnavailable("down")

    worker = await start_peer()
    mesh = await start_mesh(peers=[peer("w", worker)])
    monkeypatch.setattr(mesh.mesh.store.table, "put", down)
    for given_params in (params(), params(contextId="c")):
        response = await rpc(mesh, "SendMessage", given_params)
        assert (response.status_code, response.json()["id"]) == (503, 7)
    assert not worker.calls


async def test_the_callers_credential_never_reaches_a_peer(start_mesh, start_agent):
    agent = await start_agent(send=task("COMPLETED"))
    peers = [a2a_peer("a", agent, auth={"type": "forward"})]
    mesh = await start_mesh(peers=peers, callers=[caller("ann")])
    for token in (token_of("ann"), "for-the-peer"):
        await send(mesh, who="ann", metadata={"auth": {"token": token}})
    assert [seen.headers.get("Authorization") for seen in calls(agent)] == ["Bearer for-the-peer"]
    assert not any(b"token" in seen.raw for seen in calls(agent))


async def test_a_message_that_does_not_wait_is_a_job(start_mesh, start_agent):
    agent = await start_agent(send=task("COMPLETED", {"text": "done"}))
    mesh = await start_mesh(peers=[a2a_peer("a", agent)])
    parts = [{"text": "read"}, {"raw": "A" * 600_000, "mediaType": "image/png"}]
    queued = await send(mesh, parts=parts, wait=False)
    assert state(queued) == "SUBMITTED"
    await run_jobs(mesh.mesh)
    done = await call(mesh, "GetTask", {"id": queued["id"]})
    assert done["artifacts"][0]["parts"] == [{"text": "done"}]
    assert calls(agent)[0].json["params"]["message"]["parts"] == parts


async def test_a_bad_request_names_its_fault_and_sends_nothing(start_mesh, start_peer):
    worker = await start_peer()
    mesh = await start_mesh(peers=[peer("w", worker), peer("x", worker, "other")])
    push = {"configuration": {"taskPushNotificationConfig": {"url": "https://a.example/"}}}
    for method, given_params, code, word in [
        ("SendMessage", {}, -32602, "message"),
        ("SendMessage", params(messageId=""), -32602, "messageId"),
        ("SendMessage", params(role="boss"), -32602, "role"),
        ("SendMessage", params(parts=[{"text": "a", "url": "b"}]), -32602, "parts"),
        ("SendMessage", params(parts=[{"data": {}}], intent=None), -32602, "intent"),
        ("SendMessage", params(contextId="a\nb"), -32602, "contextId"),
        ("SendMessage", params(options={"max_cost_usd": "lots"}), -32602, "max_cost_usd"),
        ("SendMessage", params(wait=False, metadata={"a": "x" * 70_000}), -32602, "metadata"),
        ("SendMessage", params(taskId="none"), -32001, "task"),
        ("SendMessage", params() | push, -32003, "Push"),
        ("SendMessage", [], -32602, "params"),
        ("message/stream", params(role="boss"), -32602, "role"),
        ("GetTask", {"id": 3}, -32602, "id"),
        ("ListTasks", {"pageSize": 0}, -32602, "pageSize"),
        ("ListTasks", {"pageToken": "x"}, -32602, "pageToken"),
        ("ListTasks", {"status": "x"}, -32602, "status"),
        ("Dance", {}, -32601, "method"),
    ]:
        refusal = await call(mesh, method, given_params)
        assert (refusal["code"], word in refusal["message"]) == (code, True), refusal
    newer = await rpc(mesh, "SendMessage", params(), {"A2A-Version": "2.0"})
    assert newer.json()["error"]["code"] == -32009
    assert (await mesh.post("/a2a/", content=b"{")).json()["error"]["code"] == -32700
    assert not worker.calls


async def test_the_card_shows_each_caller_only_what_it_may_use(start_mesh):
    at = "http://127.0.0.1:9/"
    peers = [
        peer("p", at, "pay"),
        peer("t", at, "translate"),
        peer("u", at, "odd", trust="unverified"),
    ]
    mesh = await start_mesh(
        peers=peers, callers=[caller("ann", allow=["translate"]), caller("bob")]
    )
    cards = [await mesh.get(CARD, headers=who) for who in ({}, as_caller("ann"), as_caller("bob"))]
    listed = [[skill["id"] for skill in card.json()["skills"]] for card in cards]
    assert listed == [[], ["translate"], ["pay", "translate"]]
    assert all(at not in card.text and "private" in card.headers["Cache-Control"] for card in cards)
    held = {"If-None-Match": cards[1].headers["ETag"]}
    assert (await mesh.get(CARD, headers=as_caller("ann") | held)).status_code == 304
    assert (await mesh.get(CARD, headers=as_caller("bob") | held)).status_code == 200


async def test_the_card_names_the_public_address_in_both_versions(start_mesh):
    mesh = await start_mesh(
        identity={"public_url": "https://m.example/prod/"}, callers=[caller("a")]
    )
    card = (await mesh.get(CARD)).json()
    assert {each["url"] for each in card["supportedInterfaces"]} == {"https://m.example/prod/a2a"}
    for older in (mesh.get(f"/a2a{CARD}"), mesh.get(CARD, headers={"A2A-Version": "0.3"})):
        assert AgentCard.model_validate((await older).json()).url == "https://m.example/prod/a2a"
