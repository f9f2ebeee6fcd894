"""The MCP endpoint. It keeps no session, so any instance can answer any request."""

from collections.abc import Awaitable, Callable
from typing import Any

from starlette.responses import Response

from intentmesh.api.endpoint import ApiRequest, Endpoint, error_headers, respond
from intentmesh.delegation.delegate import delegate
from intentmesh.delegation.lookup import lookup
from intentmesh.delegation.route import route
from intentmesh.ports.storage import StoreUnavailable
from intentmesh.protocols import jsonrpc
from intentmesh.protocols.jsonrpc import RpcError
from intentmesh.protocols.mcp import caller, wire
from intentmesh_core.delivery.failures import store_down
from intentmesh_core.model.answer import Answer
from intentmesh_core.model.errors import MeshError, invalid

ToolResult = tuple[dict[str, Any], bool]  # a tool's result, and whether it is a failure


async def _delegate(request: ApiRequest, arguments: Any) -> ToolResult:
    envelope = request.envelope(arguments)
    answer = await delegate(request.mesh, request.caller, envelope, request.context())
    return caller.answer_fields(answer), answer.status not in ("ok", "accepted")


async def _route(request: ApiRequest, arguments: Any) -> ToolResult:
    decision = await route(request.mesh, request.caller, request.envelope(arguments))
    return decision.model_dump(mode="json"), False


async def _get_result(request: ApiRequest, arguments: Any) -> ToolResult:
    request_id = arguments.get("request_id")
    if not (request_id and isinstance(request_id, str)):
        raise invalid("bad_request", "request_id: give the one in the answer of `delegate`.")
    stored = await lookup(request.mesh, request.caller, request_id)
    answer = await request.mesh.ledger.answer(stored)
    return caller.answer_fields(answer), stored.record.final and answer.status != "ok"


_TOOLS: dict[str, Callable[[ApiRequest, Any], Awaitable[ToolResult]]] = {
    "delegate": _delegate,
    "route": _route,
    "get_result": _get_result,
}


async def _call_tool(request: ApiRequest, rpc: jsonrpc.RpcRequest, revision: str) -> dict[str, Any]:
    name, arguments = rpc.params.get("name"), rpc.params.get("arguments")
    if not (isinstance(name, str) and name in _TOOLS):
        raise RpcError(jsonrpc.INVALID_PARAMS, f"name: the tools are {', '.join(_TOOLS)}.")
    if not isinstance(arguments, dict | None):
        raise RpcError(jsonrpc.INVALID_PARAMS, "arguments: must be an object.")
    for header in ("traceparent", "tracestate"):  # MCP clients send these in `_meta`
        if isinstance(value := caller.meta_of(rpc).get(header), str):
            request.headers.setdefault(header, value)
    try:
        fields, failed = await _TOOLS[name](request, arguments or {})
    except (MeshError, StoreUnavailable) as error:
        refusal = error if isinstance(error, MeshError) else store_down()
        fields, failed = caller.answer_fields(Answer.refusal(refusal)), True
    return caller.tool_result(fields, revision, failed=failed)


async def _post(request: ApiRequest) -> Response:
    id, http = None, 400
    try:
        rpc = jsonrpc.read_request(await request.body())
        id = rpc.id
        revision = caller.revision_of(rpc, request.headers)
        if rpc.notification:
            return Response(status_code=202)
        http = 200
        if rpc.method == "tools/call":
            result = await _call_tool(request, rpc, revision)
        elif (known := caller.about(rpc, revision)) is not None:
            result = known
        else:
            # Send 404 only in the stateless revision. In the others it means "session ended".
            http = 404 if revision == wire.STATELESS else 200
            raise RpcError(jsonrpc.METHOD_NOT_FOUND, "This server has tools only: see tools/list.")
    except RpcError as error:
        return respond(jsonrpc.error_response(id, error), http)
    return respond(jsonrpc.result_response(id, caller.in_revision(result, revision)))


def _refuse(error: MeshError) -> Response:
    """Format an error that came before the body was read, such as a wrong token."""
    code = jsonrpc.INTERNAL_ERROR if error.http >= 500 else jsonrpc.INVALID_REQUEST
    rpc_error = RpcError(code, error.message, {"status": error.status, "code": error.code})
    headers = error_headers(error.http, error.retry_after_s)
    return respond(jsonrpc.error_response(None, rpc_error), error.http, headers)


ENDPOINTS = [Endpoint("POST", path, _post, on_error=_refuse) for path in ("/mcp", "/mcp/")]
