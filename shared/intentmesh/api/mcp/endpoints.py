"""The two MCP servers, /mcp and /mcp/tools. Any instance can answer any request to them."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from starlette.responses import Response

from intentmesh.api import challenge
from intentmesh.api.endpoint import ApiRequest, Endpoint, respond, retry_headers
from intentmesh.api.mcp import mesh_tools, results, skill_tools
from intentmesh.api.mcp.client import REVISIONS, McpClientInfo, client_of, new_session, session_in
from intentmesh.api.mcp.exchange import McpExchange, cancel_note, mailbox_of
from intentmesh.api.mcp.progress import LOG_LEVEL_NOTE, LOG_LEVELS
from intentmesh.api.mcp.questions import ASKED_PREFIX
from intentmesh.ports.storage import StoreUnavailable
from intentmesh.protocols import jsonrpc
from intentmesh.protocols.jsonrpc import RpcError, RpcRequest
from intentmesh.protocols.mcp import wire
from intentmesh_core.delivery.failures import store_down
from intentmesh_core.model import limits
from intentmesh_core.model.answer import Answer
from intentmesh_core.model.errors import MeshError, forbidden
from intentmesh_core.model.payloads.unparsed import is_object
from intentmesh_core.model.tracing import TRACE_HEADERS

_CAPABILITIES: dict[str, Any] = {"tools": {}, "logging": {}}


class _ToolServer(NamedTuple):
    instructions: str
    unparsed: tuple[str, ...]  # where a call's payload is
    caching: dict[str, Any]  # how long a stateless client may keep its list of tools
    list_tools: Callable[[ApiRequest, Any], dict[str, Any]]
    call_tool: Callable[[McpExchange, str, Any], Awaitable[results.ToolResult]]


async def _post(server: _ToolServer, request: ApiRequest) -> Response:
    _check_origin(request)
    id = None
    try:
        data = jsonrpc.read_body(await request.body(), server.unparsed)
        if isinstance(data, dict) and "method" not in data and data.keys() & {"result", "error"}:
            return await _take_response(request, data)
        rpc = jsonrpc.as_request(data)
        id = rpc.id
        if id is None and not rpc.notification:
            raise RpcError(jsonrpc.INVALID_REQUEST, "id: must be a string or a number, not null.")
        client = client_of(rpc, request.headers)
    except RpcError as error:
        return respond(jsonrpc.error_response(id, error), 400)
    if rpc.notification:
        if rpc.method == "notifications/cancelled" and client.session:
            note = cancel_note(rpc.params.get("requestId"))
            await mailbox_of(request, client.session).post(note, True)
        return Response(status_code=202)
    if rpc.method == "tools/call":
        exchange = McpExchange(request, rpc, client)
        return await exchange.respond(partial(_call_tool, server, exchange))
    try:
        result = await _about(server, request, rpc, client)
    except RpcError as error:
        # Send 404 only in the stateless revision. In the others it means "session ended".
        is_absent = error.code == jsonrpc.METHOD_NOT_FOUND and client.is_stateless
        return respond(jsonrpc.error_response(id, error), 404 if is_absent else 200)
    response = respond(_result_response(rpc, client, result))
    if rpc.method == "initialize":
        response.headers["Mcp-Session-Id"] = new_session(rpc.params.get("capabilities"))
    return response


def _check_origin(request: ApiRequest) -> None:
    """Refuse a request from another site's page, as MCP requires even when it has a token."""
    if (origin := request.headers.get("origin")) is None:
        return
    own = (request.headers.get("host", ""), urlsplit(request.public_url).netloc)
    scheme, _, host = origin.lower().partition("://")
    if not (scheme in ("http", "https") and host in (each.lower() for each in own)):
        raise forbidden("foreign_origin", "Origin: pages of another site may not call this mesh.")


async def _take_response(request: ApiRequest, data: dict[str, Any]) -> Response:
    """Pass a client's answer to the call that asked for it. An error counts as no answer."""
    id, session = data.get("id"), session_in(request.headers)
    if not (session and isinstance(id, str) and id.startswith(ASKED_PREFIX)):
        raise RpcError(jsonrpc.INVALID_REQUEST, "This response is to no request of this session.")
    await mailbox_of(request, session).post(id, data.get("result") or {})
    return Response(status_code=202)


async def _about(
    server: _ToolServer, request: ApiRequest, rpc: RpcRequest, client: McpClientInfo
) -> dict[str, Any]:
    """The result of each method but `tools/call`."""
    described = {"capabilities": _CAPABILITIES, "instructions": server.instructions}
    match rpc.method, client.is_stateless:
        case "tools/list", is_stateless:
            page = server.list_tools(request, rpc.params.get("cursor"))
            return page | server.caching if is_stateless else page
        case "server/discover", True:
            return {"supportedVersions": REVISIONS, **described, **mesh_tools.CACHING}
        case "initialize", False:
            asked = rpc.params.get("protocolVersion")
            agreed = asked if asked in wire.HANDSHAKES else wire.HANDSHAKES[-1]
            return {"protocolVersion": agreed, "serverInfo": wire.implementation(), **described}
        case "ping", False:
            return {}
        case "logging/setLevel", False:
            if (level := rpc.params.get("level")) not in LOG_LEVELS:
                raise RpcError(jsonrpc.INVALID_PARAMS, f"level: one of {', '.join(LOG_LEVELS)}.")
            if client.session:
                mailbox = mailbox_of(request, client.session)
                await mailbox.post(LOG_LEVEL_NOTE, level, keep_s=limits.DAY_S)
            return {}
    raise RpcError(jsonrpc.METHOD_NOT_FOUND, "This server has tools only: see tools/list.")


async def _call_tool(server: _ToolServer, exchange: McpExchange) -> dict[str, Any]:
    rpc, client = exchange.rpc, exchange.client
    name, arguments = rpc.params.get("name"), rpc.params.get("arguments")
    for header in TRACE_HEADERS:  # MCP clients send these in `_meta`
        if isinstance(value := exchange.meta.get(header), str):
            exchange.request.headers.setdefault(header, value)
    try:
        if not isinstance(name, str):
            raise RpcError(jsonrpc.INVALID_PARAMS, "name: must be a tool's name. See tools/list.")
        if not (arguments is None or is_object(arguments)):
            raise RpcError(jsonrpc.INVALID_PARAMS, "arguments: must be an object.")
        result = await server.call_tool(exchange, name, arguments or {})
    except RpcError as error:
        return jsonrpc.error_response(rpc.id, error)
    except (MeshError, StoreUnavailable) as error:
        refusal = Answer.refusal(error if isinstance(error, MeshError) else store_down())
        result = results.answer_result(refusal, client.revision, failed=True)
    return _result_response(rpc, client, result)


def _result_response(
    rpc: RpcRequest, client: McpClientInfo, result: dict[str, Any]
) -> dict[str, Any]:
    if client.is_stateless:
        meta = result.get("_meta", {}) | {wire.SERVER_KEY: wire.implementation()}
        result = {"resultType": "complete", **result, "_meta": meta}
    return jsonrpc.result_response(rpc.id, result)


def _refuse(error: MeshError) -> Response:
    """Format an error that came before the body was read, such as a wrong token."""
    code = jsonrpc.INTERNAL_ERROR if error.http >= 500 else jsonrpc.INVALID_REQUEST
    rpc_error = RpcError(code, error.message, {"status": error.status, "code": error.code})
    headers = retry_headers(error.retry_after_s)
    return respond(jsonrpc.error_response(None, rpc_error), error.http, headers)


_SERVERS = {
    path: _ToolServer(
        tools.INSTRUCTIONS, tools.UNPARSED, tools.CACHING, tools.list_tools, tools.call_tool
    )
    for path, tools in (("/mcp", mesh_tools), ("/mcp/tools", skill_tools))
}
ENDPOINTS = [
    Endpoint("POST", path + end, partial(_post, server), on_error=_refuse)
    for path, server in _SERVERS.items()
    for end in ("", "/")
] + challenge.ENDPOINTS
