"""Whether the mesh can take a keyed call now, for a load balancer."""

import asyncio
import os

from intentmesh.mesh import Mesh
from intentmesh.ports import store_deadline
from intentmesh.ports.storage import Item, Key, StoreUnavailable, new_token

_PROBE = Key("ready")
PROBE_LASTS_S = 1.0  # anyone may ask, so the store is written at most this often
WAIT_S = 2.0


async def check_ready(mesh: Mesh, *, probe_bytes: int = 0) -> None:
    """Raise `StoreUnavailable` unless the catalogue can be read, and the store takes a write."""
    try:
        with store_deadline.within(WAIT_S / 2):
            async with asyncio.timeout(WAIT_S):
                await mesh.registry.current()
                if await mesh.store.table.get(_PROBE) is None:
                    expires_at = mesh.clock.now() + PROBE_LASTS_S
                    probe = Item(_PROBE, os.urandom(probe_bytes), new_token(), expires_at)
                    await mesh.store.table.put(probe, if_version=None)
    except TimeoutError:
        raise StoreUnavailable(f"The store did not answer within {WAIT_S:g} s.") from None
