"""The ingest function as a process, which Lambda freezes whenever its extension lets it.

With `LiveStreams`, the test takes the Lambda Web Adapter's part, and sends its headers.
"""

import asyncio
import json
import os
import signal
import sys
import time
from contextlib import suppress
from itertools import count
from pathlib import Path

import pytest

from intentmesh.hosts.serve.server import bound
from tests.aws.functions import api_event
from tests.aws.lambda_api import ExtensionsApi
from tests.mcp_protocol.callers import rpc
from tests.running.helpers import KEYED, SSE, FedPeer, Reader
from tests.support.aws import ROOT
from tests.support.meshes import Client, as_caller, caller, eventually, peer

FOLDER = ROOT / "functions/ingest"
ROLE = "arn:aws:iam::123456789012:role/signer"
RUNTIME = """
import json, sys, types
replies, sys.stdout = sys.stdout, sys.stderr
import app
for line in sys.stdin:
    id, event = json.loads(line)
    context = types.SimpleNamespace(aws_request_id=id, get_remaining_time_in_millis=lambda: 900000)
    print(json.dumps(app.handler(event, context)), file=replies, flush=True)
"""
_ids = map(str, count())


@pytest.fixture
async def agent(fresh, cleanup):
    agent = await FedPeer().start()
    cleanup.push_async_callback(agent.stop)
    callers = [caller("planner"), {"id": "signer", "iam_role_arn": ROLE}]
    await fresh.apply({"peers": [peer("agent", agent)], "callers": callers})
    return agent


@pytest.fixture
async def api(cleanup):
    api = await ExtensionsApi().start()
    cleanup.push_async_callback(api.stop)
    return api


@pytest.fixture
def start(agent, api, cleanup):
    async def start(*command, **variables):
        path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        variables |= {"AWS_LAMBDA_RUNTIME_API": api.address, "LAMBDA_TASK_ROOT": str(FOLDER)}
        process = await asyncio.create_subprocess_exec(
            *command,
            cwd=FOLDER,
            env=os.environ | variables | {"PATH": path, "PYTHONDONTWRITEBYTECODE": "1"},
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
        )
        cleanup.push_async_callback(process.wait)
        cleanup.callback(process.kill)
        return process

    return start


async def freeze(api, process):
    await asyncio.wait_for(api.frozen.wait(), 30)
    process.send_signal(signal.SIGSTOP)


async def test_an_instance_is_frozen_only_when_its_work_has_ended(fresh, agent, api, start):
    process = await start(sys.executable, "-c", RUNTIME)

    async def delegate(**envelope):
        await api.invoke(id := next(_ids))
        process.send_signal(signal.SIGCONT)
        event = api_event("POST", "/v1/delegate", "planner", {"intent": "work", **envelope})
        process.stdin.write(json.dumps([id, event]).encode() + b"\n")
        return json.loads(await process.stdout.readline())["statusCode"]

    for request_id in ("r", "s"):
        agent.finish()
        assert await delegate() == 200
        await freeze(api, process)

        assert await delegate(request_id=request_id, wait_ms=500) == 202
        frozen = asyncio.create_task(freeze(api, process))
        assert not (await asyncio.wait([frozen], timeout=0.3))[0]
        agent.finish()
        await frozen
        outcome = await fresh.http("GET", f"/v1/delegations/{request_id}", "planner")
        assert outcome.json()["result"] == "done"


async def test_live_streams_behind_the_web_adapter(fresh, agent, api, start, cleanup):
    with bound() as free:
        port = free.getsockname()[1]
    process = await start(FOLDER / "run.sh", AWS_LWA_PORT=str(port))
    mesh = await cleanup.enter_async_context(Client(f"http://127.0.0.1:{port}"))

    async def is_ready():
        with suppress(OSError):
            (await asyncio.open_connection("127.0.0.1", port))[1].close()
            return True

    async def invoke(path, body=None, headers=None, arn=None):
        await api.invoke(id := next(_ids))
        process.send_signal(signal.SIGCONT)
        context = api_event("POST", path, identity={"userArn": arn})["requestContext"]
        invocation = {"request_id": id, "deadline": int(time.time() + 900) * 1000}
        headers = {
            "Host": "mesh.example",
            "x-amzn-request-context": json.dumps(context),
            "x-amzn-lambda-context": json.dumps(invocation),
            **(as_caller("planner") if headers is None else headers),
        }
        request = mesh.build_request("POST" if body else "GET", path, json=body, headers=headers)
        response = await mesh.send(request, stream=True)
        if "event-stream" not in response.headers.get("content-type", ""):
            await response.aread()
        return response

    await eventually(is_ready)
    assert (await invoke("/v1/delegate", KEYED, {})).status_code == 401
    signed = await invoke("/v1/delegations/none", None, {}, arn=ROLE)
    assert signed.json()["error"]["code"] == "no_delegation"
    assert "https://mesh.example/live/" in (await invoke("/.well-known/agent-card.json")).text
    notified = await invoke("/mcp", {"jsonrpc": "2.0", "method": "notifications/initialized"})
    assert (notified.status_code, notified.text) == (202, "\n")

    # Text arrives while the peer works, and the work outlives a caller that hangs up.
    reader = Reader(await invoke("/v1/delegate", KEYED, as_caller("planner") | SSE))
    agent.say("live")
    await reader.until_text("live")
    await reader.response.aclose()
    frozen = asyncio.create_task(freeze(api, process))
    assert not (await asyncio.wait([frozen], timeout=0.3))[0]
    agent.finish("live")
    await frozen
    assert (await fresh.http("GET", "/v1/delegations/r", "planner")).json()["result"] == "live"

    call = rpc("tools/call", name="work", arguments={}, _meta={"progressToken": 1})
    agent.emit("progress", {"message": "half way"})
    lines = (await invoke("/mcp/tools", call, as_caller("planner") | SSE)).aiter_lines()
    while "half way" not in await anext(lines):
        pass
    agent.finish()
    assert '"isError":false' in "".join([line async for line in lines])


async def test_an_event_that_never_arrives_does_not_hold_the_instance(api, start):
    code = "from intentmesh.hosts.aws import extension; extension.ARRIVAL_S = 0.1" + RUNTIME
    process = await start(sys.executable, "-c", code)
    await api.invoke("refused by the adapter")
    await freeze(api, process)
    assert process.returncode is None
