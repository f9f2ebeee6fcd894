"""How many workers one caller's jobs at one peer may hold, so that a flood leaves some."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from intentmesh_core.catalogue.catalogue import Offer

# With no limit on workers, this only bounds the memory that a flood at an unlimited peer takes.
DEFAULT_SHARE = 250


class WorkerShare(NamedTuple):
    workers: int | None = None  # how many the host has, if that is limited

    @property
    def size(self) -> int:
        if self.workers is None:
            return DEFAULT_SHARE
        return max(1, self.workers - max(1, self.workers // 4))

    def pool(self, caller: str, offers: Sequence[Offer]) -> str | None:
        """The name that the job is counted under. None: its peers' own limits are enough."""
        slots = sum(peer.max_concurrency or math.inf for peer, _ in offers)
        if slots <= self.size or (self.workers is None and slots < math.inf):
            return None
        return f"{caller} at {min(peer.id for peer, _ in offers)}"
