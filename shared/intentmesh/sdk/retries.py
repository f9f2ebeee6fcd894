"""Retries with backoff. Every request that is passed here is safe to repeat unchanged."""

import asyncio
import math
import random
import time
from collections.abc import Awaitable, Callable
from typing import Any

from intentmesh.sdk.connection import MeshResponse
from intentmesh.sdk.results import error_for, failed
from intentmesh_core.model.answer import Answer

RETRY_S = 30.0  # how long a call with no deadline is retried, from its first failure
MAX_WAIT_S = 900.0  # how long a call with no deadline waits for its answer
GRACE_S = 2.0  # how long after a deadline the mesh's own answer is waited for
MIN_ATTEMPT_S = 0.1  # a retry with less time than this could only start work and lose its result
FIRST_PAUSE_S, LONGEST_PAUSE_S = 0.25, 2.0


class CallDeadline:
    """How much longer one call may retry, and how much longer it may wait for an answer."""

    def __init__(self, seconds: float | None = None) -> None:
        now = time.monotonic()
        self._retry_until = None if seconds is None else now + seconds
        self._wait_until = now + (MAX_WAIT_S if seconds is None else max(seconds, 0) + GRACE_S)

    @property
    def retry_left_s(self) -> float:
        now = time.monotonic()
        self._retry_until = self._retry_until or now + RETRY_S
        return self._retry_until - now

    @property
    def wait_left_s(self) -> float:
        return max(self._wait_until - time.monotonic(), 0.001)


def pause_s(tries: int, first_s: float) -> float:
    return min(math.ldexp(first_s, min(tries, 20)), LONGEST_PAUSE_S) * random.uniform(0.5, 1)


def _key_was_checked(answer: Answer) -> bool:
    """Whether the mesh looked up the idempotency key before it gave this error."""
    code = answer.error and answer.error.code
    return answer.request_id is not None and code != "store_unavailable"


def _unknown_outcome(cause: str, **fields: Any) -> Answer:
    message = f"It may have run: send it again only under the same key. {cause}"
    return failed("unknown", "no_answer", message, **fields)


async def with_retries(
    send: Callable[[], Awaitable[MeshResponse]],
    deadline: CallDeadline,
    retries: int,
    *,
    key: str | None = None,
    request_id: str | None = None,
) -> dict[str, Any]:
    """The body of a 2xx, or the exception for the last error.

    `retries` limits repeats while nothing can have run. A request under a `key` that may be
    running is repeated until the deadline, since giving up would leave its outcome unknown.
    """
    may_have_run, tries = False, 0
    while True:
        try:
            response = await send()
        except Exception as error:  # a failing token source must not hide that it may have run
            if not may_have_run:
                raise
            cause = f"Asking again failed ({type(error).__name__})."
            raise error_for(_unknown_outcome(cause, request_id=request_id), key) from error
        answer = response.error
        if answer is None:
            return response.body or {}
        running = answer.status == "in_progress"
        if key:
            may_have_run = (
                running or response.may_have_run or (may_have_run and not _key_was_checked(answer))
            )
        wait_s = pause_s(tries, FIRST_PAUSE_S)
        if answer.retry_after_s:  # a pause of 0 would be a busy loop
            wait_s = answer.retry_after_s * random.uniform(1, 1.1)
        fits = wait_s < (deadline.wait_left_s if running else deadline.retry_left_s - MIN_ATTEMPT_S)
        if not (response.is_transient and fits and (running or may_have_run or tries < retries)):
            break
        tries += 1
        await asyncio.sleep(wait_s)
    if may_have_run and not running:
        cause = answer.error.message if answer.error else ""
        answer = _unknown_outcome(cause, http=answer.http)
    raise error_for(answer.model_copy(update={"request_id": answer.request_id or request_id}), key)
