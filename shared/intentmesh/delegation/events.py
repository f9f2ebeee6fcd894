"""How an endpoint gets a delegation's events: live as it delegates, or later from any instance."""

from collections.abc import AsyncGenerator, Callable, Coroutine
from typing import Any

from intentmesh.components.ledger.ledger import StoredDelegation
from intentmesh.delegation.request import RequestContext
from intentmesh.mesh import Mesh
from intentmesh_core.delivery.events import Event
from intentmesh_core.model.answer import Answer

Events = AsyncGenerator[Event, None]  # ends with the answer; closing it early stops no work


async def stream(
    mesh: Mesh,
    context: RequestContext,
    start: Callable[[RequestContext], Coroutine[Any, Any, Answer]],
) -> Events | Answer:
    """Run `start`, which calls `delegate` with the context that it is given, and follow it.

    Returns the answer itself if the request is refused before any work.
    """
    answer = await start(context)
    return answer if answer.error and not answer.attempts else _only(answer)


async def _only(answer: Answer) -> Events:
    yield Event(1, answer)


async def follow(mesh: Mesh, stored: StoredDelegation, after: int = 0) -> Events:
    """The events of a delegation that come after the one with the id `after`."""
    while not stored.record.final:
        await mesh.clock.sleep(0.2)
        current = await mesh.ledger.load(stored.record.id)
        stored = await mesh.ledger.expire_if_overdue(current or stored)
    yield Event(after + 1, await mesh.ledger.answer(stored))
