"""A peer that takes the envelope as a POST, and answers with a `status` and a `result`."""

from intentmesh.ports.transport import Call, Reply, Transport
from intentmesh.protocols.envelope_reply import read_envelope_reply
from intentmesh.protocols.peer_http import PeerHttp
from intentmesh.protocols.peer_response import PeerResponse
from intentmesh_core.model.decimals import write_json
from intentmesh_core.model.outcomes import OUTCOME_TRAITS


class EnvelopeTransport(Transport):
    def __init__(self, peer_http: PeerHttp) -> None:
        self._http = peer_http

    async def send(self, call: Call) -> Reply:
        return await self._http.deliver(call, write_json(call.envelope), _read)


def _read(response: PeerResponse) -> Reply:
    if response.ok:
        return read_envelope_reply(response.json(), response.credentials)
    failure = response.failure()
    if response.status >= 400 and OUTCOME_TRAITS[failure.outcome].started:
        data = response.json_object()
        if data.get("status") == "rejected":
            return read_envelope_reply(data, response.credentials)
    return failure
