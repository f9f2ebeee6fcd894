"""Ledger records made directly, for more calls or other times than a test can wait for."""

from intentmesh.components.ledger.ledger import StoredDelegation
from intentmesh_core.delivery.record import Record, record_id
from intentmesh_core.model.answer import Answer, Attempt


def running(request_id, at, *, caller="planner", intent="work", **fields):
    """What a claim stores, and so what a crash leaves behind."""
    answer = Answer(request_id=request_id, trace_id=request_id, status="in_progress", intent=intent)
    usual = {"deadline": at + 30, "root": request_id, "chain": [caller]}
    usual["lease_until"] = at + 30
    return Record(
        id=record_id(caller, request_id),
        caller=caller,
        state="running",
        owner="gone",
        fingerprint="f" * 64,
        created_at=at,
        answer=answer,
        **usual | fields,
    )


def ended(request_id, at, peer="a", cost_usd=0, *, latency_ms=10, failed=False, **fields):
    record = running(request_id, at, **fields)
    outcome, status = ("failed", "error") if failed else ("ok", "ok")
    attempt = Attempt(peer=peer, outcome=outcome, latency_ms=latency_ms, cost_usd=cost_usd)
    changes = {"status": status, "peer": peer, "cost_usd": attempt.cost_usd, "attempts": [attempt]}
    return record.finish("store", record.answer.model_copy(update=changes), at + latency_ms / 1000)


async def store(mesh, *records):
    for record in records:
        applied, _ = await mesh.ledger.save(StoredDelegation(record))
        assert applied
