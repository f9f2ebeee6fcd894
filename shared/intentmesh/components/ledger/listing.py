"""How a record is listed in history: its place in the index by time, and its labels."""

from intentmesh_core.delivery.record import Record
from intentmesh_core.model.values import to_nanos


def time_partition(shard: int) -> str:
    return f"time#{shard}"


def time_position(at: float) -> str:
    return f"{int(at * 1000):013d}"


def labels_of(record: Record) -> dict[str, str]:
    """What history lists and filters on and usage adds up, without reading the record."""
    answer = record.answer
    labels = {
        "request_id": answer.request_id,
        "caller": record.caller,
        "status": answer.status,
        "code": answer.error and answer.error.code,
        "intent": answer.intent,
        "peer": answer.peer,
        "trace": answer.trace_id,
        "root": record.root,
        "depth": str(record.depth),
        "cost": str(to_nanos(answer.cost_usd)),
        "tries": " ".join(
            f"{one.peer} {one.outcome} {one.latency_ms} {to_nanos(one.cost_usd)}"
            for one in answer.attempts
        ),
        "thread": record.thread,
        "conversation": answer.turn.conversation_id if answer.turn else record.thread,
        "turn": answer.turn and str(answer.turn.number),
    }
    labels |= record.first_labels or {}
    for attempt in answer.attempts:  # a filter can only compare whole values
        labels[f"@{attempt.peer}"] = "1"
    if record.finished_at is None:
        labels["deadline"] = f"{record.ends_at:.3f}"
        unfinished = "timeout" if record.safe_at_deadline else "unknown"
        labels["held"] = "1" if record.is_held else None
        labels["at_deadline"] = "rejected" if record.is_held else unfinished
    else:
        labels["ms"] = str(round((record.finished_at - record.created_at) * 1000))
        if (took := str(record.duration_ms)) != labels["ms"]:  # it was closed after it had ended
            labels["took_ms"] = took if took.isdecimal() else "unknown"
    return {name: value for name, value in labels.items() if value}
