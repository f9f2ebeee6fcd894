"""The handlers, from the events that AWS documents for each trigger."""

import asyncio
import json

import pytest

from intentmesh.components.registry.matcher import Matcher
from intentmesh.hosts.aws.host import InvocationFailed
from intentmesh_core.balancing.samples import BRIEF_CALL_S
from tests.aws.functions import api_event, health_event, sqs_event
from tests.aws.samples import SAMPLES, TRANSLATE, sample, sample_config
from tests.support.aws import ROOT, aws_error, client
from tests.support.meshes import eventually, peer, token_of
from tests.support.peers import HANG, echo, status


async def states(functions):
    functions.skip(1.1)  # past its own cache
    reply = await functions.http("GET", "/v1/health", "ops")
    return [row["state"] for row in reply.json()["peers"]]


def printed(capsys):
    return [json.loads(line) for line in capsys.readouterr().out.splitlines()]


async def test_every_sample_event_is_handled(functions, translator, capsys):
    assert {path.stem for path in (ROOT / "events").glob("*.json")} == set(SAMPLES)
    for name, function in SAMPLES.items():
        reply = await functions.invoke(function, sample(name)) or {}
        assert reply.get("statusCode", 200) == 200, (name, reply)
        assert not reply.get("batchItemFailures"), name
    assert len(translator.calls) == 1
    assert [line for line in printed(capsys) if line.get("level", "INFO") != "INFO"] == []


async def test_a_fresh_stack_lets_no_one_in(fresh):
    local = {"Host": "127.0.0.1"}
    for method, path in [("POST", "/v1/delegate"), ("PUT", "/v1/config"), ("GET", "/v1/health")]:
        for who in (None, "ops"):
            assert (await fresh.http(method, path, who, {}, headers=local)).status_code == 401
    assert (await fresh.http("GET", "/healthz")).status_code == 200


async def test_a_signed_caller_is_matched_by_its_role(fresh, translator):
    config = sample_config(translator, translator)
    config["callers"] = [{"id": "planner", "iam_role_arn": "arn:aws:iam::123456789012:role/a/plan"}]
    await fresh.apply(config)
    for session, expected in [
        ("123456789012:assumed-role/plan/i-1", 200),
        ("123456789012:assumed-role/other/plan", 401),
        ("999999999999:assumed-role/plan/i-1", 401),
    ]:
        identity = {"userArn": f"arn:aws:sts::{session}"}
        body = {"intent": "translate"}
        reply = await fresh.http("POST", "/v1/delegate", body=body, identity=identity)
        assert reply.status_code == expected


async def test_links_include_the_stage_only_where_the_address_does(functions):
    event = api_event("GET", "/openapi.json")
    for path, base in [("/live/openapi.json", "/live"), ("/openapi.json", "")]:
        event["requestContext"]["path"] = path
        [server] = json.loads((await functions.invoke("admin", event))["body"])["servers"]
        assert server["url"] == f"https://{event['headers']['Host']}{base}"


async def test_the_mesh_answers_before_the_functions_time_runs_out(functions, translator):
    await functions.delegate()
    translator.behaviour = HANG
    body = {"intent": "translate", "timeout_ms": 600_000}
    reply = await functions.http("POST", "/v1/delegate", "planner", body, seconds=3)
    assert (reply.status_code, reply.json()["status"]) == (504, "unknown")


async def test_a_config_that_outlasts_the_gateway_is_refused_in_time_and_not_stored(
    functions, translator, monkeypatch
):
    before = (await functions.http("GET", "/v1/peers", "ops")).json()
    config = sample_config(translator, translator) | {"peers": []}
    with monkeypatch.context() as patch:
        patch.setattr(Matcher, "prepare", lambda *_: asyncio.Event().wait())
        reply = await functions.http("PUT", "/v1/config", "ops", config, seconds=1)
    assert (reply.status_code, reply.json()["error"]["code"]) == (504, "gateway_limit")
    assert (await functions.http("GET", "/v1/peers", "ops")).json() == before
    assert (await functions.http("PUT", "/v1/config", "ops", config)).is_success


async def test_a_4_mib_answer_fits_lambdas_reply_and_replays(functions, translator):
    result = ['"'] * (4 * 1024 * 1024 // 5)  # the worst case for JSON inside JSON
    translator.behaviour = {"status": "ok", "result": result}
    for replayed in (False, True):
        answer = (await functions.delegate(idempotency_key="big")).json()
        assert (answer["result"] == result, answer["replayed"]) == (True, replayed)


@pytest.mark.parametrize("accept", ["application/json", "text/event-stream"])
async def test_a_peers_spaces_do_not_make_an_answer_too_large(functions, translator, accept):
    result = [""] * 1_200_000  # 4.8 MB with a space after each comma, and 3.6 MB without
    translator.behaviour = {"status": "ok", "result": result}
    body, headers = {"intent": "translate"}, {"Accept": accept}
    reply = await functions.http("POST", "/v1/delegate", "planner", body, headers=headers)
    assert (reply.status_code, reply.text.count('""')) == (200, len(result))


async def test_an_answer_too_large_for_lambda_is_compressed_or_explained(functions, translator):
    result = '"' * 2_500_000
    translator.behaviour = {"status": "ok", "result": result}
    assert "gzip" in (await functions.delegate(idempotency_key="big")).json()["error"]["message"]
    body, headers = {"intent": "translate", "idempotency_key": "big"}, {"Accept-Encoding": "gzip"}
    reply = await functions.http("POST", "/v1/delegate", "planner", body, headers=headers)
    assert (reply.json()["result"] == result, len(translator.calls)) == (True, 1)


@pytest.mark.parametrize("door", ["/v1/delegate", "/mcp"])
async def test_a_call_without_a_key_can_get_an_answer_that_was_too_large(
    functions, translator, door
):
    result = '"' * 2_500_000
    translator.behaviour = {"status": "ok", "result": result}
    body = {"intent": "translate"}
    if door == "/mcp":
        params = {"name": "delegate", "arguments": body}
        body = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    refusal = (await functions.http("POST", door, "planner", body)).json()
    path = f"/v1/delegations/{refusal['request_id']}"
    assert path in refusal["error"]["message"]
    reply = await functions.http("GET", path, "planner", headers={"Accept-Encoding": "gzip"})
    assert (reply.json()["result"] == result, len(translator.calls)) == (True, 1)


async def test_a_4_mib_job_keeps_within_the_limits_of_every_service(functions, translator, moto):
    payload = "x" * 4 * 1024 * 1024
    await functions.delegate(request_id="job", respond_async=True, payload=payload)
    await functions.run_jobs()
    outcome = await functions.http("GET", "/v1/delegations/job", "planner")
    assert outcome.json()["result"] == payload
    assert max(len(request.body) for request in moto.requests if request.service != "s3") < 10_000


async def test_a_warm_keyed_call_makes_four_writes_and_at_most_two_reads(fresh, translator):
    config = sample_config(translator, translator) | {"peers": [peer("a", translator, "translate")]}
    await fresh.apply(config)
    # A peer that answers at once is spared some of its health's writes.
    translator.behaviour = lambda seen: asyncio.sleep(2 * BRIEF_CALL_S, echo(seen))
    await fresh.delegate(idempotency_key="first")
    fresh.uses.clear()
    fresh.skip(1.1)  # both caches are stale
    await fresh.delegate(idempotency_key="second")
    assert sorted(use.action.removeprefix("dynamodb:") for use in fresh.uses["ingest"]) == [
        *("BatchGetItem", "GetItem", "PutItem", "PutItem", "UpdateItem", "UpdateItem")
    ]


async def test_logs_and_metrics_describe_a_call_without_its_payload_or_tokens(
    fresh, translator, capsys
):
    secret = f"intentmesh/{fresh.aws.name}"
    client("secretsmanager").create_secret(Name=secret, SecretString="peer-secret")
    auth = {"type": "bearer", "token_secret": secret}
    peers = [peer("a", translator, skills=[TRANSLATE], auth=auth)]
    await fresh.apply(sample_config(translator, translator) | {"peers": peers})
    trace = "0af7651916cd43dd8448eb211c80319c"
    body = {"request_id": "r-1", "text": "put this into French", "payload": "private words"}
    headers = {"traceparent": f"00-{trace}-b7ad6b7169203331-01"}
    await fresh.http("POST", "/v1/delegate", "planner", body, headers=headers)

    [seen] = translator.calls
    assert seen.headers["Authorization"] == "Bearer peer-secret"
    assert trace in seen.headers["traceparent"]
    lines = printed(capsys)
    [log] = [line for line in lines if line.get("message") == "delegation"]
    assert (log["request_id"], log["trace_id"]) == ("r-1", trace)
    metrics = {
        metric["Name"]: {name: line[name] for name in group["Dimensions"][0]}
        for line in lines
        for group in line.get("_aws", {}).get("CloudWatchMetrics", [])
        for metric in group["Metrics"]
    }
    assert metrics["delegations"] == {"stack": "test", "status": "ok"}
    assert metrics["attempts"] == {"stack": "test", "peer": "a", "outcome": "ok"}
    assert metrics["latency_ms"] == {"stack": "test"}
    assert metrics["spend_usd"] == {"stack": "test", "caller": "planner"}
    for private in ("peer-secret", token_of("planner"), "private words", "into French"):
        assert private not in json.dumps(lines)
    stored = repr(client("dynamodb").scan(TableName=fresh.aws.name)["Items"])
    assert "peer-secret" not in stored and token_of("planner") not in stored


async def test_an_opening_breaker_is_announced_before_the_answer(fresh, translator, moto):
    await fresh.apply(
        sample_config(translator, translator) | {"router": {"breaker": {"failures": 1}}}
    )
    translator.behaviour = status(500)
    await fresh.delegate(recipient="translator-a")
    [[entry]] = [r.json["Entries"] for r in moto.requests if r.operation == "PutEvents"]
    assert (entry["Source"], entry["DetailType"]) == ("intentmesh", "breaker_opened")
    assert json.loads(entry["Detail"]) == {"peer": "translator-a", "caller": "planner"}


async def test_an_event_speaks_only_for_the_peer_in_its_source(functions):
    for event in (
        health_event("translator-a", peer="translator-b", state="down"),
        health_event("ops", peer="translator-b", state="down"),
        health_event("translator-b", state="down") | {"source": "translator-b"},
        health_event("translator-a", state="draining"),
    ):
        await functions.invoke("health", event)
    assert await states(functions) == ["draining", "up"]


async def test_a_repeated_event_does_not_undo_a_later_one(functions):
    down = health_event("translator-a", state="down")
    for event in (down, health_event("translator-a", state="degraded"), down):
        await functions.invoke("health", event)
    assert await states(functions) == ["degraded", "up"]


async def test_a_batch_returns_only_the_messages_that_another_try_could_help(functions, moto):
    def fail_for_b(request, forward):
        failing = request.operation == "PutItem" and b"translator-b" in request.body
        return aws_error("InternalServerError", 500) if failing else forward()

    moto.intercept = fail_for_b
    events = [health_event(f"translator-{name}", state="degraded") for name in "ab"]
    events += [health_event("stranger", state="up"), health_event("translator-a", state="?"), []]
    reply = await functions.invoke("health", sqs_event(*map(json.dumps, events), "not JSON"))
    assert reply == {"batchItemFailures": [{"itemIdentifier": "1"}]}
    with pytest.raises(InvocationFailed):
        await functions.invoke("health", events[1])
    assert await states(functions) == ["degraded", "up"]


async def test_the_schedule_probes_peers(fresh, start_peer):
    sick = await start_peer(status(500))
    peers = [peer("a", sick, health_url=f"{sick.url}health")]
    await fresh.apply(sample_config(sick, sick) | {"peers": peers})
    await fresh.invoke("health", sample("schedule"))
    assert {seen.path for seen in sick.calls} == {"/health"}


async def test_a_redelivered_job_runs_once(functions, translator):
    accepted = await functions.delegate(request_id="job", respond_async=True, payload="x")
    [body] = functions.aws.take_messages()
    for _ in range(2):
        assert await functions.invoke("worker", sqs_event(body, body)) == {"batchItemFailures": []}
    outcome = await functions.http("GET", "/v1/delegations/job", "planner")
    assert (accepted.status_code, outcome.json()["result"], len(translator.calls)) == (202, "x", 1)


async def test_a_job_that_met_a_store_failure_comes_back_soon(functions, moto):
    moto.intercept = lambda request, forward: aws_error("InternalServerError", 500)
    reply = await functions.invoke("worker", sqs_event("a-record"))
    assert reply == {"batchItemFailures": [{"itemIdentifier": "0"}]}
    assert moto.requests[-1].json["VisibilityTimeout"] == 5


async def test_a_running_job_hides_its_message_for_one_lease_at_a_time(
    functions, translator, moto, monkeypatch
):
    """So a killed worker's message shows again as its lease lapses."""

    async def hidden_twice():
        hides = [r.json for r in moto.requests if r.operation == "ChangeMessageVisibility"]
        return len(hides) > 1 and {hide["VisibilityTimeout"] for hide in hides}

    async def answer_late(seen):
        return {"status": "ok", "result": list(await eventually(hidden_twice))}

    monkeypatch.setattr("intentmesh.hosts.aws.worker.LEASE_S", 1)
    translator.behaviour = answer_late
    await functions.delegate(request_id="job", respond_async=True)
    await functions.run_jobs()
    outcome = await functions.http("GET", "/v1/delegations/job", "planner")
    assert outcome.json()["result"] == [1]
