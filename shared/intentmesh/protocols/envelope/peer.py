"""A peer that takes the envelope as a POST, and answers with a `status` and a `result`."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

from intentmesh.net.exchange import HttpFailure
from intentmesh.ports.transport import STOP_S, Call, Observer, Reply, Transport
from intentmesh.protocols.envelope.events import read_stream
from intentmesh.protocols.envelope_reply import read_envelope_reply
from intentmesh.protocols.peer_http import PeerHttp
from intentmesh.protocols.peer_response import PeerResponse
from intentmesh.protocols.peer_stream import PeerStream
from intentmesh_core.catalogue.catalogue import Catalogue, Peer
from intentmesh_core.model.conversation import PeerIds, ReplyDetails
from intentmesh_core.model.decimals import write_json
from intentmesh_core.model.envelope import Envelope
from intentmesh_core.model.outcomes import OUTCOME_TRAITS

_ACCEPT = {"Accept": "application/json, text/event-stream"}


class EnvelopeTransport(Transport):
    def __init__(self, peer_http: PeerHttp) -> None:
        self._http = peer_http

    async def send(self, call: Call) -> Reply:
        takes_cancel = False

        async def read_events(stream: PeerStream, observer: Observer) -> Reply:
            nonlocal takes_cancel
            takes_cancel = _takes_cancel(stream.http.headers)
            return _with_cancel_noted(await read_stream(stream, observer), stream.http.headers)

        body = write_json(call.envelope)
        try:
            return await self._http.deliver(
                call, body, _read, headers=_ACCEPT, read_stream=read_events
            )
        except asyncio.CancelledError:
            if takes_cancel and call.observer.stopping:
                await self._delete(call.peer, call.catalogue, call.headers, STOP_S, call.envelope)
            raise

    async def cancel(self, peer: Peer, catalogue: Catalogue, ids: PeerIds, deadline: float) -> None:
        """The task id of accepted work is its key."""
        if ids.task_id:
            headers, left_s = {"X-Idempotency-Key": ids.task_id}, deadline - self._http.clock.now()
            await self._delete(peer, catalogue, headers, left_s, None)

    async def _delete(
        self,
        peer: Peer,
        catalogue: Catalogue,
        headers: Mapping[str, str],
        timeout_s: float,
        envelope: Envelope | None,
    ) -> None:
        """Tell the peer to stop. The closed connection alone could also mean a mesh that died.

        Only a peer that has asked for it is told, since another might take any request for work.
        """
        with suppress(HttpFailure):
            await self._http.request(
                peer,
                catalogue,
                "DELETE",
                peer.url,
                headers=headers,
                timeout_s=timeout_s,
                envelope=envelope,
            )


def _takes_cancel(headers: Mapping[str, str]) -> bool:
    return headers.get("X-Cancel") == "DELETE"


def _with_cancel_noted(reply: Reply, headers: Mapping[str, str]) -> Reply:
    if reply.outcome == "accepted" and _takes_cancel(headers):
        return replace(reply, details=ReplyDetails(takes_cancel=True))
    return reply


def _read(response: PeerResponse) -> Reply:
    if response.ok:
        reply = read_envelope_reply(response.json(["result"]), response.credentials)
        return _with_cancel_noted(reply, response.headers)
    failure = response.failure()
    if response.status >= 400 and OUTCOME_TRAITS[failure.outcome].started:
        data = response.json_object()
        if data.get("status") == "rejected":
            return read_envelope_reply(data, response.credentials)
    return failure
