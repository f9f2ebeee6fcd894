"""The audit trail over HTTP."""

from intentmesh.admin import audit
from intentmesh.admin.audit import AuditSearch
from intentmesh.api.endpoint import ApiRequest, Endpoint
from intentmesh.components.registry.audit import AuditPage


async def _list(request: ApiRequest) -> AuditPage:
    return await audit.page(request.mesh, request.query(AuditSearch))


ENDPOINTS = [
    Endpoint(
        "GET",
        "/v1/audit",
        _list,
        "List who changed what",
        "operator",
        query=AuditSearch,
        reply=AuditPage,
    )
]
