"""The one delegation flow. The endpoints of every protocol translate to and from `delegate`."""

from functools import partial

from intentmesh.delegation.conversations.addressing import take_turn
from intentmesh.delegation.request import Arrival, RequestContext
from intentmesh.delegation.running.start import start_work
from intentmesh.delegation.running.waiting import wait_for_answer, wait_if_asked
from intentmesh.delegation.spans import trace_delegation
from intentmesh.delegation.steps.admit import admit
from intentmesh.delegation.steps.claim import claim
from intentmesh.delegation.steps.plan import plan
from intentmesh.delegation.steps.retries import with_retry_key
from intentmesh.mesh import Mesh
from intentmesh.ports import store_deadline
from intentmesh.ports.storage import StoreUnavailable, new_token
from intentmesh_core.catalogue.config import Caller
from intentmesh_core.delivery.failures import store_down
from intentmesh_core.delivery.time_limits import time_limits
from intentmesh_core.model.answer import Answer
from intentmesh_core.model.envelope import Envelope
from intentmesh_core.model.errors import MeshError
from intentmesh_core.model.tracing import trace_of


async def delegate(
    mesh: Mesh, caller: Caller, envelope: Envelope, context: RequestContext
) -> Answer:
    """Choose a peer, deliver at most once and answer. A refusal is returned, not raised."""
    if mesh.tracer:
        run = partial(_answer, mesh, caller, envelope)
        return await trace_delegation(mesh.tracer, caller.id, context, run)
    return await _answer(mesh, caller, envelope, context)


async def _answer(
    mesh: Mesh, caller: Caller, envelope: Envelope, context: RequestContext
) -> Answer:
    request_id = envelope.request_id or new_token(16)
    trace_id = envelope.trace_id or trace_of(context.origin.traceparent) or new_token(16)
    try:
        snapshot, now = await mesh.registry.current(), mesh.clock.now()
        limits = time_limits(
            envelope, snapshot.catalogue.router, now, context.until, context.work_until
        )
        arrival = Arrival(request_id, trace_id, snapshot, limits)
        with store_deadline.within(limits.answer_by - now):
            return await _run_steps(mesh, caller, envelope, context, arrival)
    except StoreUnavailable as cause:
        ids = {"request_id": request_id, "trace_id": trace_id}
        mesh.telemetry.log("store_unavailable", level="error", cause=str(cause), **ids)
        error = store_down()
    except MeshError as refusal:
        error = refusal
    mesh.telemetry.count("delegations", status=error.status)
    return Answer.refusal(error, request_id=request_id, trace_id=trace_id)


async def _run_steps(
    mesh: Mesh, caller: Caller, envelope: Envelope, context: RequestContext, arrival: Arrival
) -> Answer:
    request = await admit(mesh, caller, envelope, context, arrival)
    if request.context.turn and not request.refusal:
        request = await take_turn(mesh, request, request.context.turn)
    planned = await plan(
        mesh, arrival.snapshot, request.caller, request.envelope, request.refusal, request.context
    )
    if request.context.retry_scope:
        request = await with_retry_key(mesh, request, planned)
    claimed = await claim(mesh, request, planned)
    if isinstance(claimed, Answer):  # a replay, a refusal or a job: nothing to send now
        if claimed.error and claimed.error.code == "bad_payload":
            # The schema may be large, so it is added here and not stored with the refusal.
            return claimed.model_copy(update={"input_schema": planned.input_schema})
        return await wait_if_asked(mesh, request, claimed)
    started = start_work(mesh, claimed, context.listener)
    return await wait_for_answer(mesh, request, started)
