"""Reviewing callers' corrections over HTTP."""

from typing import Annotated

from pydantic import BaseModel, Field

from intentmesh.api.endpoint import ApiRequest, Endpoint
from intentmesh.delegation import corrections
from intentmesh.delegation.corrections import Proposal
from intentmesh_core.model.config_values import SkillId, Text

MAX_PROPOSALS = 1_000


class ProposalFilter(BaseModel, defer_build=True):
    caller: str | None = None
    intent: str | None = None
    limit: int = Field(default=100, ge=1, le=MAX_PROPOSALS)


class Proposals(BaseModel, defer_build=True):
    proposals: list[Proposal] = Field(description="Newest first.")
    total: int = Field(description="How many fit the filter, beyond `limit` too.")


class ProposalIds(BaseModel, defer_build=True, extra="forbid"):
    # There is no "all": an operator decides only on proposals that it has been shown.
    ids: list[Annotated[str, Field(max_length=64)]] = Field(min_length=1, max_length=MAX_PROPOSALS)


class Decided(BaseModel, defer_build=True):
    proposals: list[Proposal]


class Example(BaseModel, defer_build=True, extra="forbid"):
    intent: SkillId
    text: Text


class LearnedExamples(BaseModel, defer_build=True):
    learned: dict[str, list[str]] = Field(description="Accepted examples, by skill.")


async def _list(request: ApiRequest) -> Proposals:
    wanted = request.query(ProposalFilter)
    found = [
        one
        for one in await corrections.pending(request.mesh)
        if wanted.caller in (None, one.caller) and wanted.intent in (None, one.intent)
    ]
    return Proposals(proposals=found[: wanted.limit], total=len(found))


async def _accept(request: ApiRequest) -> Decided:
    ids = (await request.parse(ProposalIds)).ids
    return Decided(proposals=await corrections.accept(request.mesh, ids, actor=request.caller.id))


async def _dismiss(request: ApiRequest) -> Decided:
    ids, actor = (await request.parse(ProposalIds)).ids, request.caller.id
    return Decided(proposals=await corrections.dismiss(request.mesh, ids, actor=actor))


async def _learned(request: ApiRequest) -> LearnedExamples:
    return LearnedExamples(learned=request.catalogue.learned)


async def _forget(request: ApiRequest) -> Example:
    example = await request.parse(Example)
    await corrections.forget(request.mesh, example.intent, example.text, actor=request.caller.id)
    return example


ENDPOINTS = [
    Endpoint(
        "GET",
        "/v1/corrections",
        _list,
        "List proposed examples",
        "operator",
        query=ProposalFilter,
        reply=Proposals,
    ),
    Endpoint(
        "POST",
        "/v1/corrections/accept",
        _accept,
        "Make proposals into examples",
        "operator",
        body=ProposalIds,
        reply=Decided,
    ),
    Endpoint(
        "POST",
        "/v1/corrections/dismiss",
        _dismiss,
        "Drop proposals",
        "operator",
        body=ProposalIds,
        reply=Decided,
    ),
    Endpoint(
        "GET",
        "/v1/corrections/learned",
        _learned,
        "List accepted examples",
        "operator",
        reply=LearnedExamples,
    ),
    Endpoint(
        "POST",
        "/v1/corrections/forget",
        _forget,
        "Take back an accepted example",
        "operator",
        body=Example,
        reply=Example,
    ),
]
