"""Search the audit trail."""

from pydantic import BaseModel, Field

from intentmesh.components.registry import audit
from intentmesh.mesh import Mesh
from intentmesh_core.model.envelope import Name


class AuditSearch(BaseModel, defer_build=True, extra="forbid"):
    actor: Name | None = None
    action: Name | None = None
    target: Name | None = None
    limit: int = Field(default=50, ge=1, le=500)
    after: Name | None = Field(default=None, description="The last page's `next`.")


async def page(mesh: Mesh, search: AuditSearch) -> audit.AuditPage:
    return await audit.read(mesh.store.table, **dict(search))
