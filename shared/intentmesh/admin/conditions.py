"""Each peer's condition in a word or two, for the console and the command line."""

import re
from typing import Literal, get_args

from pydantic import BaseModel, Field

from intentmesh.admin.usage import PeerSeries, usage
from intentmesh.components.health.health import PeerStatus
from intentmesh.mesh import Mesh
from intentmesh_core.catalogue.catalogue import Catalogue, Peer
from intentmesh_core.catalogue.config import Caller
from intentmesh_core.model.values import TRUST_SCORE

Group = Literal["broken", "new", "idle", "fine"]
_FAILING_BELOW = 0.8
_LATEST_ATTEMPTS = 3


class Condition(PeerStatus, defer_build=True):
    group: Group
    condition: str
    failed: int = Field(description="Of `attempts`. Unlike `health`, it counts `error` answers.")
    attempts: int = Field(description="In its last busy minutes. Only operators are shown these.")


class Conditions(BaseModel, defer_build=True):
    peers: list[Condition] = Field(description="The worst first.")


def _latest(series: PeerSeries | None) -> tuple[int, int]:
    """Failures and attempts in the last minutes that hold enough attempts to judge by."""
    failed = calls = 0
    for more, bad in zip(series.calls[::-1], series.failed[::-1], strict=True) if series else ():
        if calls >= _LATEST_ATTEMPTS:
            break
        failed, calls = failed + bad, calls + more
    return failed, calls


def _condition(
    peer: Peer, status: PeerStatus, series: PeerSeries | None, floor: float
) -> Condition:
    untrusted, (failed, calls) = TRUST_SCORE[peer.trust] < floor, _latest(series)
    rules: tuple[tuple[object, Group, str], ...] = (
        (peer.drained, "idle", "Drained"),
        (untrusted and peer.trust == "unverified", "new", "Awaiting approval"),
        (untrusted, "idle", "Not trusted"),
        (status.state == "down", "broken", "Down"),
        (status.circuit == "open", "broken", "Breaker open"),
        (status.circuit == "half_open", "broken", "Breaker half open"),
        (status.state == "draining", "idle", "Draining"),
        (peer.unread, "broken", "Card unread"),
        (status.state == "degraded", "broken", "Degraded"),
        (status.health < _FAILING_BELOW, "broken", "Failing"),
        (failed > 1 and 2 * failed > calls, "broken", "Calls failing"),
        (status.calls or status.last_seen, "fine", "Healthy"),
        (True, "fine", "No calls yet"),
    )
    _, group, label = next(rule for rule in rules if rule[0])
    return Condition(**vars(status), group=group, condition=label, failed=failed, attempts=calls)


def _rank(peer: Condition) -> tuple[int, float, str]:
    """Sort by group, success rate, then name. The rate is rounded, so that rows seldom move."""
    working = 0.0
    if peer.group == "broken" and peer.state != "down" and peer.circuit == "closed":
        working = round(min(peer.health, 1 - peer.failed / (peer.attempts or 1)), 1)
    name = re.sub(r"\d+", lambda number: number[0].zfill(20), peer.peer.casefold())
    return get_args(Group).index(peer.group), working, name


async def conditions(mesh: Mesh, catalogue: Catalogue, caller: Caller) -> Conditions:
    statuses = await mesh.health.status(list(catalogue.peer_by_id), catalogue.router)
    used = (await usage(mesh, catalogue, "15m")).peers if caller.is_operator else []
    series, floor = {one.peer: one.series for one in used}, TRUST_SCORE[catalogue.policy.min_trust]
    found = [
        _condition(catalogue.peer_by_id[status.peer], status, series.get(status.peer), floor)
        for status in statuses
    ]
    return Conditions(peers=sorted(found, key=_rank))
