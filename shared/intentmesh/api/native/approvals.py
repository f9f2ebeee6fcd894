"""Listing the calls that wait for an operator's approval, and deciding on them."""

from typing import Literal

from pydantic import BaseModel, Field, StrictBool

from intentmesh.api.endpoint import ApiRequest, Endpoint
from intentmesh.delegation import approvals
from intentmesh.delegation.approvals import HeldCalls


class ApprovalsQuery(BaseModel, defer_build=True):
    limit: int = Field(default=100, ge=1, le=200)
    after: str | None = Field(default=None, pattern=r"^[0-9]{13}-[0-9a-f]{48}$")


class ApprovalDecision(BaseModel, defer_build=True, extra="forbid"):
    approve: StrictBool


class ApprovalDecided(BaseModel, defer_build=True):
    status: Literal["ok"] = "ok"
    approved: bool
    request_id: str | None


async def _list(request: ApiRequest) -> HeldCalls:
    query = request.query(ApprovalsQuery)
    return await approvals.held_calls(request.mesh, after=query.after, limit=query.limit)


async def _decide(request: ApiRequest) -> ApprovalDecided:
    approve = (await request.parse(ApprovalDecision)).approve
    record = await approvals.decide(
        request.mesh, request.catalogue, request.caller, request.path("id"), approve=approve
    )
    return ApprovalDecided(approved=approve, request_id=record.answer.request_id)


ENDPOINTS = [
    Endpoint(
        "GET",
        "/v1/approvals",
        _list,
        "List the calls that await approval",
        "operator",
        query=ApprovalsQuery,
        reply=HeldCalls,
    ),
    Endpoint(
        "POST",
        "/v1/approvals/{id}",
        _decide,
        "Approve or refuse a held call",
        "operator",
        body=ApprovalDecision,
        reply=ApprovalDecided,
    ),
]
