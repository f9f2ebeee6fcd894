"""The audit trail over HTTP."""

from pydantic import BaseModel, Field

from intentmesh.api.endpoint import Endpoint, Incoming
from intentmesh.components.registry import audit
from intentmesh_core.model.envelope import Name


class AuditSearch(BaseModel, defer_build=True, extra="forbid"):
    actor: Name | None = None
    action: Name | None = None
    target: Name | None = None
    limit: int = Field(default=50, ge=1, le=500)
    after: Name | None = Field(default=None, description="The last page's `next`.")


async def _list(incoming: Incoming) -> audit.AuditPage:
    return await audit.read(incoming.mesh.store.table, **dict(incoming.query(AuditSearch)))


ENDPOINTS = [
    Endpoint(
        "GET",
        "/v1/audit",
        _list,
        "List who changed what",
        "operator",
        query=AuditSearch,
        reply=audit.AuditPage,
    )
]
