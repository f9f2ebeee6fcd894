"""A peer that takes the envelope as a POST, and answers with a `status` and a `result`."""

import asyncio
from contextlib import suppress

from intentmesh.net.exchange import HttpFailure
from intentmesh.ports.transport import STOP_S, Call, Observer, Reply, Transport
from intentmesh.protocols.envelope.events import read_stream
from intentmesh.protocols.envelope_reply import read_envelope_reply
from intentmesh.protocols.peer_http import PeerHttp
from intentmesh.protocols.peer_response import PeerResponse
from intentmesh.protocols.peer_stream import PeerStream
from intentmesh_core.model.decimals import write_json
from intentmesh_core.model.outcomes import OUTCOME_TRAITS

_ACCEPT = {"Accept": "application/json, text/event-stream"}


class EnvelopeTransport(Transport):
    def __init__(self, peer_http: PeerHttp) -> None:
        self._http = peer_http

    async def send(self, call: Call) -> Reply:
        takes_cancel = False

        async def read_events(stream: PeerStream, observer: Observer) -> Reply:
            nonlocal takes_cancel
            takes_cancel = stream.http.headers.get("X-Cancel") == "DELETE"
            return await read_stream(stream, observer)

        body = write_json(call.envelope)
        try:
            return await self._http.deliver(
                call, body, _read, headers=_ACCEPT, read_stream=read_events
            )
        except asyncio.CancelledError:
            if takes_cancel and call.observer.stopping:
                await self._cancel(call)
            raise

    async def _cancel(self, call: Call) -> None:
        """Tell the peer to stop. The closed connection alone could also mean a mesh that died.

        Only a peer that has asked for it is told, since another might take any request for work.
        """
        with suppress(HttpFailure):
            await self._http.request(
                call.peer,
                call.catalogue,
                "DELETE",
                call.peer.url,
                headers=call.headers,
                timeout_s=STOP_S,
                envelope=call.envelope,
            )


def _read(response: PeerResponse) -> Reply:
    if response.ok:
        return read_envelope_reply(response.json(), response.credentials)
    failure = response.failure()
    if response.status >= 400 and OUTCOME_TRAITS[failure.outcome].started:
        data = response.json_object()
        if data.get("status") == "rejected":
            return read_envelope_reply(data, response.credentials)
    return failure
