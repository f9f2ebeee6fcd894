"""The audit trail: who changed what, and when."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from pydantic import BaseModel

from intentmesh.ports.runtime import Clock
from intentmesh.ports.storage import Item, Key, Table, new_token
from intentmesh_core.model.limits import DAY_S

RETENTION_S = 400 * DAY_S
_PARTITION = "audit"


class AuditEntry(BaseModel, defer_build=True):
    at: datetime
    actor: str
    action: str
    target: str
    detail: dict[str, Any] = {}


class AuditPage(BaseModel, defer_build=True):
    entries: list[AuditEntry]  # newest first
    next: str | None  # pass it as `after` for the next page


async def record(
    table: Table,
    clock: Clock,
    *,
    actor: str,
    action: str,
    target: str,
    detail: Mapping[str, Any] | None = None,
) -> None:
    """Add an entry. `detail` must be small JSON with no secret in it."""
    now = clock.now()
    entry = AuditEntry(
        at=datetime.fromtimestamp(now, UTC),
        actor=actor,
        action=action,
        target=target,
        detail=dict(detail or {}),
    )
    token = new_token()
    item = Item(
        Key(_PARTITION, f"{int(now * 1e6):017d}-{token}"),
        entry.model_dump_json().encode(),
        version=token,
        expires_at=now + RETENTION_S,
        labels={"actor": actor, "action": action, "target": target},
    )
    await table.put(item, if_version=None)


async def read(
    table: Table,
    *,
    limit: int = 50,
    after: str | None = None,
    actor: str | None = None,
    action: str | None = None,
    target: str | None = None,
) -> AuditPage:
    filters = {"actor": actor, "action": action, "target": target}
    where = {name: [value] for name, value in filters.items() if value}
    items = await table.query(_PARTITION, after=after, limit=limit + 1, reverse=True, where=where)
    return AuditPage(
        entries=[AuditEntry.model_validate_json(item.data) for item in items[:limit]],
        next=items[limit - 1].key.sk if len(items) > limit else None,
    )
