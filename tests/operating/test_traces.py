"""Traces through the mesh, with the official SDK and an OTLP receiver on loopback."""

import asyncio
import os
import sys

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.support.meshes import eventually, peer, run_jobs
from tests.support.peers import HANG, status

PARENT = f"00-{'a' * 32}-{'b' * 16}-01"
TRACED = """
import sys
from opentelemetry import baggage, context, trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from intentmesh import Agent, Client

provider = TracerProvider()
provider.add_span_processor(SimpleSpanProcessor(OTLPSpanExporter()))
trace.set_tracer_provider(provider)
tracer = trace.get_tracer("test")
"""
AGENT = """
import socket, uvicorn
agent = Agent("agent")

@agent.skill()
def work(text: str) -> str:
    with tracer.start_as_current_span("inner"):
        return baggage.get_baggage("tenant")

sock = socket.create_server(("127.0.0.1", 0))
print(sock.getsockname()[1], flush=True)
uvicorn.Server(uvicorn.Config(agent, lifespan="off", log_level="error")).run([sock])
"""
CALLER = """
context.attach(baggage.set_baggage("tenant", "acme"))
with tracer.start_as_current_span("caller"):
    print(Client(sys.argv[1]).delegate(intent="work", text="private-words").result)
"""


def spans_at(collector):
    return {
        span.name: span
        for seen in collector.calls
        for resource in ExportTraceServiceRequest.FromString(seen.raw).resource_spans
        for scope in resource.scope_spans
        for span in scope.spans
    }


def attributes(span):
    return {pair.key: pair.value.string_value for pair in span.attributes}


async def test_with_no_exporter_trace_headers_pass_unchanged(start_mesh, start_peer):
    agent = await start_peer()
    mesh = await start_mesh(peers=[peer("a", agent)])
    sent = {"traceparent": PARENT, "tracestate": "a=1", "baggage": "tenant=acme"}
    await mesh.delegate(headers=sent)
    await mesh.delegate(headers=sent, respond_async=True)
    await run_jobs(mesh.mesh)
    assert [{name: call.headers[name] for name in sent} for call in agent.calls] == [sent, sent]
    for headers in ({}, {"traceparent": "not one"}):
        await mesh.delegate(headers=headers)
        assert "traceparent" not in agent.calls[-1].headers


async def test_one_trace_holds_caller_mesh_and_agent_across_a_failover(
    start_process, start_peer, cleanup
):
    collector, busy = await start_peer(status(200)), await start_peer(status(429))
    env = {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url, "OTEL_BSP_SCHEDULE_DELAY": "50"}
    env |= {"INTENTMESH_AGENT_SECRET": "shared-with-the-mesh"}
    auth = {"type": "bearer", "token_env": "INTENTMESH_AGENT_SECRET"}

    async def python(code, *args):
        return await asyncio.create_subprocess_exec(
            *(sys.executable, "-c", TRACED + code, *args),
            stdout=asyncio.subprocess.PIPE,
            env=os.environ | env,
        )

    agent = await python(AGENT)
    cleanup.push_async_callback(agent.wait)
    cleanup.callback(agent.kill)
    url = f"http://127.0.0.1:{int(await agent.stdout.readline())}/"
    mesh = await start_process(
        env=env,
        peers=[peer("busy", busy, quality=1), peer("agent", url, quality=0.1, auth=auth)],
        router={"selection": "best"},
    )
    assert (await (await python(CALLER, mesh.url)).communicate())[0].strip() == b"acme"

    async def has_all():
        return len(spans_at(collector)) == 6

    await eventually(has_all)
    spans = spans_at(collector)
    names = {span.span_id: name for name, span in spans.items()}
    assert {name: names.get(span.parent_span_id) for name, span in spans.items()} == {
        "caller": None,
        "delegate work": "caller",
        "invoke_agent busy": "delegate work",
        "invoke_agent agent": "delegate work",
        "invoke_agent work": "invoke_agent agent",
        "inner": "invoke_agent work",
    }
    assert len({span.trace_id for span in spans.values()}) == 1
    assert attributes(spans["invoke_agent busy"])["error.type"] == "busy"
    assert attributes(spans["delegate work"])["intentmesh.peer"] == "agent"
    assert not any(b"private-words" in seen.raw for seen in collector.calls)


async def test_a_collector_that_hangs_holds_up_no_call(start_process, start_peer):
    collector, agent = await start_peer(HANG), await start_peer()
    env = {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url, "OTEL_BSP_SCHEDULE_DELAY": "10"}
    env |= {"OTEL_EXPORTER_OTLP_TIMEOUT": "3600"}
    mesh = await start_process(env=env, peers=[peer("a", agent)])
    first = (await mesh.client.delegate()).json()
    await collector.arrived.wait()
    assert (await mesh.client.delegate()).is_success
    assert first["trace_id"] in agent.calls[0].headers["traceparent"]


async def test_a_malformed_header_for_the_collector_is_named_but_not_logged(
    start_process, start_peer
):
    collector = await start_peer(status(200))
    env = {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url}
    env["OTEL_EXPORTER_OTLP_HEADERS"] = "Authorization: Bearer private-words"
    log = (await start_process(env=env, peers=[])).log.read_text()
    assert "NAME=VALUE" in log and "private-words" not in log
