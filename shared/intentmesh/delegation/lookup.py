"""Finding a recorded delegation, for those who may see it."""

from dataclasses import replace

from intentmesh.components.ledger.ledger import StoredDelegation
from intentmesh.mesh import Mesh
from intentmesh_core.catalogue.config import Caller
from intentmesh_core.model import limits
from intentmesh_core.model.errors import not_found
from intentmesh_core.policy.users import may_see, other_user


async def lookup(
    mesh: Mesh,
    caller: Caller,
    request_id: str,
    owner: str | None = None,
    *,
    user: str | None = None,
) -> StoredDelegation:
    """A caller's own delegation. An operator finds anyone's, or that of `owner`.

    A look-up that is made for a forwarded `user` does not get another user's.
    """
    stored = None
    if len(request_id) <= limits.ID_CHARS and request_id.isprintable():
        whose = (caller.is_operator and owner) or caller.id
        stored = await mesh.ledger.find(
            request_id, whose, any_caller=caller.is_operator and not owner
        )
    if stored is None:
        message = "You have no delegation with this request_id. Check the id; it may have expired."
        raise not_found("no_delegation", message)
    if not may_see(stored.record, user):
        raise other_user()
    run = mesh.runs.get(stored.record) if stored.record.state == "running" else None
    # The store has a running call's attempts only after a moment. Its own instance has them now.
    return replace(stored, record=run.view().record) if run else stored
