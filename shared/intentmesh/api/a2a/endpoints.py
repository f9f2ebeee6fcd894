"""The mesh as an A2A agent: its card, and its JSON-RPC endpoint."""

from functools import partial

from pydantic_core import to_json
from starlette.responses import Response

from intentmesh.api.a2a.managing import cancel_task, get_task, list_tasks
from intentmesh.api.a2a.sending import Sending
from intentmesh.api.a2a.tasks import Tasks
from intentmesh.api.endpoint import Endpoint, Incoming, error_headers, respond
from intentmesh.net.exchange import media_type
from intentmesh.ports.storage import StoreUnavailable
from intentmesh.protocols import jsonrpc
from intentmesh.protocols.a2a.caller import no_push, read_send, write_reply, write_task
from intentmesh.protocols.a2a.own_card import write_card
from intentmesh.protocols.a2a.parts import Json
from intentmesh.protocols.a2a.wire import (
    CARD_PATH,
    METHODS,
    Malformed,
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


def _refuse(error: MeshError, id: RequestId = None) -> Response:
    """Identity, policy, limits and outages keep their HTTP status, which clients act on."""
    callers_fault = error.status in ("invalid", "conflict") or error.code == "peer_declined"
    code = jsonrpc.INVALID_PARAMS if callers_fault else _SERVER_ERROR
    data = error_info(error.code.upper(), "intentmesh", status=error.status, code=error.code)
    http = 200 if callers_fault and error.http != 413 else error.http
    body = jsonrpc.error_response(id, RpcError(code, error.message, data))
    return respond(body, http, error_headers(http, error.retry_after_s))


def _version_named(incoming: Incoming) -> str:
    named = incoming.headers.get("a2a-version")
    if not named and incoming.request.scope["query_string"]:
        named = incoming.request.query_params.get("A2A-Version")
    return (named or "").strip()


def _own_card(incoming: Incoming, version: Version) -> Json:
    caller = incoming.principal and incoming.principal.caller
    return write_card(incoming.catalogue, caller, incoming.public_url + PATH, version)


async def _card(usual: Version, incoming: Incoming) -> Response:
    body = to_json(_own_card(incoming, version_of(_version_named(incoming)) or usual))
    tag = f'"{short_digest(body)}"'
    headers = {
        "Cache-Control": "private, max-age=60",
        "Vary": "Authorization, X-Api-Key, A2A-Version",
        "ETag": tag,
    }
    if tag in incoming.headers.get("if-none-match", ""):
        return Response(None, 304, headers)
    return Response(body, 200, headers, "application/json")


async def _send(incoming: Incoming, params: Json, version: Version) -> object:
    headers = incoming.headers
    extensions = headers.get("a2a-extensions") or headers.get("x-a2a-extensions", "")
    if len(extensions) > _EXTENSIONS_CHARS:
        raise Malformed(f"A2A-Extensions: is over the limit of {_EXTENSIONS_CHARS} characters.")
    sent = read_send(params, extensions)
    mesh, caller = incoming.mesh, incoming.caller
    task = await Sending(
        mesh, incoming.catalogue, caller, sent, incoming.envelope, incoming.context()
    ).run()
    return write_reply(task, version, as_task=bool(sent.task_id or sent.fields["respond_async"]))


async def _answer(incoming: Incoming, request: jsonrpc.Request) -> object:
    """The versions share no method's name, so the method says which one is spoken."""
    if (named := _version_named(incoming)) and not version_of(named):
        raise a2a_error("VERSION_NOT_SUPPORTED", "A2A-Version: send 1.0 or 0.3.")
    if request.method not in METHODS:
        message = "method: is not one of A2A 1.0 or 0.3. To delegate, call SendMessage."
        raise RpcError(jsonrpc.METHOD_NOT_FOUND, message)
    version, operation = METHODS[request.method]
    if operation == "send":
        return await _send(incoming, request.params, version)
    mesh, catalogue, params = incoming.mesh, incoming.catalogue, request.params
    tasks = Tasks(mesh, incoming.caller.id)
    match operation:
        case "get":
            return write_task(await get_task(tasks, params), version)
        case "cancel":
            trust.check_standing(catalogue, incoming.caller)
            return write_task(await cancel_task(mesh, catalogue, tasks, params), version)
        case "list":
            return await list_tasks(tasks, params)
        case "card" if catalogue.callers:
            return _own_card(incoming, version)
        case "card":
            raise a2a_error("UNSUPPORTED_OPERATION", "The public card already shows everything.")
        case "push":
            raise no_push()
    message = "Streaming is not supported. Send the message, and poll its task if it runs long."
    raise a2a_error("UNSUPPORTED_OPERATION", message)


async def _call(incoming: Incoming) -> Response:
    id = None
    try:
        kind = media_type({"Content-Type": incoming.headers.get("content-type", "")})
        if kind and not kind.endswith(("/json", "+json")):
            raise a2a_error("CONTENT_TYPE_NOT_SUPPORTED", "Content-Type: send application/json.")
        request = jsonrpc.read_request(await incoming.body())
        if request.notification:  # its caller would never learn whether the work ran
            raise RpcError(jsonrpc.INVALID_REQUEST, "id: is missing. Every A2A call has a reply.")
        id = request.id
        return respond(jsonrpc.result_response(id, await _answer(incoming, request)))
    except RpcError as error:
        return respond(jsonrpc.error_response(id, error))
    except Malformed as error:
        return respond(jsonrpc.error_response(id, RpcError(jsonrpc.INVALID_PARAMS, str(error))))
    except MeshError as error:
        return _refuse(error, id)
    except StoreUnavailable as error:
        incoming.mesh.telemetry.log("store_unavailable", level="error", cause=str(error))
        return _refuse(store_down(), id)


ENDPOINTS = [
    Endpoint("POST", PATH, _call, "A2A 1.0 and 0.3, over JSON-RPC", on_error=_refuse),
    Endpoint("POST", f"{PATH}/", _call, on_error=_refuse),
    Endpoint("GET", CARD_PATH, partial(_card, "1.0"), "The A2A agent card", access="optional"),
    # The schema of 1.0 is closed to the `url` that older clients need, so they have their own.
    Endpoint("GET", PATH + CARD_PATH, partial(_card, "0.3"), access="optional"),
    Endpoint("GET", "/.well-known/agent.json", partial(_card, "0.3"), access="optional"),
]
