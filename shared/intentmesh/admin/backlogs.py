"""How many jobs wait, for how long, and why."""

from pydantic import BaseModel, Field

from intentmesh.components.backlog.backlog import HoldReason
from intentmesh.mesh import Mesh


class BacklogStatus(BaseModel, defer_build=True):
    caller: str
    intent: str
    peers: list[str]
    depth: int = Field(description="How many jobs wait.")
    age_s: float = Field(description="How long ago the oldest was accepted.")
    held: HoldReason | None = Field(description="Why none may start, if an operator is the cause.")


async def backlogs(mesh: Mesh, caller: str | None = None) -> list[BacklogStatus]:
    """Every backlog, or one caller's. The oldest comes first."""
    store, catalogue = mesh.dispatcher.backlogs, (await mesh.registry.current()).catalogue
    found = []
    for backlog, _, _ in (await store.overview()).listed:
        if caller in (None, backlog.caller) and (oldest := await store.oldest(backlog, 1)):
            offers, hold = backlog.screen(catalogue)
            found.append(
                BacklogStatus(
                    caller=backlog.caller,
                    intent=backlog.request.intent or "",
                    peers=[peer.id for peer, _ in offers] or backlog.peers,
                    depth=await store.depth(backlog),
                    age_s=round(max(0, mesh.clock.now() - oldest[0].created_at), 3),
                    held=hold,
                )
            )
    return sorted(found, key=lambda status: -status.age_s)


async def measure_backlogs(mesh: Mesh) -> None:
    """Set the metrics of each caller and skill that has jobs waiting."""
    depths: dict[tuple[str, ...], float] = {}
    ages_s: dict[tuple[str, ...], float] = {}
    for status in await backlogs(mesh):
        key = status.caller, status.intent
        depths[key] = depths.get(key, 0) + status.depth
        ages_s.setdefault(key, status.age_s)
    for metric, values in (("backlog_jobs", depths), ("backlog_age_seconds", ages_s)):
        mesh.telemetry.gauge(metric, ("caller", "intent"), values)
