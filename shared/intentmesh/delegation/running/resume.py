"""Taking over from an owner that died, when its peer has named a task that can be followed.

Past the deadline the record is `unknown`, and its task is read now and then for `LISTEN_S` more.
"""

from pydantic_core import from_json

from intentmesh.components.ledger.ledger import StoredDelegation
from intentmesh.delegation.running.late_results import store_result
from intentmesh.delegation.steps.plan import Plan
from intentmesh.delegation.steps.record import log_outcome
from intentmesh.delegation.steps.work import Work
from intentmesh.mesh import Mesh
from intentmesh.ports.runtime import SecretMissing
from intentmesh.ports.storage import new_token
from intentmesh.ports.transport import Call
from intentmesh_core.catalogue.catalogue import Catalogue, Offer
from intentmesh_core.delivery.record import LEASE_S, PeerTask, Record
from intentmesh_core.model.answer import Matched
from intentmesh_core.model.envelope import Envelope
from intentmesh_core.model.errors import MeshError
from intentmesh_core.policy.sign_in import recorded_caller

CHECK_S = 10.0  # for one read of the task of an `unknown`, and between two such reads


async def take_over_task(
    mesh: Mesh, catalogue: Catalogue, stored: StoredDelegation, until: float | None
) -> Work | StoredDelegation:
    """Become the owner of a record that `can_be_resumed`, or return the record as it stands."""
    record, task, now = stored.record, stored.record.task, mesh.clock.now()
    if task is None:
        return stored
    offer = _offer_of(catalogue, record, task)
    try:
        envelope = await _envelope(mesh, stored, task)
    except (SecretMissing, MeshError):  # the peer would not show the task without the user's token
        return await _drop_task(mesh, stored)
    if offer is None:
        return await _drop_task(mesh, stored)
    if record.final:
        call = Call(*offer, envelope, {}, CHECK_S, catalogue, task.details)
        return await _check_task(mesh, stored, task, call)

    def take(current: Record) -> Record | None:
        if (
            current.task != task
            or not current.can_be_resumed(now)
            or current.is_overdue(now)
            or current.final
        ):
            return None
        return current.after(
            "take", owner=new_token(), instance=mesh.runs.instance, lease_until=now + LEASE_S
        )

    taken, stored = await mesh.ledger.update(stored, take)
    if not taken:
        return stored
    return Work(
        catalogue=catalogue,
        caller=recorded_caller(catalogue, record.caller, record.rule),
        envelope=envelope,
        plan=Plan(Matched(intent=record.answer.intent), [offer]),
        stored=stored,
        origin=task,
        until=min(record.deadline, until or record.deadline),
        short_deadline=False,
        host_until=until,
    )


async def _check_task(
    mesh: Mesh, stored: StoredDelegation, task: PeerTask, call: Call
) -> StoredDelegation:
    """Read the task of an `unknown` once, and store its outcome or when to read it again."""
    reply = await mesh.transports.get(call.peer.protocol).check(call, task.ids)
    if reply and reply.outcome in ("ok", "error"):
        return (await store_result(mesh, stored, task.peer, call.peer, reply))[1]
    now = mesh.clock.now()
    if not stored.record.is_listened_to(now):
        return await _drop_task(mesh, stored)

    def put_off(current: Record) -> Record | None:
        return current.model_copy(update={"lease_until": now + CHECK_S}) if current.task else None

    return (await mesh.ledger.update(stored, put_off))[1]


def _offer_of(catalogue: Catalogue, record: Record, task: PeerTask) -> Offer | None:
    """The task's peer and skill. The skill counts as repeatable only if it did when it was sent."""
    for peer, skill in catalogue.offers.get(record.answer.intent or "", []):
        if peer.id == task.peer and peer.trust != "denied":
            return Offer(peer, skill.model_copy(update={"idempotent": record.repeatable}))
    return None


async def _envelope(mesh: Mesh, stored: StoredDelegation, task: PeerTask) -> Envelope:
    """What following a task needs of the request: its schema and the forwarded token."""
    record, token = stored.record, None
    if task.sealed_token:
        token = (await mesh.keys()).unseal(task.sealed_token, record.id)
    schema = await mesh.ledger.result_schema(stored)
    return Envelope.model_validate(
        {
            "intent": record.answer.intent,
            "response_schema": from_json(schema) if schema else None,
            "auth": {"token": token},
        }
    )


async def _drop_task(mesh: Mesh, stored: StoredDelegation) -> StoredDelegation:
    """The task cannot be followed, so the record goes on like any other whose owner has died."""
    now = mesh.clock.now()

    def drop(current: Record) -> Record | None:
        return current.model_copy(update={"task": None}) if current.can_be_resumed(now) else None

    was_final = stored.record.final
    dropped, stored = await mesh.ledger.update(stored, drop)
    stored = await mesh.ledger.expire_if_overdue(stored)
    if dropped and stored.record.final and not was_final:
        log_outcome(mesh, stored.record)
    return stored
