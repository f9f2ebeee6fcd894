"""Get, cancel and list: what a caller can do with its own tasks."""

from typing import Annotated, Any, cast

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel
from pydantic_core import to_json

from intentmesh.api.a2a.tasks import Held, Tasks, Trail, no_task
from intentmesh.delegation import conversations, endings
from intentmesh.mesh import Mesh
from intentmesh.protocols.a2a.caller import Task, write_task
from intentmesh.protocols.a2a.parts import Json
from intentmesh.protocols.a2a.wire import INTERRUPTED, STATES, Malformed, a2a_error
from intentmesh_core.catalogue.catalogue import Catalogue
from intentmesh_core.model import limits
from intentmesh_core.model.envelope import Name
from intentmesh_core.model.errors import MeshError
from intentmesh_core.model.validation import parse_model

CANCEL_WAIT_S = 5.0
LIST_BYTES = 4 * limits.MIB  # a page with artifacts is cut short here, to fit a reply on Lambda


class _Params(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, populate_by_name=True, defer_build=True)

    history_length: Annotated[int, Field(ge=0)] | None = None  # the mesh keeps no history


class _Named(_Params):
    id: Name = Field(min_length=1)


class _Search(_Params):
    context_id: Name | None = None
    status: str | None = None
    page_size: Annotated[int, Field(ge=1, le=100)] | None = None
    page_token: Annotated[str, Field(pattern=r"^([0-9]{13}-.{1,256})?$")] | None = None
    status_timestamp_after: AwareDatetime | None = None
    include_artifacts: bool | None = None


async def get_task(tasks: Tasks, params: Json) -> Task:
    held = await tasks.find(parse_model(_Named, params).id)
    if held is None:
        raise no_task()
    return await tasks.show(held)


def _not_cancelable(why: str) -> Exception:
    return a2a_error("TASK_NOT_CANCELABLE", f"This task cannot be cancelled: {why}.")


async def cancel_task(mesh: Mesh, catalogue: Catalogue, tasks: Tasks, params: Json) -> Task:
    id = parse_model(_Named, params).id
    until = mesh.clock.now() + CANCEL_WAIT_S
    waited_for_input = False

    def close(held: Held) -> Trail | None:
        nonlocal waited_for_input
        waited_for_input = held.state in INTERRUPTED
        closed = held.trail.model_copy(update={"cancelled_at": mesh.clock.now()})
        return closed if waited_for_input else None

    held = await tasks.change(id, close)
    if held is None:
        raise no_task()
    record = held.entry.record
    if waited_for_input:
        # Its input could come only through the mesh, so it has ended whatever the peer says.
        peer = catalogue.peer_by_id.get(record.answer.peer or "")
        if peer and peer.protocol == "a2a" and peer.trust != "denied":
            transport = cast(Any, mesh.transports.get("a2a"))
            handles = conversations.handles(record, same_task=True)
            await transport.dismiss(peer, catalogue, handles, until)
        return await tasks.show(held)
    if record.final:
        raise _not_cancelable(f"it is {held.state}")
    try:
        await endings.cancel(mesh, held.entry)
    except MeshError:  # it is past the queue
        offers = catalogue.offers.get(record.answer.intent or "", [])
        if all(peer.protocol != "a2a" for peer, _ in offers):
            raise _not_cancelable("a peer has it, and only an A2A peer can be stopped") from None
        await conversations.ask_to_stop(mesh, record)
    held = await tasks.until_stopped(id, until) or held
    if held.entry.record.final and held.state != "canceled":
        raise _not_cancelable(f"it is {held.state} by now")
    return await tasks.show(held)


async def list_tasks(tasks: Tasks, params: Json) -> Json:
    search = parse_model(_Search, params)
    status = None if search.status in (None, "", "TASK_STATE_UNSPECIFIED") else search.status
    if status and status not in STATES:
        raise Malformed("status: is not a state that A2A defines.")
    rows = await tasks.recent(search.context_id)
    if search.status_timestamp_after:
        since = search.status_timestamp_after.timestamp() * 1000 - 1  # the index rounds
        rows = [(at, id) for at, id in rows if at >= since]
    if status:
        found = await tasks.find_each([id for _, id in rows])
        rows = [(at, id) for at, id in rows if id in found and found[id].state == STATES[status]]
    total, size = len(rows), search.page_size or 50
    if search.page_token:
        last_at, _, last_id = search.page_token.partition("-")
        rows = [row for row in rows if row < (int(last_at), last_id)]
    page, artifacts = rows[:size], bool(search.include_artifacts)
    found = await tasks.find_each([id for _, id in page])
    listed: list[Json] = []
    room = LIST_BYTES
    for held in found.values():
        task = await tasks.show(held, with_result=artifacts)
        written = write_task(task, "1.0", artifacts=artifacts)
        room -= len(to_json(written))
        if room < 0 and listed:
            page = page[: [id for _, id in page].index(held.id)]
            break
        listed.append({"artifacts": [], **written} if artifacts else written)
    listed.sort(key=lambda task: task["status"]["timestamp"], reverse=True)
    token = "{:013d}-{}".format(*page[-1]) if len(page) < len(rows) else ""
    return {"tasks": listed, "nextPageToken": token, "pageSize": size, "totalSize": total}
