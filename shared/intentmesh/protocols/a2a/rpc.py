"""Calls the JSON-RPC methods of one A2A peer, in the version that its card names."""

from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from typing import Any, cast

from intentmesh.net.client import HttpFailure
from intentmesh.ports.transport import Reply
from intentmesh.protocols.a2a.parts import Json
from intentmesh.protocols.a2a.replies import TaskSnapshot, read_snapshot, reply_to_error
from intentmesh.protocols.a2a.updates import Update, read_update
from intentmesh.protocols.a2a.wire import (
    EXTENSIONS_HEADER,
    METHOD_FOR,
    Malformed,
    Operation,
    Version,
    extension_uris,
)
from intentmesh.protocols.jsonrpc import NotAResponse, RpcError, read_response, request_body
from intentmesh.protocols.peer_http import PeerChannel
from intentmesh.protocols.peer_response import read_reply_json
from intentmesh.protocols.peer_stream import PeerStream

_STREAMING = ("stream", "subscribe")
# Where a large result may stay unparsed, in 0.3 and in 1.0. A status's message is looked into.
_HOLDERS = (
    "",
    "artifacts.",
    "artifact.",
    "message.",
    "task.artifacts.",
    "artifactUpdate.artifact.",
)
_DATA = [f"result.{holder}parts.data" for holder in _HOLDERS]


class RequestFailed(Exception):
    """A request gave neither a task nor a message, or its stream failed."""

    def __init__(self, reply: Reply, rpc_error: RpcError | None = None) -> None:
        self.reply = reply
        self.rpc_error = rpc_error  # set if the peer answered with one


@contextmanager
def as_request_failure() -> Iterator[None]:
    try:
        yield
    except HttpFailure as failure:
        raise RequestFailed(Reply(failure.outcome, message=failure.message)) from None
    except (Malformed, NotAResponse) as error:
        raise RequestFailed(Reply("malformed", message=str(error))) from None
    except RpcError as error:
        raise RequestFailed(reply_to_error(error), error) from None


class RpcClient:
    def __init__(self, channel: PeerChannel, card: Mapping[str, str]) -> None:
        self.channel = channel
        self.version = cast(Version, card["version"])
        self.credentials: tuple[str, ...] = ()  # those of its requests so far
        self.activated: set[str] = set()  # the extensions that the peer's replies have named
        self._tenant = card.get("tenant")

    async def request(self, operation: Operation, params: Json, deadline: float) -> TaskSnapshot:
        """Return the task as the peer now describes it, or raise `RequestFailed`."""
        async with self._open(operation, params, deadline) as stream:
            snapshot = read_snapshot(await _whole_result(stream))
            if "id" in params and snapshot.task != params["id"]:
                raise Malformed("result: must be the task that was asked for.")
            return snapshot

    @asynccontextmanager
    async def updates(
        self, operation: Operation, params: Json, deadline: float
    ) -> AsyncIterator[AsyncIterator[Update]]:
        """Call a method that streams, and read it in the block. Raises `RequestFailed`."""
        async with self._open(operation, params, deadline) as stream:
            yield _read_updates(stream)

    @asynccontextmanager
    async def _open(
        self, operation: Operation, params: Json, deadline: float
    ) -> AsyncIterator[PeerStream]:
        if self._tenant:
            params = params | {"tenant": self._tenant}
        headers: dict[str, str] = {"A2A-Version": self.version}
        if operation in _STREAMING:
            headers["Accept"] = "text/event-stream, application/json"
        body = request_body(1, METHOD_FOR[self.version, operation], params)
        timeout_s = max(deadline - self.channel.http.clock.now(), 0.001)
        with as_request_failure():
            async with self.channel.open(body, headers, timeout_s) as stream:
                self.credentials = stream.credentials
                for name in EXTENSIONS_HEADER.values():
                    if named := stream.http.headers.get(name):
                        self.activated.update(extension_uris(named))
                yield stream


async def _read_updates(stream: PeerStream) -> AsyncIterator[Update]:
    if not stream.has_events:  # an agent may answer with one whole reply
        yield read_update(await _whole_result(stream))
        return
    async for event in stream.events():
        if event.data.strip():
            yield read_update(_result(read_reply_json(event.data, "An event in the reply", _DATA)))


async def _whole_result(stream: PeerStream) -> Any:
    response = await stream.whole()
    if not response.ok:
        raise RequestFailed(response.failure())
    return _result(response.json(_DATA))


def _result(response: Any) -> Any:
    # Each HTTP request has one call, so accept an id that is left out or has become a string.
    given = response.get("id") if isinstance(response, dict) else 1
    return read_response(response, given if given in (None, "1") else 1)
