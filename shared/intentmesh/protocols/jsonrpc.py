"""JSON-RPC 2.0 as A2A and MCP use it: one request to a body, named parameters, no batches."""

from collections.abc import Collection
from typing import Any, NamedTuple

from intentmesh.protocols.peer_response import error_text
from intentmesh_core.model.decimals import write_json
from intentmesh_core.model.errors import MeshError
from intentmesh_core.model.jsontext import read_json

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603

RequestId = str | int | float | None


class RpcError(Exception):
    """An error object: raised to refuse a request, or read from a peer's response."""

    def __init__(self, code: int, message: str, data: Any = None, *, id: RequestId = None) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.data = data
        self.id = id  # the request's id, when the request could be read only in part


class NotAResponse(Exception):
    """A peer's reply is not a JSON-RPC response to the request that was sent."""


class RpcRequest(NamedTuple):
    id: RequestId
    method: str
    params: dict[str, Any]
    notification: bool  # it has no `id`, and expects no response


def read_request(body: bytes, unparsed: Collection[str] = ()) -> RpcRequest:
    """Read a caller's request, or raise `RpcError`."""
    return as_request(read_body(body, unparsed))


def read_body(body: bytes, unparsed: Collection[str] = ()) -> Any:
    try:
        return read_json(body, unparsed=unparsed)
    except MeshError as error:
        raise RpcError(PARSE_ERROR, error.message) from None


def as_request(data: Any) -> RpcRequest:
    if not isinstance(data, dict):
        raise RpcError(INVALID_REQUEST, "Send one JSON-RPC request, as an object.")
    id, method, params = data.get("id"), data.get("method"), data.get("params")
    if isinstance(id, bool | dict | list):
        raise RpcError(INVALID_REQUEST, "id: must be a string or a number.")
    if data.get("jsonrpc") != "2.0":
        raise RpcError(INVALID_REQUEST, 'jsonrpc: must be "2.0".', id=id)
    if not (method and isinstance(method, str)):
        raise RpcError(INVALID_REQUEST, "method: must be a method's name.", id=id)
    if not isinstance(params, dict | None):
        raise RpcError(INVALID_PARAMS, "params: must be an object.", id=id)
    return RpcRequest(id, method, params or {}, "id" not in data)


def result_response(id: RequestId, result: Any) -> dict[str, Any]:
    return {"jsonrpc": "2.0", "id": id, "result": result}


def error_response(id: RequestId, error: RpcError) -> dict[str, Any]:
    fields: dict[str, Any] = {"code": error.code, "message": error.message}
    if error.data is not None:
        fields["data"] = error.data
    return {"jsonrpc": "2.0", "id": error.id if id is None else id, "error": fields}


def request_body(id: RequestId, method: str, params: dict[str, Any]) -> bytes:
    """A request for a peer. With no id it is a notification."""
    named = {} if id is None else {"id": id}
    return write_json({"jsonrpc": "2.0", **named, "method": method, "params": params})


def read_response(data: Any, id: RequestId) -> Any:
    """The result in a peer's response. Raises its `RpcError` (unscrubbed), or `NotAResponse`."""
    if not isinstance(data, dict):
        raise NotAResponse("The reply is not a JSON-RPC response: it must be an object.")
    error = data.get("error")
    # Accept an error with no id, because a peer that could not read the request cannot repeat it.
    if data.get("id") != id and not (error and data.get("id") is None):
        raise NotAResponse("The reply is not a JSON-RPC response with the request's `id`.")
    if isinstance(error, dict) and type(error.get("code")) is int:
        raise RpcError(error["code"], error_text(error), error.get("data"))
    if error is not None or "result" not in data:
        raise NotAResponse("The reply has neither a `result` nor a JSON-RPC `error`.")
    return data["result"]
