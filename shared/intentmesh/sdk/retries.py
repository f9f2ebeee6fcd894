"""When a request is sent again. Every request that comes here is safe to repeat as it stands."""

import asyncio
import math
import random
import time
from collections.abc import Awaitable, Callable
from typing import Any

from intentmesh.sdk.connection import Reply
from intentmesh.sdk.results import error_for, failed
from intentmesh_core.model.answer import Answer

RETRY_S = 30.0  # how long a call with no deadline is retried, from its first failure
PATIENCE_S = 900.0  # and how long its answer is waited for
GRACE_S = 2.0  # after a deadline, for the mesh's own answer to arrive
LEAST_S = 0.1  # a retry with less time than this could only start work and lose its result
FIRST_PAUSE_S, LONGEST_PAUSE_S = 0.25, 2.0


class Time:
    """What is left of one call's time."""

    def __init__(self, seconds: float | None = None) -> None:
        now = time.monotonic()
        self._retry_until = None if seconds is None else now + seconds
        self._wait_until = now + (PATIENCE_S if seconds is None else max(seconds, 0) + GRACE_S)

    @property
    def to_retry(self) -> float:
        now = time.monotonic()
        self._retry_until = self._retry_until or now + RETRY_S
        return self._retry_until - now

    @property
    def to_wait(self) -> float:
        return max(self._wait_until - time.monotonic(), 0.001)


def pause_s(tries: int, first_s: float) -> float:
    return min(math.ldexp(first_s, min(tries, 20)), LONGEST_PAUSE_S) * random.uniform(0.5, 1)


def _speaks_for_key(refusal: Answer) -> bool:
    """Whether the mesh looked at the key before it refused."""
    code = refusal.error and refusal.error.code
    return refusal.request_id is not None and code != "store_unavailable"


def _may_have_run(cause: str, **fields: Any) -> Answer:
    message = f"It may have run: send it again only under the same key. {cause}"
    return failed("unknown", "no_answer", message, **fields)


async def with_retries(
    send: Callable[[], Awaitable[Reply]],
    left: Time,
    retries: int,
    *,
    key: str | None = None,
    request_id: str | None = None,
) -> dict[str, Any]:
    """The body of a 2xx, or the exception for the last refusal.

    `retries` limits repeats while nothing can have run. Work under a `key` that may be running
    is asked after for as long as there is time, since giving up would leave its outcome unknown.
    """
    in_doubt, tries = False, 0
    while True:
        try:
            reply = await send()
        except Exception as error:  # from a token source, whose failure must not hide the doubt
            if not in_doubt:
                raise
            cause = f"Asking again failed ({type(error).__name__})."
            raise error_for(_may_have_run(cause, request_id=request_id), key) from error
        refusal = reply.refusal
        if refusal is None:
            return reply.body or {}
        running = refusal.status == "in_progress"
        if key:
            in_doubt = running or reply.lost or (in_doubt and not _speaks_for_key(refusal))
        wait_s = pause_s(tries, FIRST_PAUSE_S)
        if refusal.retry_after_s:  # a pause of 0 would be a busy loop
            wait_s = refusal.retry_after_s * random.uniform(1, 1.1)
        fits = wait_s < (left.to_wait if running else left.to_retry - LEAST_S)
        if not (reply.passing and fits and (running or in_doubt or tries < retries)):
            break
        tries += 1
        await asyncio.sleep(wait_s)
    if in_doubt and not running:
        cause = refusal.error.message if refusal.error else ""
        refusal = _may_have_run(cause, http=refusal.http)
    raise error_for(
        refusal.model_copy(update={"request_id": refusal.request_id or request_id}), key
    )
