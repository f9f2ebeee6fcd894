"""Each peer's condition in a word or two, and its cause, for the console and the command line."""

import asyncio
import re
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Literal, get_args

from pydantic import BaseModel, Field

from intentmesh.admin import history
from intentmesh.admin.rollup import Bucket, Traffic, is_failure
from intentmesh.components.health.status import PeerStatus
from intentmesh.components.ledger.timeline import Row
from intentmesh.mesh import Mesh
from intentmesh_core.catalogue.catalogue import Catalogue, Peer
from intentmesh_core.catalogue.config import Caller
from intentmesh_core.model.errors import MeshError
from intentmesh_core.model.values import TRUST_SCORE

Group = Literal["broken", "new", "idle", "fine"]
Tone = Literal["bad", "warn", "info", "plain", "good"]
_GROUPS = get_args(Group)
_FAILING_BELOW = 0.8
_LATEST_ATTEMPTS = 3
_MINUTES_BACK = 15
_EXPLAINED = 100  # peers in one reply, since each costs a read


class FailureCause(BaseModel, defer_build=True):
    id: str = Field(description="Of its call, in history.")
    request_id: str | None
    at: datetime
    outcome: str
    message: str | None


class Condition(PeerStatus, defer_build=True):
    group: Group
    condition: str
    tone: Tone = Field(description="How much it matters.")
    success: float | None = Field(description="The share of successes that it is judged by.")
    failed: int = Field(description="Of `attempts`. Unlike `health`, it counts `error` answers.")
    attempts: int = Field(description="In its last busy minutes. Only operators are shown these.")
    cause: str | None = Field(default=None, description="For operators: why it is not well.")
    last_failure: FailureCause | None = Field(default=None, description="For operators.")
    failed_call: str | None = Field(default=None, exclude=True)  # its position in history


class Conditions(BaseModel, defer_build=True):
    peers: list[Condition] = Field(description="The worst first.")


def _latest(peer_id: str, minutes: Sequence[Bucket]) -> tuple[int, int]:
    """Failures and attempts in the last minutes that hold enough attempts to judge by."""
    failed = calls = 0
    for minute in minutes:
        if calls >= _LATEST_ATTEMPTS:
            break
        if figures := minute.peers.get(peer_id):
            calls, failed = calls + figures[0], failed + figures[1]
    return failed, calls


def _condition(
    peer: Peer, status: PeerStatus, minutes: Sequence[Bucket], failed_call: str | None, floor: float
) -> Condition:
    untrusted, (failed, calls) = TRUST_SCORE[peer.trust] < floor, _latest(peer.id, minutes)
    mostly_failing = failed > 1 and 2 * failed > calls
    failed_last = failed_call and Row(failed_call, {}).at > (status.last_seen or 0)
    rules: tuple[tuple[object, Group, Tone, str], ...] = (
        (peer.drained, "idle", "plain", "Drained"),
        (untrusted and peer.trust == "unverified", "new", "info", "Awaiting approval"),
        (untrusted, "idle", "plain", "Not trusted"),
        (status.state == "down", "broken", "bad", "Down"),
        (status.circuit == "open", "broken", "bad", "Breaker open"),
        (status.circuit == "half_open", "broken", "warn", "Breaker half open"),
        (status.state == "draining", "idle", "plain", "Draining"),
        (peer.unread, "broken", "warn", "Card unread"),
        (status.state == "degraded", "broken", "warn", "Degraded"),
        (status.health < _FAILING_BELOW, "broken", "warn", "Failing"),
        (mostly_failing, "broken", "warn", "Calls failing"),
        (failed_last, "fine", "warn", "Last call failed"),
        (status.calls or status.last_seen or calls, "fine", "good", "Healthy"),
        (True, "fine", "plain", "No calls yet"),
    )
    _, group, tone, label = next(rule for rule in rules if rule[0])
    success = status.health if status.calls else None
    if calls and (label == "Calls failing" or success is None):
        success = 1 - failed / calls
    return Condition(
        **vars(status),
        group=group,
        condition=label,
        tone=tone,
        success=success,
        failed=failed,
        attempts=calls,
        failed_call=failed_call,
    )


def _rank(peer: Condition) -> tuple[int, float, str]:
    """Sort by group, success rate, then name. The rate is rounded, so that rows seldom move."""
    working = 0.0
    if peer.group == "broken" and peer.state != "down" and peer.circuit == "closed":
        working = round(min(peer.health, 1 - peer.failed / (peer.attempts or 1)), 1)
    name = re.sub(r"\d+", lambda number: number[0].zfill(20), peer.peer.casefold())
    return _GROUPS.index(peer.group), working, name


async def conditions_of(
    mesh: Mesh, catalogue: Catalogue, traffic: Traffic | None, peer_ids: Sequence[str]
) -> list[Condition]:
    """The worst first, without their causes. Without `traffic`, only by their health."""
    statuses = await mesh.health.status(peer_ids, catalogue.router)
    since = (int(mesh.clock.now() // 60) - _MINUTES_BACK + 1) * 60
    found, failures = (await traffic.buckets(60, since), traffic.failures) if traffic else ({}, {})
    minutes = [found[start] for start in sorted(found, reverse=True)]
    peers, floor = catalogue.peer_by_id, TRUST_SCORE[catalogue.policy.min_trust]
    judged = (
        _condition(peers[status.peer], status, minutes, failures.get(status.peer), floor)
        for status in statuses
    )
    return sorted(judged, key=_rank)


async def _failure(mesh: Mesh, peer_id: str, position: str) -> FailureCause | None:
    """The peer's failed attempt in the call at `position`, unless history has dropped the call."""
    id = position.replace("#", "-")
    try:
        record = (await history.find(mesh, id)).record
    except MeshError:
        return None
    answer = record.answer
    for attempt in reversed(answer.attempts):
        if attempt.peer == peer_id and is_failure(attempt.outcome, answer.status):
            ended_at = record.created_at + (attempt.offset_ms + attempt.latency_ms) / 1000
            is_last = answer.error and attempt is answer.attempts[-1]
            return FailureCause(
                id=id,
                request_id=answer.request_id,
                at=datetime.fromtimestamp(ended_at, UTC),
                outcome=attempt.outcome,
                message=attempt.error
                or (answer.error.message if answer.error and is_last else None),
            )
    return None


def _cause(peer: Peer, status: Condition) -> str | None:
    if status.tone not in ("warn", "bad"):
        return None
    if status.condition in ("Down", "Degraded"):
        return status.reported_cause
    if status.condition == "Card unread":
        return peer.problem
    return status.last_failure.message if status.last_failure else None


async def explain(mesh: Mesh, catalogue: Catalogue, statuses: Sequence[Condition]) -> None:
    """Fill in each one's `last_failure` and `cause`."""

    async def explain_one(status: Condition) -> None:
        if status.failed_call:
            status.last_failure = await _failure(mesh, status.peer, status.failed_call)
        status.cause = _cause(catalogue.peer_by_id[status.peer], status)

    await asyncio.gather(*map(explain_one, statuses[:_EXPLAINED]))


async def conditions(mesh: Mesh, catalogue: Catalogue, caller: Caller) -> Conditions:
    traffic = await Traffic.read(mesh) if caller.is_operator else None
    found = await conditions_of(mesh, catalogue, traffic, list(catalogue.peer_by_id))
    if caller.is_operator:
        await explain(mesh, catalogue, [one for one in found if one.tone in ("warn", "bad")])
    return Conditions(peers=found)
