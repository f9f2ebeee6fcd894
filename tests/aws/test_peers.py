"""Peers that are Lambda functions, and HTTP peers that want a signature."""

import asyncio
import base64
import hashlib
import hmac
import json
import re
import socket
import threading
from decimal import Decimal

import pytest
from werkzeug.wrappers import Response

from intentmesh import Agent
from intentmesh.aws.sigv4 import sign
from intentmesh.ports.runtime import SecretMissing
from intentmesh_core.catalogue.config import PeerAuth
from tests.aws.policies import PEER_FUNCTION
from tests.aws.samples import sample_config
from tests.support.aws import aws_error, pointed_at
from tests.support.deadlines import TIMEOUT_MS, skip_ahead
from tests.support.meshes import peer

FUNCTION = peer("function", PEER_FUNCTION, protocol="lambda")


def returns(payload, **headers):
    return Response(json.dumps(payload), headers=headers)


def function_error(payload):
    return returns(payload, **{"X-Amz-Function-Error": "Unhandled"})


async def test_a_lambda_peer_gets_the_envelope_under_the_ingest_role(fresh, moto):
    def function(request, forward):
        if request.service != "lambda":
            return forward()
        context = json.loads(base64.b64decode(request.headers["X-Amz-Client-Context"]))
        result = [request.json["payload"], context["custom"]["X-Delegation-Depth"]]
        return returns({"status": "ok", "result": result})

    await fresh.apply(sample_config("", "") | {"peers": [FUNCTION]})
    moto.intercept = function
    assert (await fresh.delegate(intent="work", payload=7)).json()["result"] == [7, "1"]


@pytest.mark.parametrize(
    ("response", "outcome"),
    [
        pytest.param(function_error({"status": "ok"}), "failed", id="function error"),
        pytest.param(function_error([]), "failed", id="odd function error"),
        pytest.param(
            function_error({"errorType": "Function.ResponseSizeTooLarge"}), "too_large", id="large"
        ),
        pytest.param(returns(None), "malformed", id="returns nothing"),
        pytest.param(returns({"status": "rejected"}), "rejected", id="rejects"),
        pytest.param(aws_error("TooManyRequestsException", 429), "busy", id="throttled"),
        pytest.param(aws_error("ResourceNotFoundException", 404), "refused", id="missing"),
        pytest.param(aws_error("ENILimitReachedException", 502), "refused", id="cannot start"),
        pytest.param(aws_error("ServiceException", 500), "lost", id="Lambda failed"),
    ],
)
async def test_a_function_is_invoked_once_whatever_happens(start_mesh, moto, response, outcome):
    moto.intercept = lambda request, forward: response
    mesh = await start_mesh(peers=[FUNCTION])
    reply = await mesh.delegate()
    assert [attempt["outcome"] for attempt in reply.json()["attempts"]] == [outcome]
    assert len(moto.requests) == 1
    assert "123456789012" not in reply.text


async def test_a_long_decimal_passes_through_lambdas_runtime_both_ways(start_mesh, moto):
    agent, amounts = Agent("function"), []

    @agent.skill()
    def work(payload):
        amounts.append(Decimal(str(payload["amount"])))
        return payload

    # Python's runtime reads the event and writes the reply with the standard `json` module.
    moto.intercept = lambda request, _: returns(agent.lambda_handler(request.json, None))
    mesh = await start_mesh(peers=[FUNCTION])
    payload = '{"amount":12345678901234567.89}'
    reply = await mesh.post("/v1/delegate", content=f'{{"intent":"work","payload":{payload}}}')
    assert f'"result":{payload}' in reply.text
    await mesh.delegate(payload={"amount": 1}, payload_json='{"amount": 2}')
    assert amounts == [Decimal("12345678901234567.89"), 1]


async def test_a_payload_that_is_sent_twice_loses_its_spaces(start_mesh, moto):
    moto.intercept = lambda request, _: returns({"status": "ok"})
    mesh = await start_mesh(peers=[FUNCTION])
    payload = f"[{'1, ' * 40_000}12345678901234567.89]"
    await mesh.post("/v1/delegate", content=f'{{"intent":"work","payload":{payload}}}')
    assert moto.requests[-1].body.count(payload.replace(" ", "").encode()) == 2


async def test_a_silent_function_ends_as_unknown_at_the_deadline(start_mesh, moto, movable_clock):
    mesh = await start_mesh(peers=[FUNCTION])
    moto.intercept = lambda request, forward: returns({"status": "ok"})
    await mesh.delegate(timeout_ms=15_000)  # makes the client
    release, loop = threading.Event(), asyncio.get_running_loop()

    def stay_silent(request, forward):
        loop.call_soon_threadsafe(skip_ahead, movable_clock)
        return release.wait(30) and returns({})

    moto.intercept = stay_silent
    answer = (await mesh.delegate(timeout_ms=TIMEOUT_MS)).json()
    release.set()
    assert (answer["status"], len(moto.requests)) == ("unknown", 2)


async def test_no_connection_to_lambda_proves_that_nothing_ran(start_mesh):
    mesh = await start_mesh(peers=[FUNCTION])
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pointed_at(f"http://127.0.0.1:{closed.getsockname()[1]}"):
            [attempt] = (await mesh.delegate()).json()["attempts"]
    assert attempt["outcome"] == "refused"


async def test_a_function_error_does_not_repeat_a_forwarded_token(start_mesh, moto):
    moto.intercept = lambda request, forward: function_error({"errorMessage": "bad user-token"})
    mesh = await start_mesh(peers=[FUNCTION | {"auth": {"type": "forward"}}])
    reply = await mesh.delegate(auth={"token": "user-token"})
    assert "bad [redacted]" in reply.text and "user-token" not in reply.text


async def test_the_signature_holds_for_the_request_as_it_arrives(start_mesh, start_peer, moto):
    agent = await start_peer()
    auth = {"type": "sigv4", "service": "lambda", "region": "eu-west-1"}
    mesh = await start_mesh(peers=[peer("a", f"{agent.url}run?b=1", auth=auth)])
    await mesh.delegate(payload="é")

    [seen] = agent.calls
    scope, names, signature = re.fullmatch(
        r"AWS4-HMAC-SHA256 Credential=test/(\S+), SignedHeaders=(\S+), Signature=(\w+)",
        seen.headers["Authorization"],
    ).groups()
    headers = "".join(f"{name}:{seen.headers[name]}\n" for name in names.split(";"))
    request = f"POST\n/run\nb=1\n{headers}\n{names}\n{hashlib.sha256(seen.raw).hexdigest()}"
    digest = hashlib.sha256(request.encode()).hexdigest()
    key = b"AWS4test"
    for part in (
        *scope.split("/"),
        f"AWS4-HMAC-SHA256\n{seen.headers['X-Amz-Date']}\n{scope}\n{digest}",
    ):
        key = hmac.digest(key, part.encode(), "sha256")
    assert (key.hex(), scope[9:]) == (signature, "eu-west-1/lambda/aws4_request")


async def test_the_region_to_sign_for_is_read_from_the_host(moto):
    url = "https://abc.execute-api.ap-southeast-2.amazonaws.com/live"
    headers = await sign("GET", url, {}, None, PeerAuth(type="sigv4"))
    assert "/ap-southeast-2/execute-api/" in headers["Authorization"]


async def test_signing_without_credentials_says_so(moto):
    with (
        pointed_at(moto.url, AWS_ACCESS_KEY_ID="", AWS_SECRET_ACCESS_KEY=""),
        pytest.raises(SecretMissing, match="no AWS credentials"),
    ):
        await sign("GET", moto.url, {}, None, PeerAuth(type="sigv4"))


@pytest.mark.parametrize(
    ("response", "level", "words"),
    [
        (Response(status=204), "ok", "may invoke it"),
        (aws_error("AccessDeniedException", 403), "problem", "AccessDeniedException"),
    ],
)
async def test_doctor_asks_only_for_a_dry_run(start_mesh, moto, response, level, words):
    moto.intercept = lambda request, forward: response
    mesh = await start_mesh(peers=[FUNCTION])
    [found] = (await mesh.post("/v1/diagnosis")).json()["findings"]
    assert found["level"] == level and words in found["message"]
    assert [sent.headers["X-Amz-Invocation-Type"] for sent in moto.requests] == ["DryRun"]
