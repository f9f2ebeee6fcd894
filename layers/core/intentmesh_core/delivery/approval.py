"""Holding a job for a person's approval, and what their decision makes of its record."""

from intentmesh_core.delivery.record import Approval, Record
from intentmesh_core.delivery.time_limits import JOB_TIMEOUT_S
from intentmesh_core.model import limits
from intentmesh_core.model.envelope import Envelope

HOLD_S = limits.DAY_S


def held(queued: Record, envelope: Envelope, *, sent_by: str, token: str) -> Record:
    """A queued job, held until the deadline that its caller named, or else for `HOLD_S`."""
    now, named = queued.created_at, []
    if envelope.deadline:
        named.append(envelope.deadline.timestamp())
    if envelope.timeout_ms:
        named.append(now + envelope.timeout_ms / 1000)
    deadline = min(*named, now + limits.TIMEOUT_S) if named else now + HOLD_S
    return queued.model_copy(
        update={
            "approval": Approval(token=token, sent_by=sent_by, names_deadline=bool(named)),
            "deadline": deadline,
            "job": queued.job and queued.job.model_copy(update={"due_at": deadline}),
            "answer": queued.answer.model_copy(update={"status": "accepted"}),
            "http": 202,
        }
    )


def decided(record: Record, *, approve: bool, operator: str, now: float) -> Record:
    """A held record after an operator's decision."""
    assert record.approval and record.job
    approval = record.approval.model_copy(update={"decided_by": operator})
    if not approve:
        # The refusal binds the key, so that a caller's retry does not ask the operators again.
        message = "An operator refused this call, and nothing ran. To ask again, use a new key."
        answer = record.answer_with("rejected", "approval_refused", message)
        return record.finish("refuse", answer, now, approval=approval)
    return record.model_copy(
        update={
            "approval": approval,
            "deadline": record.deadline if approval.names_deadline else now + JOB_TIMEOUT_S,
            "job": record.job.model_copy(update={"due_at": 0}),
        }
    )
