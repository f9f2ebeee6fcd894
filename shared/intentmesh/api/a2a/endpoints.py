"""The mesh as an A2A agent: its card, and its JSON-RPC endpoint."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from functools import partial

from pydantic_core import to_json
from starlette.responses import Response

from intentmesh.api.a2a.streams import Results, TaskStream
from intentmesh.api.a2a.task_methods import TaskReader, cancel_task, list_tasks
from intentmesh.api.endpoint import ApiRequest, Endpoint, respond, retry_headers
from intentmesh.api.sse import EventStream, frame
from intentmesh.delegation.tasks.send import MessageSender
from intentmesh.delegation.tasks.store import TaskStore
from intentmesh.net.exchange import media_type
from intentmesh.ports.storage import StoreUnavailable
from intentmesh.protocols import jsonrpc
from intentmesh.protocols.a2a.caller import (
    REQUEST_DATA,
    CallerMessage,
    Task,
    no_push,
    read_send,
    write_reply,
    write_task,
)
from intentmesh.protocols.a2a.own_card import write_card
from intentmesh.protocols.a2a.parts import Json
from intentmesh.protocols.a2a.wire import (
    CARD_PATH,
    EXTENSIONS_HEADER,
    METHODS,
    Malformed,
    Operation,
    Version,
    a2a_error,
    error_info,
    version_of,
)
from intentmesh.protocols.jsonrpc import RequestId, RpcError
from intentmesh_core.delivery.failures import store_down
from intentmesh_core.model.digests import short_digest
from intentmesh_core.model.errors import MeshError
from intentmesh_core.policy import trust

PATH = "/a2a"
_SERVER_ERROR = -32000
_EXTENSIONS_CHARS = 4096
_REFUSALS = (RpcError, Malformed, MeshError, StoreUnavailable)


def _refuse(error: MeshError, id: RequestId = None) -> Response:
    """Format an error as JSON-RPC.

    A bad request gets HTTP 200, as is usual in JSON-RPC. Errors of authentication, policy, limits
    and outages keep their HTTP status, because clients act on it.
    """
    callers_fault = error.status in ("invalid", "conflict") or error.code == "peer_declined"
    code = jsonrpc.INVALID_PARAMS if callers_fault else _SERVER_ERROR
    data = error_info(error.code.upper(), "intentmesh", status=error.status, code=error.code)
    http = 200 if callers_fault and error.http != 413 else error.http
    body = jsonrpc.error_response(id, RpcError(code, error.message, data))
    return respond(body, http, retry_headers(error.retry_after_s))


def _requested_version(request: ApiRequest) -> str:
    named = request.headers.get("a2a-version")
    if not named and request.http.scope["query_string"]:
        named = request.http.query_params.get("A2A-Version")
    return (named or "").strip()


def _own_card(request: ApiRequest, version: Version) -> Json:
    caller = request.principal and request.principal.caller
    url = request.public_url
    # Believe a proxy's word for HTTPS. It changes only this caller's own copy of the card.
    behind_tls = request.headers.get("x-forwarded-proto", "").lower().startswith("https")
    if behind_tls and not request.catalogue.identity.public_url:
        url = url.replace("http://", "https://", 1)
    return write_card(request.catalogue, caller, url + PATH, version)


async def _card(default: Version, request: ApiRequest) -> Response:
    body = to_json(_own_card(request, version_of(_requested_version(request)) or default))
    tag = f'"{short_digest(body)}"'
    headers = {
        "Cache-Control": "private, max-age=60",
        "Vary": "Authorization, X-Api-Key, A2A-Version, X-Forwarded-Proto, X-Forwarded-Host",
        "ETag": tag,
    }
    if tag in request.headers.get("if-none-match", ""):
        return Response(None, 304, headers)
    return Response(body, 200, headers, "application/json")


def _read_message(request: ApiRequest, params: Json, *, streams: bool) -> CallerMessage:
    headers = request.headers
    extensions = headers.get("a2a-extensions") or headers.get("x-a2a-extensions", "")
    if len(extensions) > _EXTENSIONS_CHARS:
        raise Malformed(f"A2A-Extensions: is over the limit of {_EXTENSIONS_CHARS} characters.")
    return read_send(params, extensions, streams=streams)


def _sender(request: ApiRequest, message: CallerMessage) -> MessageSender:
    mesh, caller = request.mesh, request.caller
    return MessageSender(
        mesh, request.catalogue, caller, message, request.envelope, request.context()
    )


def _reader(request: ApiRequest) -> TaskReader:
    tasks = TaskStore(request.mesh, request.caller.id, request.user)
    token = request.headers.get("x-forwarded-token")
    return TaskReader(request.mesh, request.catalogue, tasks, token)


def _extension_headers(task: Task | None, version: Version) -> dict[str, str]:
    """Name the extensions that the task's peer has activated."""
    details = task.answer.reply_details if task else None
    activated = details and details.a2a_extensions
    return {EXTENSIONS_HEADER[version]: activated} if activated else {}


async def _send(request: ApiRequest, rpc: jsonrpc.RpcRequest, version: Version) -> Response:
    message = _read_message(request, rpc.params, streams=False)
    task = await _sender(request, message).send()
    as_task = bool(message.task_id or message.fields["respond_async"])
    body = jsonrpc.result_response(rpc.id, write_reply(task, version, as_task=as_task))
    return respond(body, headers=_extension_headers(task, version))


async def _stream(
    request: ApiRequest, rpc: jsonrpc.RpcRequest, version: Version, operation: Operation
) -> Response:
    """Wait for the first event, so that a refusal is an ordinary reply with its HTTP status."""
    reader = _reader(request)
    stream = TaskStream(request.mesh, reader, request.context(), version)
    if operation == "subscribe":
        results = stream.subscribe(await reader.named_by(rpc.params))
    else:
        message = _read_message(request, rpc.params, streams=True)
        results = stream.send(_sender(request, message), as_task=bool(message.task_id))
    frames = _frames(request, rpc.id, await anext(results), results)
    return EventStream(frames, _extension_headers(stream.task, version))


async def _frames(
    request: ApiRequest, id: RequestId, first: Json, results: Results
) -> AsyncGenerator[bytes, None]:
    try:
        async with aclosing(results):
            yield frame(jsonrpc.result_response(id, first))
            async for result in results:
                yield frame(jsonrpc.result_response(id, result))
    except _REFUSALS as error:
        yield b"data: %b\n\n" % bytes(_error_response(request, error, id).body)


async def _dispatch(request: ApiRequest, rpc: jsonrpc.RpcRequest) -> Response:
    """Run one method. Its name gives the A2A version, since the versions share no names."""
    if (named := _requested_version(request)) and not version_of(named):
        raise a2a_error("VERSION_NOT_SUPPORTED", "A2A-Version: send 1.0 or 0.3.")
    if rpc.method not in METHODS:
        message = "method: is not one of A2A 1.0 or 0.3. To delegate, call SendMessage."
        raise RpcError(jsonrpc.METHOD_NOT_FOUND, message)
    version, operation = METHODS[rpc.method]
    if operation == "send":
        return await _send(request, rpc, version)
    if operation in ("stream", "subscribe"):
        return await _stream(request, rpc, version, operation)
    result = await _result(request, rpc.params, version, operation)
    return respond(jsonrpc.result_response(rpc.id, result))


async def _result(
    request: ApiRequest, params: Json, version: Version, operation: Operation
) -> Json:
    mesh, catalogue, reader = request.mesh, request.catalogue, _reader(request)
    match operation:
        case "get":
            return write_task(await reader.tasks.view(await reader.named_by(params)), version)
        case "cancel":
            trust.check_not_denied(catalogue, request.caller)
            return write_task(await cancel_task(mesh, catalogue, reader.tasks, params), version)
        case "list":
            await mesh.budgets.admit(request.caller)  # it can read more than a hundred calls do
            return await list_tasks(reader.tasks, params)
        case "card" if catalogue.callers:
            return _own_card(request, version)
        case "card":
            raise a2a_error("UNSUPPORTED_OPERATION", "The public card already shows everything.")
    raise no_push()


async def _call(request: ApiRequest) -> Response:
    id = None
    try:
        kind = media_type({"Content-Type": request.headers.get("content-type", "")})
        if kind and not kind.endswith(("/json", "+json")):
            raise a2a_error("CONTENT_TYPE_NOT_SUPPORTED", "Content-Type: send application/json.")
        rpc = jsonrpc.read_request(await request.body(), REQUEST_DATA)
        if rpc.notification:  # refused, as its caller would never learn whether the work ran
            raise RpcError(jsonrpc.INVALID_REQUEST, "id: is missing. Every A2A call has a reply.")
        id = rpc.id
        return await _dispatch(request, rpc)
    except _REFUSALS as error:
        return _error_response(request, error, id)


def _error_response(request: ApiRequest, error: Exception, id: RequestId) -> Response:
    if isinstance(error, RpcError):
        return respond(jsonrpc.error_response(id, error))
    if isinstance(error, Malformed):
        return respond(jsonrpc.error_response(id, RpcError(jsonrpc.INVALID_PARAMS, str(error))))
    if isinstance(error, MeshError):
        return _refuse(error, id)
    request.mesh.telemetry.log("store_unavailable", level="error", cause=str(error))
    return _refuse(store_down(), id)


ENDPOINTS = [
    Endpoint("POST", PATH, _call, "A2A 1.0 and 0.3, over JSON-RPC", on_error=_refuse),
    Endpoint("POST", f"{PATH}/", _call, on_error=_refuse),
    Endpoint("GET", CARD_PATH, partial(_card, "1.0"), "The A2A agent card", access="optional"),
    # Older clients get a 0.3 card at these paths. They need `url`, which 1.0 does not allow.
    Endpoint("GET", PATH + CARD_PATH, partial(_card, "0.3"), access="optional"),
    Endpoint("GET", "/.well-known/agent.json", partial(_card, "0.3"), access="optional"),
]
