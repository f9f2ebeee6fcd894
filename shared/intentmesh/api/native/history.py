"""Past delegations over HTTP, and whether a request that is sent by hand is one of them."""

from pydantic import BaseModel, Field, StrictBool

from intentmesh.admin import history
from intentmesh.admin.history import Detail, HistoryPage, Search
from intentmesh.admin.manual_keys import ManualKey, key_for
from intentmesh.api.endpoint import ApiRequest, Endpoint
from intentmesh.delegation import endings
from intentmesh_core.model.envelope import Envelope, Name


class Settlement(BaseModel, defer_build=True):
    done: StrictBool = Field(description="Whether the work ran. False frees its key.")


class KeyQuery(BaseModel, defer_build=True):
    replace: Name | None = Field(default=None, description="The last key, to run it again.")


async def _list(request: ApiRequest) -> HistoryPage:
    return await history.page(request.mesh, request.query(Search), request.catalogue.history)


async def _show(request: ApiRequest) -> Detail:
    stored = await history.find(request.mesh, request.path("id"))
    return await history.detail(request.mesh, stored, request.catalogue.history)


async def _settle(request: ApiRequest) -> Detail:
    mesh, done = request.mesh, (await request.parse(Settlement)).done
    stored = await mesh.ledger.expire_if_overdue(await history.find(mesh, request.path("id")))
    await endings.settle(mesh, request.caller, stored, done=done)
    return await _show(request)


async def _key(request: ApiRequest) -> ManualKey:
    envelope, replace = request.envelope(await request.json()), request.query(KeyQuery).replace
    return await key_for(request.mesh, envelope.sender or request.caller.id, envelope, replace)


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
    Endpoint(
        "POST",
        "/v1/keys",
        _key,
        "Give the idempotency key for a request that is sent by hand, and any earlier run of it",
        "operator",
        body=Envelope,
        query=KeyQuery,
        reply=ManualKey,
    ),
]
