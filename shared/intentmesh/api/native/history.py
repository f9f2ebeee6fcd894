"""Past delegations over HTTP."""

from pydantic import BaseModel, Field, StrictBool

from intentmesh.admin import history
from intentmesh.admin.history import Detail, HistoryPage, Search
from intentmesh.api.endpoint import Endpoint, Incoming
from intentmesh.delegation import delegations


class Settlement(BaseModel, defer_build=True):
    done: StrictBool = Field(description="Whether the work ran. False frees its key.")


async def _list(incoming: Incoming) -> HistoryPage:
    return await history.page(incoming.mesh, incoming.query(Search), incoming.catalogue.history)


async def _show(incoming: Incoming) -> Detail:
    entry = await history.find(incoming.mesh, incoming.path("id"))
    return await history.detail(incoming.mesh, entry, incoming.catalogue.history)


async def _settle(incoming: Incoming) -> Detail:
    mesh, done = incoming.mesh, (await incoming.parse(Settlement)).done
    entry = await mesh.ledger.up_to_date(await history.find(mesh, incoming.path("id")))
    await delegations.settle(mesh, incoming.caller, entry, done=done)
    return await _show(incoming)


ENDPOINTS = [
    Endpoint(
        "GET", "/v1/history", _list, "List delegations", "operator", query=Search, reply=HistoryPage
    ),
    Endpoint("GET", "/v1/history/{id}", _show, "Show a delegation", "operator", reply=Detail),
    Endpoint(
        "POST",
        "/v1/history/{id}/settle",
        _settle,
        "Settle the unknown outcome that history lists under this id",
        "operator",
        body=Settlement,
        reply=Detail,
    ),
]
