"""The template, held against the code that it deploys."""

import json
import os
import re
import time

from intentmesh.api.app import endpoints_of
from intentmesh.hosts.aws.settings import StackSettings
from intentmesh.hosts.aws.web_adapter import STREAM_LIMIT_S
from intentmesh.protocols.hercules_token import mint
from intentmesh.storage.dynamodb_items import INDEXES, PROJECTED
from tests.aws.functions import FUNCTIONS, api_event, environment_of, gateway_target, sqs_event
from tests.aws.policies import Use, permits, rules_of
from tests.aws.samples import sample, sample_config
from tests.support.aws import ROOT, aws_error, client, template
from tests.support.meshes import peer
from tests.support.peers import echo, status

SCHEDULE = sample("schedule")
SHARED = "s" * 32
RESOURCES = template()["Resources"]
# Lambda itself uses these: for the log, and to read a queue. ListBucket is never called; without
# it S3 answers AccessDenied for a missing object.
NOT_CALLED = {
    *("logs:CreateLogStream", "logs:PutLogEvents", "s3:ListBucket"),
    *("sqs:ReceiveMessage", "sqs:DeleteMessage", "sqs:GetQueueAttributes"),
}


def properties(name):
    return RESOURCES[name]["Properties"]


async def deliver(functions, translator, callback):
    large = "x" * 20_000
    await functions.http("POST", "/v1/route", "planner", {"text": "say it in German"})
    for _ in range(2):
        await functions.delegate(request_id="r-1", payload=large)
    await functions.http("POST", "/v1/route", "planner", {"intent": "translate", "follows": "r-1"})
    for path in ("/api/mesh/router/routes?capability=translate", "/api/mesh/router/health"):
        token = mint(secret=SHARED, subject="planner", audience="intentmesh", now=time.time())
        reply = await functions.http("GET", path, headers={"Authorization": f"Bearer {token}"})
        assert reply.is_success, reply.text
    job = {"payload": large, "reply_to": callback.url, "auth": {"token": "forwarded"}}
    await functions.delegate(respond_async=True, **job)
    await functions.run_jobs()
    assert callback.calls
    feedback = {"score": 1, "intent": "translate"}
    await functions.http("POST", "/v1/delegations/r-1/feedback", "planner", feedback)

    translator.behaviour = status(502)
    await functions.delegate(request_id="unknown", recipient="translator-a")
    await functions.delegate(recipient="translator-b", respond_async=True)
    await functions.run_jobs()
    translator.behaviour = echo


async def wait_in_a_backlog(functions, translator):
    sent = len(translator.calls)
    await functions.delegate(intent="capped", respond_async=True)
    for _ in range(2):  # it joins its backlog, then has its turn
        await functions.run_jobs()
    assert len(translator.calls) == sent + 1


async def confirm_and_refuse(functions):
    request = {"intent": None, "text": "refund it", "payload": "x" * 20_000}
    await functions.delegate(**request, request_id="asked")
    await functions.http("POST", "/v1/route", "planner", {"text": "yes", "follows": "asked"})
    for request_id in ("cancelled", "refused"):
        await functions.delegate(**request | {"intent": "refund"}, request_id=request_id)
    await functions.http("POST", "/v1/delegations/cancelled/cancel", "planner", {})
    [call] = (await functions.http("GET", "/v1/approvals", "ops")).json()["approvals"]
    await functions.http("POST", f"/v1/approvals/{call['id']}", "ops", {"approve": False})


async def operate(functions, translator):
    await functions.http("POST", "/v1/peers/translator-a/breaker/reset", "ops", {})
    report = {"peer": "translator-a", "state": "up"}
    await functions.http("POST", "/v1/health", "translator-a", report)
    for row in (await functions.http("GET", "/v1/history", "ops")).json()["delegations"]:
        await functions.http("GET", f"/v1/history/{row['id']}", "ops")
        await functions.http("POST", f"/v1/history/{row['id']}/settle", "ops", {"done": False})

    added = peer("c", translator, "other", health_url=translator.url)
    assert (await functions.http("PUT", "/v1/peers/c", "ops", added)).is_success
    own = {"url": translator.url, "name": "Translator"}
    assert (await functions.http("PUT", "/v1/peers/translator-a", "translator-a", own)).is_success
    for endpoint in endpoints_of():
        path = re.sub(r"\{.*?}", "r-1", endpoint.path.replace("{id}", "c"))
        if path != "/v1/config":
            reply = await functions.http(endpoint.method, path, "ops", {})
            assert reply.status_code < 500, (path, reply.text)
            assert "See /openapi.json" not in reply.text, f"The template misroutes {path}."


async def keep_house(functions, translator):
    """Cards are read again, usage is added up, and old catalogues are marked, then removed."""
    for function, event in [("admin", api_event("GET", "/v1/usage", "ops")), ("health", SCHEDULE)]:
        for _ in range(3):
            await leave_running(functions, translator)
            functions.skip(4000)
            await functions.invoke(function, event)


async def leave_running(functions, translator):
    """Make a call whose instance could not store its outcome."""

    def refuse_outcome(request, forward):
        refused = request.operation == "PutItem" and len(translator.calls) > sent
        return aws_error("AccessDeniedException") if refused else forward()

    sent, functions.moto.intercept = len(translator.calls), refuse_outcome
    await functions.delegate(idempotency_key=f"k-{sent}", timeout_ms=86_400_000)
    functions.moto.intercept = None


async def test_each_role_allows_what_its_handler_does_and_no_more(
    fresh, translator, start_peer, monkeypatch
):
    monkeypatch.setattr("intentmesh.admin.rollup.ITEM_BYTES", 0)  # as with very many callers
    monkeypatch.setattr("intentmesh.hosts.aws.leftover.SAVE_PAUSES_S", ())  # as if it then died
    callback, card = await start_peer(status(500)), await start_peer(status(500))
    config = sample_config(translator, translator)
    config["peers"][0]["auth"] = {"type": "forward"}
    config["peers"].append({"id": "late", "url": card.url, "protocol": "hercules"})
    refund = {"id": "refund", "keywords": ["refund"], "effect": "destructive", "approval": True}
    config["peers"].append(peer("bank", translator, skills=[refund]))
    config["peers"].append(peer("capped", translator, "capped", max_concurrency=1))
    limits = {"budget_usd_per_day": 1, "rate_per_minute": 1000}
    config["callers"][0] |= {"reply_to": [callback.url], **limits}
    config |= {"router": {"breaker": {"failures": 1}}, "history": {"payloads": True}}
    parameter = f"/intentmesh/{fresh.aws.name}"
    client("ssm").put_parameter(Name=parameter, Value=SHARED, Type="SecureString")
    await fresh.apply(config | {"identity": {"hercules_secret": {"token_parameter": parameter}}})
    card.behaviour = {"agentId": "late", "capabilities": [{"name": "late", "description": "Late"}]}

    # Each call that a handler makes is checked against its role as it happens.
    fresh.waits_for_leftover = True
    await deliver(fresh, translator, callback)
    await confirm_and_refuse(fresh)
    await wait_in_a_backlog(fresh, translator)
    await operate(fresh, translator)
    await keep_house(fresh, translator)
    fresh.moto.intercept = lambda request, forward: aws_error("InternalServerError", 500)
    await fresh.invoke("worker", sqs_event("a-record"))

    unused = [
        (function, rule.action, rule.resources)
        for function in FUNCTIONS
        for rule in rules_of(function)
        if rule.effect == "Allow"
        and rule.action not in NOT_CALLED
        and not rule.resources[0].startswith("arn:")  # what the deployer names in a parameter
        and not any(map(rule.covers, fresh.uses[function]))
    ]
    assert not unused, "\n".join(map(str, unused))


def test_no_role_has_a_wildcard_or_a_scan():
    for rule in (rule for function in FUNCTIONS for rule in rules_of(function)):
        assert "*" not in rule.action and "Scan" not in rule.action
        assert "*" not in rule.resources


def test_the_functions_that_deliver_cannot_change_the_catalogue():
    for function in ("route", "ingest", "worker"):
        assert not permits(function, Use("dynamodb:PutItem", "Table", "catalogue"))
        assert not permits(function, Use("s3:PutObject", "Bucket/catalogue/1"))


def test_every_front_door_goes_to_ingest():
    doors = ["/v1/delegate", "/api/mesh/intent", "/a2a", "/mcp", "/v1/results/key"]
    doors += ["/v1/chat/completions"]
    assert {gateway_target("POST", path) for path in doors} == {"ingest"}


def test_under_iam_only_health_checks_and_the_public_key_need_no_signature():
    paths = properties("Api")["DefinitionBody"]["paths"]
    unsigned = {path for path in paths for call in paths[path].values() if "security" not in call}
    assert unsigned == {"/healthz", "/healthz/nonce", "/readyz", "/.well-known/jwks.json"}


def test_functions_get_every_setting_that_they_read():
    needed = environment_of(StackSettings(*StackSettings._fields))
    assert set(needed) <= set(template()["Globals"]["Function"]["Environment"]["Variables"])


def test_a_message_stays_hidden_for_longer_than_its_function_can_run():
    for queue, function in [("JobQueue", "WorkerFunction"), ("HealthQueue", "HealthFunction")]:
        assert properties(queue)["VisibilityTimeout"] > properties(function)["Timeout"]


def test_live_streams_switch_the_function_and_all_its_routes_together():
    assert template()["Parameters"]["LiveStreams"]["Default"] == "false"
    ingest = properties("IngestFunction")
    condition, script, _ = ingest["Handler"]["Fn::If"]
    assert os.access(ROOT / ingest["CodeUri"] / script, os.X_OK)
    assert ingest["Timeout"] > STREAM_LIMIT_S
    for operations in properties("Api")["DefinitionBody"]["paths"].values():
        for integration in (op["x-amazon-apigateway-integration"] for op in operations.values()):
            is_ingest = "IngestFunction" in str(integration["uri"])
            assert is_ingest == ("responseTransferMode" in integration)
            if is_ingest:
                uri, mode = (integration[key]["Fn::If"] for key in ("uri", "responseTransferMode"))
                assert (uri[0], mode[:2]) == (condition, [condition, "STREAM"])
                assert uri[1]["Fn::Sub"].endswith("/response-streaming-invocations")


def test_the_table_outlives_the_stack_and_its_indexes_hold_no_data():
    assert RESOURCES["Table"]["DeletionPolicy"].startswith("Retain")
    assert {
        index["IndexName"]: tuple(index["Projection"]["NonKeyAttributes"])
        for index in properties("Table")["GlobalSecondaryIndexes"]
    } == dict.fromkeys(INDEXES, PROJECTED)


def test_the_dashboard_is_json():
    assert json.loads(properties("Dashboard")["DashboardBody"]["Fn::Sub"])["widgets"]
