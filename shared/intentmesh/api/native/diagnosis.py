"""What `intentmesh doctor` asks of a mesh."""

from secrets import token_hex

from intentmesh.admin.diagnosis import Diagnosis, DiagnosisQuery, check_peers
from intentmesh.api.endpoint import ApiRequest, Endpoint


async def _check_peers(request: ApiRequest) -> Diagnosis:
    return await check_peers(request.mesh, request.query(DiagnosisQuery).after)


async def _nonce(request: ApiRequest) -> object:
    """Act as a peer whose every run gives another result, so that a second run would show."""
    return {"nonce": token_hex(8)}


ENDPOINTS = [
    Endpoint(
        "POST",
        "/v1/diagnosis",
        _check_peers,
        "Check each peer's address, credential and card",
        "operator",
        query=DiagnosisQuery,
        reply=Diagnosis,
    ),
    Endpoint("POST", "/healthz/nonce", _nonce, access="public"),
]
