"""A caller's request to stop running work. It is stored, as another instance may run the work."""

from contextlib import suppress

from intentmesh.mesh import Mesh
from intentmesh.ports.storage import Item, Key, StoreUnavailable, new_token
from intentmesh_core.delivery.record import Record


def _key(record: Record) -> Key:
    # Include the creation time, because a freed idempotency key can start a new delegation.
    return Key(f"stop#{record.id}", f"{record.created_at:.6f}")


async def ask_to_stop(mesh: Mesh, record: Record) -> None:
    item = Item(_key(record), version=new_token(), expires_at=record.deadline)
    await mesh.store.table.put(item, if_version=None, sync=False)


async def asked_to_stop(mesh: Mesh, record: Record) -> bool:
    """Check for a request to stop. While the store is unavailable, the work goes on."""
    with suppress(StoreUnavailable):
        return await mesh.store.table.get(_key(record)) is not None
    return False
