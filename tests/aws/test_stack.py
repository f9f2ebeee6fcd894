"""The built template, deployed to MiniStack and called through its stage. `make test-stack`."""

import asyncio
import io
import json
import subprocess
import zipfile
from itertools import count

import httpx
import pytest

from intentmesh.aws import clients
from intentmesh.aws.sigv4 import sign
from intentmesh.sdk import AsyncClient
from intentmesh_core.catalogue.config import PeerAuth
from tests.aws.emulator import BUILD, TOOLS, Stack, ministack
from tests.aws.samples import sample_config
from tests.running.helpers import FedPeer
from tests.support.aws import client
from tests.support.meshes import Client, as_caller, caller, eventually, peer, token_of
from tests.support.peers import HANG

pytestmark = [pytest.mark.stack, pytest.mark.timeout(300)]

LAYER = BUILD / "MeshLayer"
_names = count()


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    with ministack(tmp_path_factory.mktemp("stack")) as url:
        yield Stack(url)


@pytest.fixture
async def mesh(stack):
    async with Client(stack.url) as mesh:
        yield mesh


@pytest.fixture
def apply(stack, tmp_path):
    async def apply(*peers, **config):
        config = {"peers": peers, "callers": [caller("planner")]} | config
        printed = await asyncio.to_thread(stack.apply, config, tmp_path)
        await asyncio.sleep(1.1)  # running instances read the catalogue once a second
        return printed

    return apply


@pytest.fixture
async def pair(apply, start_peer):
    """Two peers with no history. The first is chosen while it is well."""
    number = next(_names)
    first, second = await start_peer(), await start_peer()
    first.id, second.id = f"first-{number}", f"second-{number}"
    await apply(
        peer(first.id, first, quality=1, trust="verified"),
        peer(second.id, second, quality=0.3),
        router={"selection": "best", "breaker": {"failures": 1}},
    )
    return first, second


def test_the_layer_is_under_120_mb():
    assert sum(path.stat().st_size for path in LAYER.rglob("*") if path.is_file()) < 120e6


def test_the_layer_alone_has_all_that_a_function_can_import():
    code = """
import importlib, pkgutil, sys
sys.path.append(sys.argv[1])
import intentmesh, intentmesh_core, jsonschema_rs, jwt.algorithms, uvicorn.protocols.http.h11_impl
assert jwt.algorithms.has_crypto
for package in (intentmesh, intentmesh_core):
    for module in pkgutil.walk_packages(package.__path__, package.__name__ + "."):
        try:
            if not module.name.endswith("__main__"):
                importlib.import_module(module.name)
        except ImportError:
            print(module.name)
"""
    command = [TOOLS / "python/bin/python", "-I", "-S", "-c", code, LAYER / "python"]
    left_out = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.split()
    on_lambda = {name for name in left_out if not name.startswith("intentmesh.hosts.serve.")}
    assert on_lambda == {"intentmesh.encoders.onnx"}  # the optional layer's


async def test_no_one_gets_in_without_a_known_token(mesh, apply):
    assert (await mesh.get("/healthz")).status_code == 200
    assert (await mesh.delegate("planner")).status_code == 401  # nothing is applied yet
    await apply()
    assert (await mesh.delegate()).status_code == 401
    assert (await mesh.delegate("stranger")).status_code == 401
    assert (await mesh.get("/v1/peers", headers=as_caller("planner"))).status_code == 200


async def test_an_operator_can_apply_a_config_over_http(mesh, apply):
    callers = [caller("ops", role="operator")]
    await apply(callers=callers)
    config = {"callers": callers, "peers": [peer("new", "http://127.0.0.1:9/")]}
    reply = await mesh.put("/v1/config", json=config, headers=as_caller("ops"))
    assert [change["path"] for change in reply.json()["changes"]] == ["peers.new"]


async def test_plain_words_reach_a_real_peer_once_and_then_replay(mesh, apply, start_peer):
    translator = await start_peer()
    assert "translator-a" in await apply(**sample_config(translator, translator))
    request = {"text": "put this into French", "payload": "héllo", "idempotency_key": "k"}
    assert (await mesh.route("planner", **request)).json()["intent"] == "translate"
    for replayed in (False, True):
        answer = (await mesh.delegate("planner", **request)).json()
        assert (answer["status"], answer["result"], answer["replayed"]) == ("ok", "héllo", replayed)
    assert len(translator.calls) == 1
    assert (await mesh.outcome(answer["request_id"], "planner"))["result"] == "héllo"


async def test_a_large_result_is_checked_against_its_schema_and_replays(mesh, pair):
    schema = {"json_schema": {"type": "string", "pattern": "^x+$"}}
    request = {"payload": "x" * 500_000, "idempotency_key": "large", "response_schema": schema}
    for _ in range(2):
        assert (await mesh.delegate("planner", **request)).json()["result"] == request["payload"]
    mismatch = await mesh.delegate("planner", payload="y", response_schema=schema)
    assert mismatch.json()["status"] == "schema_mismatch"


async def test_a_stopped_peer_is_failed_over_and_its_breaker_announced(stack, mesh, pair):
    first, second = pair
    sqs, events, bus = client("sqs"), client("events"), stack.outputs["EventBus"]
    queue = sqs.create_queue(QueueName="watcher")["QueueUrl"]
    arn = sqs.get_queue_attributes(QueueUrl=queue, AttributeNames=["All"])["Attributes"]["QueueArn"]
    allow = {"Effect": "Allow", "Principal": "*", "Action": "sqs:SendMessage", "Resource": arn}
    sqs.set_queue_attributes(
        QueueUrl=queue, Attributes={"Policy": json.dumps({"Statement": [allow]})}
    )
    events.put_rule(Name="watch", EventBusName=bus, EventPattern='{"source": ["intentmesh"]}')
    events.put_targets(Rule="watch", EventBusName=bus, Targets=[{"Id": "queue", "Arn": arn}])

    await first.stop()
    attempts = (await mesh.delegate("planner")).json()["attempts"]
    assert [(a["peer"], a["outcome"]) for a in attempts] == [
        (first.id, "refused"),
        (second.id, "ok"),
    ]
    [message] = sqs.receive_message(QueueUrl=queue, WaitTimeSeconds=10)["Messages"]
    event = json.loads(message["Body"])
    assert (event["detail-type"], event["detail"]) == ("breaker_opened", {"peer": first.id})


async def test_health_events_move_traffic_away_and_back(stack, mesh, pair):
    first, second = pair

    async def goes_to(expected):
        return (await mesh.delegate("planner")).json()["peer"] == expected.id

    assert await goes_to(first)
    # `draining` goes straight to the function, and `up` through the queue.
    for state, expected in [("draining", second), ("up", first)]:
        await asyncio.sleep(1)  # an event's time is in whole seconds
        entry = {
            "EventBusName": stack.outputs["EventBus"],
            "Source": f"intentmesh.peer.{first.id}",
            "DetailType": "Peer Health",
            "Detail": json.dumps({"state": state, "ttl_s": 600}),
        }
        assert client("events").put_events(Entries=[entry])["FailedEntryCount"] == 0
        await eventually(lambda expected=expected: goes_to(expected), 60)


async def test_an_async_job_runs_once_and_calls_back(mesh, apply, start_peer):
    worker, listener = await start_peer(), await start_peer({})
    await apply(peer("slow", worker), callers=[caller("planner", reply_to=[listener.url])])
    job = {"request_id": "job", "payload": 7, "respond_async": True, "reply_to": listener.url}
    assert (await mesh.delegate("planner", **job)).status_code == 202
    await asyncio.wait_for(listener.arrived.wait(), 60)
    assert listener.calls[0].json["result"] == (await mesh.outcome("job", "planner"))["result"] == 7
    assert len(worker.calls) == 1


@pytest.fixture
async def slow(apply, cleanup):
    agent = await FedPeer().start()
    cleanup.push_async_callback(agent.stop)
    await apply(peer(f"slow-{next(_names)}", agent))
    return agent


async def test_slow_work_is_followed_cancelled_and_healed(stack, mesh, slow):
    async def ends_as(status, request_id):
        async def check():
            return (await mesh.outcome(request_id, "planner"))["status"] == status

        await eventually(check)

    slow.say("one ")
    assert (await mesh.delegate("planner", request_id="slow", wait_ms=500)).status_code == 202
    async with AsyncClient(stack.url, token=token_of("planner")) as sdk:
        stream = aiter(sdk.follow("slow"))
        first = asyncio.create_task(anext(stream))
        slow.say("two")
        slow.finish("one two")
        assert await first + "".join([text async for text in stream]) == "one two"

        await mesh.delegate("planner", request_id="stopped", wait_ms=1000)
        assert (await sdk.cancel("stopped")).status == "cancelled"
        await slow.was_hung_up_on()

    late = await mesh.delegate("planner", request_id="late", timeout_ms=2000)
    assert late.json()["status"] == "unknown"
    slow.finish()
    await ends_as("ok", "late")
    assert len(slow.calls) == 3


async def test_slow_repeatable_work_is_hedged_and_a_posted_result_is_taken(mesh, apply, start_peer):
    hung, accepting = await start_peer(HANG), await start_peer({"status": "accepted"})
    await apply(
        peer("hung", hung, idempotent=True, quality=1),
        peer("accepting", accepting, idempotent=True, quality=0.1),
        router={"selection": "best"},
        callers=[caller("planner"), caller("accepting")],
    )
    await mesh.delegate("planner", request_id="hedged", timeout_ms=8000, wait_ms=0)
    await asyncio.wait_for(accepting.arrived.wait(), 30)

    async def post():
        path = f"/v1/results/{accepting.calls[0].headers['X-Idempotency-Key']}"
        result = {"status": "ok", "result": 7}
        return (await mesh.post(path, json=result, headers=as_caller("accepting"))).is_success

    await eventually(post)
    assert ((await mesh.outcome("hedged", "planner"))["result"], len(hung.calls)) == (7, 1)


def create_function(name, source):
    code = io.BytesIO()
    with zipfile.ZipFile(code, "w") as archive:
        archive.writestr("app.py", source)
    trust = {"Effect": "Allow", "Principal": {"Service": "lambda.amazonaws.com"}}
    role = client("iam").create_role(
        RoleName=name,
        AssumeRolePolicyDocument=json.dumps({"Statement": [trust | {"Action": "sts:AssumeRole"}]}),
    )
    return client("lambda").create_function(
        FunctionName=name,
        Runtime="python3.13",
        Handler="app.handler",
        Role=role["Role"]["Arn"],
        Code={"ZipFile": code.getvalue()},
    )["FunctionArn"]


async def test_after_an_update_only_a_listed_role_reaches_a_lambda_peer(stack, apply, monkeypatch):
    anyone = {"Effect": "Allow", "Principal": {"AWS": "*"}, "Action": "sts:AssumeRole"}
    invoke = {"Effect": "Allow", "Action": "execute-api:Invoke", "Resource": "*"}
    roles = {}
    for name in ("planner", "stranger"):
        roles[name] = client("iam").create_role(
            RoleName=name, AssumeRolePolicyDocument=json.dumps({"Statement": [anyone]})
        )["Role"]["Arn"]
        client("iam").put_role_policy(
            RoleName=name, PolicyName="invoke", PolicyDocument=json.dumps({"Statement": [invoke]})
        )
    arn = create_function("agent", "def handler(event, context): return {'status': 'ok'}")
    planner = caller("planner", iam_role_arn=roles["planner"])
    await apply(peer("function", arn, protocol="lambda"), callers=[planner])
    await asyncio.to_thread(stack.deploy, CallerAuth="iam", PeerArns=arn)
    url, body = f"{stack.url}/v1/delegate", b'{"intent": "work"}'

    async def signed_as(role):
        keys = client("sts").assume_role(RoleArn=role, RoleSessionName="test")["Credentials"]
        with monkeypatch.context() as patch:
            patch.setenv("AWS_ACCESS_KEY_ID", keys["AccessKeyId"])
            patch.setenv("AWS_SECRET_ACCESS_KEY", keys["SecretAccessKey"])
            patch.setenv("AWS_SESSION_TOKEN", keys["SessionToken"])
            clients.choose()
            headers = await sign("POST", url, {}, body, PeerAuth(type="sigv4"))
        clients.choose()
        return headers

    async with httpx.AsyncClient(timeout=60, trust_env=False) as http:
        for headers, expected in [
            (await signed_as(roles["planner"]), 200),
            (await signed_as(roles["stranger"]), 401),
            ({}, 403),
        ]:
            reply = await http.post(url, content=body, headers=headers)
            assert reply.status_code == expected, reply.text
