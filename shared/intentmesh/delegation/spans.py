"""The spans of a delegation, named as in OpenTelemetry's conventions for GenAI and MCP.

The delegation's span replaces the caller's `traceparent` in the request's origin. That is stored
with a job, so the attempts are its children on whichever instance makes them.
"""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from urllib.parse import urlsplit

from intentmesh.delegation.request import RequestContext
from intentmesh.ports.tracing import Attributes, Tracer
from intentmesh.ports.transport import Call, Reply
from intentmesh_core.model.answer import Answer


async def trace_delegation(
    tracer: Tracer,
    caller_id: str,
    context: RequestContext,
    run: Callable[[RequestContext], Awaitable[Answer]],
) -> Answer:
    known = {"gen_ai.operation.name": "invoke_agent", "intentmesh.caller": caller_id}
    span = tracer.start("delegate", "server", context.origin.trace_headers(), known)
    origin = context.origin.model_copy(update={"traceparent": span.traceparent})
    try:
        answer = await run(replace(context, origin=origin))
    except BaseException as error:
        span.end({"error.type": type(error).__name__})
        raise
    has_failed = answer.error and answer.status != "confirm"
    span.end(
        {
            "error.type": answer.error.code if answer.error and has_failed else None,
            "intentmesh.request_id": answer.request_id,
            "intentmesh.intent": answer.intent,
            "intentmesh.peer": answer.peer,
            "intentmesh.status": answer.status,
            "intentmesh.replayed": answer.replayed,
            "intentmesh.cost_usd": float(answer.cost_usd),
        },
        name=answer.intent and f"delegate {answer.intent}",
    )
    return answer


async def trace_attempt(
    tracer: Tracer, call: Call, send: Callable[[Call], Awaitable[Reply]]
) -> Reply:
    name, attributes = _describe(call)
    span = tracer.start(name, "client", call.headers, attributes)
    outcome, learnt = "cancelled", None
    try:
        reply = await send(replace(call, headers={**call.headers, "traceparent": span.traceparent}))
        outcome, learnt = reply.outcome, reply.span_attributes
        return reply
    finally:
        is_good = outcome in ("ok", "accepted", "cancelled")
        ending = {"intentmesh.outcome": outcome, "error.type": None if is_good else outcome}
        span.end({**(learnt or {}), **ending})


def _describe(call: Call) -> tuple[str, Attributes]:
    peer, skill_id = call.peer, call.envelope.intent
    address = urlsplit(peer.url)
    shared: Attributes = {
        "server.address": address.hostname,
        "server.port": address.port if address.hostname else None,
        "intentmesh.peer": peer.id,
        "intentmesh.protocol": peer.protocol,
    }
    if peer.protocol == "mcp":
        tool = {"mcp.method.name": "tools/call", "gen_ai.tool.name": skill_id}
        return f"tools/call {skill_id}", {**shared, **tool, "gen_ai.operation.name": "execute_tool"}
    if peer.protocol == "openai":
        model = {"gen_ai.provider.name": "openai", "gen_ai.request.model": peer.model}
        return f"chat {peer.model}", {**shared, **model, "gen_ai.operation.name": "chat"}
    agent = {"gen_ai.agent.id": peer.id, "gen_ai.agent.name": peer.name or peer.id}
    return f"invoke_agent {peer.id}", {**shared, **agent, "gen_ai.operation.name": "invoke_agent"}
