"""The jobs that wait for a peer, over HTTP."""

from pydantic import BaseModel

from intentmesh.admin.backlogs import BacklogStatus, backlogs
from intentmesh.api.endpoint import ApiRequest, Endpoint


class BacklogList(BaseModel, defer_build=True):
    backlogs: list[BacklogStatus]


async def _list(request: ApiRequest) -> BacklogList:
    only = None if request.caller.is_operator else request.caller.id
    return BacklogList(backlogs=await backlogs(request.mesh, only))


ENDPOINTS = [
    Endpoint(
        "GET", "/v1/backlogs", _list, "Show the depth and age of each backlog", reply=BacklogList
    )
]
