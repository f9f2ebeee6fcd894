"""Post a signed outcome to a caller's `reply_to`, at least once, with growing waits."""

from intentmesh.components.ledger.ledger import StoredDelegation
from intentmesh.mesh import Mesh
from intentmesh.net.client import HttpFailure
from intentmesh_core.delivery.record import Callback, Record
from intentmesh_core.model.decimals import write_json

SIGNATURE_HEADER = "X-Mesh-Signature"
TIMEOUT_S = 10
WAITS_S = (1, 2, 5, 15, 60, 300, 900, 3600, 3 * 3600, 6 * 3600)


async def call_back(mesh: Mesh, stored: StoredDelegation) -> StoredDelegation:
    record, now = stored.record, mesh.clock.now()
    callback = record.callback
    if not callback or callback.state != "pending" or now < callback.due_at:
        return stored

    async def move(old: Callback, new: Callback) -> tuple[bool, StoredDelegation]:
        def edit(current: Record) -> Record | None:
            return current.model_copy(update={"callback": new}) if current.callback == old else None

        return await mesh.ledger.update(stored, edit)

    body = write_json(await mesh.ledger.answer(stored))
    signature = (await mesh.keys()).sign(body, url=callback.url, caller=record.caller, now=now)
    # Moving the due time first keeps a second worker from posting at the same moment.
    trying = Callback(url=callback.url, tries=callback.tries + 1, due_at=now + 2 * TIMEOUT_S)
    won, stored = await move(callback, trying)
    if not won:
        return stored
    try:
        # An operator wrote the origin, in the caller's `reply_to`, so no guard applies.
        reply = await mesh.http.request(
            "POST",
            callback.url,
            headers={"Content-Type": "application/json", SIGNATURE_HEADER: signature},
            body=body,
            timeout_s=TIMEOUT_S,
            guard=None,
        )
        sent = 200 <= reply.status < 300
    except HttpFailure:
        sent = False
    if sent or trying.tries > len(WAITS_S):
        after = trying.model_copy(update={"state": "sent" if sent else "failed"})
    else:
        after = trying.model_copy(update={"due_at": mesh.clock.now() + WAITS_S[trying.tries - 1]})
    mesh.telemetry.count("callbacks", state=after.state)
    mesh.telemetry.log(
        "callback", request_id=record.answer.request_id, state=after.state, tries=after.tries
    )
    return (await move(trying, after))[1]
