"""Waits for a delegation that is still running, by polling or by reading its events."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable

from intentmesh.sdk.results import DelegationError, failed
from intentmesh.sdk.retries import pause_s
from intentmesh_core.model.answer import Answer

FIRST_POLL_S = 0.05
HELD_MS = 10_000  # how long the mesh is asked to hold each poll, if the work has not ended
_UNFINISHED = ("accepted", "in_progress")

Ask = Callable[[str], Awaitable[Answer]]  # gets a delegation's answer by its request id


async def until_ended(answer: Answer, timeout_s: float, ask: Ask) -> Answer:
    """Ask until the work ends or time runs out, even through an outage of the mesh."""
    request_id, polls, next_at = answer.request_id or "", 0, 0.0
    try:
        async with asyncio.timeout(None if timeout_s == math.inf else timeout_s):
            while answer.status in _UNFINISHED:
                # The time that the mesh held the last request counts as part of the pause.
                await asyncio.sleep(next_at - time.monotonic())
                polls, next_at = polls + 1, time.monotonic() + pause_s(polls, FIRST_POLL_S)
                answer = await _ask_once(ask, request_id, answer)
    except TimeoutError:
        pass
    return answer


async def _ask_once(ask: Ask, request_id: str, last: Answer) -> Answer:
    try:
        return await ask(request_id)
    except DelegationError as error:
        if error.status in ("no_route", "unknown") or error.answer.http == 429:
            return last
        cause = str(error)
    except Exception as error:  # from a token source
        cause = f"Asking failed ({type(error).__name__})."
    # Report `unknown`, because a failed look-up does not show whether the work ran.
    message = f"It was running, and its outcome could not be read. {cause}"
    return failed("unknown", "no_answer", message, request_id=request_id)
