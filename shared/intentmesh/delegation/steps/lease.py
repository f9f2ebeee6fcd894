"""An owner's hold on a running record.

Another instance may take over repeatable work once its lease has lapsed. The store then refuses
the first owner's writes, which is how that owner learns to stop.
"""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

from intentmesh.components.ledger.ledger import StoredDelegation
from intentmesh.mesh import Mesh
from intentmesh.ports.storage import StoreUnavailable
from intentmesh_core.delivery.record import LEASE_S
from intentmesh_core.model.errors import MeshError


class Lease:
    def __init__(self, mesh: Mesh, stored: StoredDelegation) -> None:
        self._mesh = mesh
        self.stored = stored
        self.is_lost = False

    @property
    def can_be_taken_over(self) -> bool:
        return self.stored.version is not None and self.stored.record.repeatable

    async def update(self, **changes: Any) -> None:
        """Write changes to the running record. Sets `is_lost` if another instance has it now."""
        self.stored = replace(self.stored, record=self.stored.record.model_copy(update=changes))
        applied, current = await self._mesh.ledger.save(self.stored)
        if applied and current:
            self.stored = replace(self.stored, version=current.version)
        else:
            self.is_lost = True

    @contextmanager
    def renewed(self, *, until: float) -> Iterator[None]:
        """Keep renewing the lease inside this block, if it could lapse before `until`."""
        needed = self.can_be_taken_over and self.stored.record.lease_until < until
        renewing = asyncio.create_task(self._renew()) if needed else None
        try:
            yield
        finally:
            if renewing:
                renewing.cancel()

    async def _renew(self) -> None:
        clock = self._mesh.clock
        while not self.is_lost:
            await clock.sleep(LEASE_S / 3)
            with suppress(StoreUnavailable, MeshError):
                await self.update(lease_until=clock.now() + LEASE_S)
