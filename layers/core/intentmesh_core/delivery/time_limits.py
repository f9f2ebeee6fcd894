"""How long a delegation's work may take, and by when its request must be answered."""

import math
from typing import NamedTuple

from intentmesh_core.catalogue.config import Router
from intentmesh_core.model import limits
from intentmesh_core.model.envelope import Envelope

JOB_TIMEOUT_S = 3600


class TimeLimits(NamedTuple):
    arrived_at: float
    deadline: float  # of the work
    answer_by: float  # of this request, which for a job is only the queueing
    is_short: bool  # the caller chose less time than the default
    wait_until: float | None  # when `wait_ms` runs out
    accept_at: float | None  # when work that this request started is answered 202, if it still runs


def time_limits(
    envelope: Envelope,
    router: Router,
    now: float,
    host_until: float | None,
    work_until: float | None,
) -> TimeLimits:
    """The sooner of `deadline` and `timeout_ms` holds.

    A host with limits must answer by `host_until`, and stops its work at `work_until`.
    """
    default_s, wanted = router.default_timeout_ms / 1000, []
    if envelope.deadline:
        wanted.append(envelope.deadline.timestamp() - now)
    if envelope.timeout_ms:
        wanted.append(envelope.timeout_ms / 1000)
    wanted_s = min(wanted, default=JOB_TIMEOUT_S if envelope.respond_async else default_s)
    deadline = now + max(0, min(wanted_s, limits.TIMEOUT_S))
    answer_by = min(deadline, host_until or deadline)
    wait_until = None
    if envelope.wait_ms is not None:
        wait_until = min(now + envelope.wait_ms / 1000, host_until or math.inf)
    accept_at = wait_until
    if accept_at is None and answer_by < min(deadline, work_until or deadline):
        accept_at = answer_by
    return TimeLimits(now, deadline, answer_by, wanted_s < default_s, wait_until, accept_at)
