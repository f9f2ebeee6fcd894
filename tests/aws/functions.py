"""The five handlers in this process, on moto. Every call that one makes must pass its policy."""

import asyncio
import base64
import json
import re
import runpy
import time
from collections import defaultdict
from datetime import UTC, datetime
from types import SimpleNamespace

import httpx

from intentmesh.aws import parameters
from intentmesh.hosts.aws.settings import StackSettings
from intentmesh_core.catalogue.catalogue import MeshFile
from tests.aws.policies import permits, use_of
from tests.aws.samples import sample
from tests.support.aws import ROOT, client, template
from tests.support.meshes import MovableClock, crash, token_of

FUNCTIONS = ("route", "ingest", "health", "worker", "admin")


def gateway_target(method, path):
    """The function that the template sends a request to, or None. The longest match wins."""
    paths = template()["Resources"]["Api"]["Properties"]["DefinitionBody"]["paths"]
    path = path.rstrip("/") or "/"
    greedy = [p for p in paths if p.endswith("{proxy+}") and path.startswith(p[: -len("{proxy+}")])]
    operation = paths[path if path in paths else max(greedy, key=len)].get(method.lower())
    uri = operation and operation["x-amazon-apigateway-integration"]["uri"]
    return uri and re.search(r"\$\{(\w+)Function.Arn}", str(uri))[1].lower()


def timeout_of(function):
    own = template()["Resources"][f"{function.title()}Function"]["Properties"]
    return (template()["Globals"]["Function"] | own)["Timeout"]


def api_event(method, path, who=None, body=None, headers=None, **context):
    event = sample("delegate")
    path, _, query = path.partition("?")
    event["headers"].pop("Authorization")
    event["headers"] |= ({"Authorization": f"Bearer {token_of(who)}"} if who else {}) | (
        headers or {}
    )
    event["requestContext"] |= {"path": f"/live{path}", **context}
    return event | {
        "httpMethod": method,
        "path": path,
        "queryStringParameters": dict(httpx.QueryParams(query)) or None,
        "body": None if body is None else base64.b64encode(json.dumps(body).encode()).decode(),
        "isBase64Encoded": body is not None,
    }


def health_event(speaker, **detail):
    now = datetime.now(UTC).isoformat()
    changes = {"source": f"intentmesh.peer.{speaker}", "time": now, "detail": detail}
    return sample("health-event") | changes


def sqs_event(*bodies):
    [record] = sample("job")["Records"]
    return {"Records": [record | {"messageId": str(n), "body": b} for n, b in enumerate(bodies)]}


def stack_settings(aws):
    """Add what a stack has besides its store, and return its settings."""
    client("events").create_event_bus(Name=aws.name)
    client("secretsmanager").create_secret(Name=aws.name, SecretString="k" * 64)
    return StackSettings("test", aws.name, aws.name, aws.queue_url, aws.name, aws.name, "4")


def environment_of(settings):
    return {f"INTENTMESH_{name.upper()}": value for name, value in settings._asdict().items()}


async def apply(settings, config):
    mesh = settings.open_mesh()
    await mesh.registry.apply(MeshFile.model_validate(config), actor="deployer")
    await mesh.close()


async def _end(mesh):
    await crash(mesh)
    await mesh.close()
    for task in (others := asyncio.all_tasks() - {asyncio.current_task()}):
        task.cancel()
    await asyncio.gather(*others, return_exceptions=True)


class Functions:
    def __init__(self, moto, aws, settings):
        self.moto, self.aws, self.settings = moto, aws, settings
        self.uses = defaultdict(list)
        self.hosts = {}
        # Work that goes on after a response is otherwise counted for the next function to run.
        self.waits_for_leftover = False
        self._handlers = {}
        self._clock = MovableClock()
        self._names = {
            ("dynamodb", settings.table): "Table",
            ("s3", settings.bucket): "Bucket",
            ("sqs", settings.queue_url): "JobQueue",
            ("events", settings.event_bus): "EventBus",
            ("secretsmanager", settings.key_secret): "MeshKey",
        }

    async def apply(self, config):
        await apply(self.settings, config)

    async def invoke(self, function, event, seconds=None):
        """`seconds` shortens the function's timeout."""
        seconds = seconds or timeout_of(function)
        return await asyncio.to_thread(self._invoke, function, event, seconds)

    async def http(self, method, path, who=None, body=None, *, seconds=None, **more):
        event = api_event(method, path, who, body, **more)
        reply = await self.invoke(gateway_target(method, event["path"]), event, seconds)
        assert max(len(json.dumps(event)), len(json.dumps(reply))) < 6 * 1024 * 1024
        content = base64.b64decode(reply["body"]) if reply["isBase64Encoded"] else reply["body"]
        return httpx.Response(reply["statusCode"], headers=reply["headers"], content=content)

    async def delegate(self, who="planner", **envelope):
        return await self.http("POST", "/v1/delegate", who, {"intent": "translate", **envelope})

    async def run_jobs(self):
        for body in self.aws.take_messages():
            assert await self.invoke("worker", sqs_event(body)) == {"batchItemFailures": []}

    def skip(self, seconds):
        """Move every function's clock on."""
        self._clock.advance(seconds)

    def close(self):
        for host in self.hosts.values():
            host.leftover.pause()
            host.loop.run_until_complete(_end(host.mesh))
            host.loop.close()

    def _invoke(self, function, event, seconds):
        if function not in self._handlers:
            module = runpy.run_path(str(ROOT / "functions" / function / "app.py"))
            self._handlers[function] = module["handler"]
            self.hosts[function] = module["host"]
            module["host"].mesh.clock.now = self._clock.now
        parameters._secrets.cache_clear()  # on Lambda, functions do not share a process
        ends, seen = time.monotonic() + seconds, len(self.moto.requests)
        context = SimpleNamespace(
            aws_request_id="invocation-1",
            get_remaining_time_in_millis=lambda: int((ends - time.monotonic()) * 1000),
        )
        try:
            return self._handlers[function](event, context)
        finally:
            if self.waits_for_leftover and (running := self.hosts[function].leftover._running):
                running[0].join()
            uses = [use_of(request, self._names) for request in self.moto.requests[seen:]]
            self.uses[function] += uses
            denied = {use for use in uses if not permits(function, use)}
            assert not denied, f"The {function} function's role does not allow {denied}."
