"""One peer as an instance last saw it, and as a choice for one request."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from intentmesh_core.balancing.load import Batch
from intentmesh_core.balancing.peer_state import Standing
from intentmesh_core.balancing.samples import Record, Speed
from intentmesh_core.balancing.scoring import Contender, Parts

Role = Literal["call", "probe", "trial"]


class PeerView(NamedTuple):
    standing: Standing
    record: Record
    batches: list[Batch]
    seen_at: float  # when the batches were read
    errors: int = 0  # `error` answers and 4xx since its last success, which its record leaves out

    def in_flight(self, now: float) -> int:
        return sum(batch.calls for batch in self.batches if batch.expires > now)


@dataclass(slots=True)
class Option:
    contender: Contender
    view: PeerView
    speed: Speed
    parts: Parts
    score: float
    role: Role = "call"
    chance: float = 0
