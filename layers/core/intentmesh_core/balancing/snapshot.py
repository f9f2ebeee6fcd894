"""One peer as an instance last saw it, and the same peer scored for one request."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from intentmesh_core.balancing.load import Batch
from intentmesh_core.balancing.peer_state import PeerState
from intentmesh_core.balancing.samples import CallWindow, LatencyStats
from intentmesh_core.balancing.scoring import Contender, ScoreParts

# Whether an attempt is an ordinary call, or a probe or trial as `breaker` describes them.
AttemptRole = Literal["call", "probe", "trial"]


class PeerSnapshot(NamedTuple):
    state: PeerState
    window: CallWindow
    batches: list[Batch]  # its calls in flight
    read_at: float  # when the batches were read
    errors: int = 0  # `error` answers and 4xx since its last success, which the window leaves out

    def in_flight(self, now: float) -> int:
        return sum(batch.calls for batch in self.batches if batch.expires_at > now)


@dataclass(slots=True)
class ScoredPeer:
    contender: Contender
    snapshot: PeerSnapshot
    latency: LatencyStats  # for the requested skill
    parts: ScoreParts
    score: float
    role: AttemptRole = "call"
    chance: float = 0  # of being drawn

    @property
    def id(self) -> str:
        return self.contender.peer
