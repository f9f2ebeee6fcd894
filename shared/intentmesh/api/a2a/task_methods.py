"""A2A's methods to get, cancel and list tasks: their parameters, and the pages of a list."""

from dataclasses import dataclass
from typing import Annotated

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel
from pydantic_core import to_json

from intentmesh.delegation.sign_in import after_sign_in
from intentmesh.delegation.tasks import cancel
from intentmesh.delegation.tasks.store import StoredTask, TaskStore, task_not_found
from intentmesh.mesh import Mesh
from intentmesh.protocols.a2a.caller import Task, write_task
from intentmesh.protocols.a2a.parts import Json
from intentmesh.protocols.a2a.wire import STATES, Malformed
from intentmesh_core.catalogue.catalogue import Catalogue
from intentmesh_core.model import limits
from intentmesh_core.model.envelope import Name
from intentmesh_core.model.validation import parse_model

LIST_BYTES = 4 * limits.MIB  # a page with artifacts is cut short here, to fit a reply on Lambda


class _Params(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, populate_by_name=True, defer_build=True)

    history_length: Annotated[int, Field(ge=0)] | None = None  # the mesh keeps no history


class _TaskParams(_Params):
    id: Name = Field(min_length=1)


class _ListParams(_Params):
    context_id: Name | None = None
    status: str | None = None
    page_size: Annotated[int, Field(ge=1, le=100)] | None = None
    page_token: Annotated[str, Field(pattern=r"^([0-9]{13}-.{1,256})?$")] | None = None
    status_timestamp_after: AwareDatetime | None = None
    include_artifacts: bool | None = None


@dataclass(frozen=True, slots=True)
class TaskReader:
    """Finds a caller's tasks as they are now, which for some means asking their peer."""

    mesh: Mesh
    catalogue: Catalogue
    tasks: TaskStore
    forwarded_token: str | None

    async def find(self, task_id: str) -> StoredTask:
        task = await self.tasks.find(task_id)
        if task is None:
            raise task_not_found()
        if task.state != "auth-required":
            return task
        latest = await after_sign_in(self.mesh, self.catalogue, task.latest, self.forwarded_token)
        return task._replace(latest=latest)

    async def named_by(self, params: Json) -> StoredTask:
        return await self.find(parse_model(_TaskParams, params).id)


async def cancel_task(mesh: Mesh, catalogue: Catalogue, tasks: TaskStore, params: Json) -> Task:
    return await cancel.cancel_task(mesh, catalogue, tasks, parse_model(_TaskParams, params).id)


async def list_tasks(tasks: TaskStore, params: Json) -> Json:
    """Return one page, newest first. Its token is the time and the id of its last task."""
    search = parse_model(_ListParams, params)
    status = None if search.status in (None, "", "TASK_STATE_UNSPECIFIED") else search.status
    if status and status not in STATES:
        raise Malformed("status: is not a state that A2A defines.")
    rows = await tasks.recent(search.context_id)
    if search.status_timestamp_after:
        since = search.status_timestamp_after.timestamp() * 1000 - 1  # the index rounds
        rows = [(at, id) for at, id in rows if at >= since]
    if status:
        found = await tasks.find_many([id for _, id in rows])
        rows = [(at, id) for at, id in rows if id in found and found[id].state == STATES[status]]
    total, size = len(rows), search.page_size or 50
    if search.page_token:
        last_at, _, last_id = search.page_token.partition("-")
        rows = [row for row in rows if row < (int(last_at), last_id)]
    page, artifacts = rows[:size], bool(search.include_artifacts)
    found = await tasks.find_many([id for _, id in page])
    listed: list[Json] = []
    bytes_left = LIST_BYTES
    for stored in found.values():
        task = await tasks.view(stored, with_result=artifacts)
        written = write_task(task, "1.0", artifacts=artifacts)
        bytes_left -= len(to_json(written))
        if bytes_left < 0 and listed:
            page = page[: [id for _, id in page].index(stored.id)]
            break
        listed.append({"artifacts": [], **written} if artifacts else written)
    listed.sort(key=lambda task: task["status"]["timestamp"], reverse=True)
    token = "{:013d}-{}".format(*page[-1]) if len(page) < len(rows) else ""
    return {"tasks": listed, "nextPageToken": token, "pageSize": size, "totalSize": total}
