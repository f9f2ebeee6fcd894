"""Spend, share of traffic and peers' conditions over HTTP."""

from pydantic import BaseModel

from intentmesh.admin.conditions import Conditions, conditions
from intentmesh.admin.usage import Usage, Window, usage
from intentmesh.api.endpoint import ApiRequest, Endpoint


class Period(BaseModel, defer_build=True, extra="forbid"):
    window: Window = "24h"


async def _usage(request: ApiRequest) -> Usage:
    return await usage(request.mesh, request.catalogue, request.query(Period).window)


async def _conditions(request: ApiRequest) -> Conditions:
    return await conditions(request.mesh, request.catalogue, request.caller)


ENDPOINTS = [
    Endpoint(
        "GET", "/v1/conditions", _conditions, "Say which peers need attention", reply=Conditions
    ),
    Endpoint(
        "GET",
        "/v1/usage",
        _usage,
        "Show spend and share of traffic, by caller and by peer",
        "operator",
        query=Period,
        reply=Usage,
    ),
]
