"""The MCP endpoint. It keeps no session, so any instance can answer any request."""

from collections.abc import Awaitable, Callable
from typing import Any

from starlette.responses import Response

from intentmesh.api.endpoint import Endpoint, Incoming, error_headers, respond
from intentmesh.delegation.delegate import delegate
from intentmesh.delegation.delegations import lookup
from intentmesh.delegation.route import route
from intentmesh.ports.storage import StoreUnavailable
from intentmesh.protocols import jsonrpc
from intentmesh.protocols.jsonrpc import RpcError
from intentmesh.protocols.mcp import caller, wire
from intentmesh_core.delivery.failures import store_down
from intentmesh_core.model.answer import Answer
from intentmesh_core.model.errors import MeshError, invalid

Outcome = tuple[dict[str, Any], bool]  # a tool's result, and whether it is a failure


async def _delegate(incoming: Incoming, arguments: Any) -> Outcome:
    envelope = incoming.envelope(arguments)
    answer = await delegate(incoming.mesh, incoming.caller, envelope, incoming.context())
    return caller.answer_fields(answer), answer.status not in ("ok", "accepted")


async def _route(incoming: Incoming, arguments: Any) -> Outcome:
    decision = await route(incoming.mesh, incoming.caller, incoming.envelope(arguments))
    return decision.model_dump(mode="json"), False


async def _get_result(incoming: Incoming, arguments: Any) -> Outcome:
    request_id = arguments.get("request_id")
    if not (request_id and isinstance(request_id, str)):
        raise invalid("bad_request", "request_id: give the one in the answer of `delegate`.")
    entry = await lookup(incoming.mesh, incoming.caller, request_id)
    answer = await incoming.mesh.ledger.answer(entry)
    return caller.answer_fields(answer), entry.record.final and answer.status != "ok"


_TOOLS: dict[str, Callable[[Incoming, Any], Awaitable[Outcome]]] = {
    "delegate": _delegate,
    "route": _route,
    "get_result": _get_result,
}


async def _call_tool(incoming: Incoming, request: jsonrpc.Request, revision: str) -> dict[str, Any]:
    name, arguments = request.params.get("name"), request.params.get("arguments")
    if not (isinstance(name, str) and name in _TOOLS):
        raise RpcError(jsonrpc.INVALID_PARAMS, f"name: the tools are {', '.join(_TOOLS)}.")
    if not isinstance(arguments, dict | None):
        raise RpcError(jsonrpc.INVALID_PARAMS, "arguments: must be an object.")
    for header in ("traceparent", "tracestate"):  # MCP clients send these in `_meta`
        if isinstance(value := caller.meta_of(request).get(header), str):
            incoming.headers.setdefault(header, value)
    try:
        fields, failed = await _TOOLS[name](incoming, arguments or {})
    except (MeshError, StoreUnavailable) as error:
        refusal = error if isinstance(error, MeshError) else store_down()
        fields, failed = caller.answer_fields(Answer.refusal(refusal)), True
    return caller.tool_result(fields, revision, failed=failed)


async def _post(incoming: Incoming) -> Response:
    id, http = None, 400
    try:
        request = jsonrpc.read_request(await incoming.body())
        id = request.id
        revision = caller.revision_of(request, incoming.headers)
        if request.notification:
            return Response(status_code=202)
        http = 200
        if request.method == "tools/call":
            result = await _call_tool(incoming, request, revision)
        elif (known := caller.about(request, revision)) is not None:
            result = known
        else:
            # In the earlier revisions a 404 would say that a session has ended.
            http = 404 if revision == wire.STATELESS else 200
            raise RpcError(jsonrpc.METHOD_NOT_FOUND, "This server has tools only: see tools/list.")
    except RpcError as error:
        return respond(jsonrpc.error_response(id, error), http)
    return respond(jsonrpc.result_response(id, caller.in_revision(result, revision)))


def _refuse(error: MeshError) -> Response:
    """A refusal from before the request was read, such as that of a wrong token."""
    code = jsonrpc.INTERNAL_ERROR if error.http >= 500 else jsonrpc.INVALID_REQUEST
    said = RpcError(code, error.message, {"status": error.status, "code": error.code})
    headers = error_headers(error.http, error.retry_after_s)
    return respond(jsonrpc.error_response(None, said), error.http, headers)


ENDPOINTS = [Endpoint("POST", path, _post, on_error=_refuse) for path in ("/mcp", "/mcp/")]
