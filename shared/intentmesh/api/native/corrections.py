"""Reviewing callers' corrections over HTTP."""

from typing import Annotated

from pydantic import BaseModel, Field

from intentmesh.api.endpoint import ApiRequest, Endpoint
from intentmesh.delegation.learning import corrections
from intentmesh.delegation.learning.corrections import Proposal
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
    warnings: list[str] = []


class Example(BaseModel, defer_build=True, extra="forbid"):
    intent: SkillId
    text: Text


class ExampleChanged(Example, defer_build=True):
    warnings: list[str]


class LearnedExamples(BaseModel, defer_build=True):
    learned: dict[str, list[str]] = Field(description="Accepted examples, by skill.")
    overridden: dict[str, str] = Field(
        description="For each that an override sends elsewhere, where."
    )


async def _list(request: ApiRequest) -> Proposals:
    wanted = request.query(ProposalFilter)
    found = [
        one
        for one in await corrections.pending(request.mesh)
        if wanted.caller in (None, one.caller) and wanted.intent in (None, one.intent)
    ]
    shown = await corrections.with_warnings(request.mesh, found[: wanted.limit])
    return Proposals(proposals=shown, total=len(found))


async def _accept(request: ApiRequest) -> Decided:
    ids = (await request.parse(ProposalIds)).ids
    accepted = await corrections.accept(request.mesh, ids, actor=request.caller.id)
    return Decided(proposals=accepted, warnings=[one.warning for one in accepted if one.warning])


async def _dismiss(request: ApiRequest) -> Decided:
    ids, actor = (await request.parse(ProposalIds)).ids, request.caller.id
    return Decided(proposals=await corrections.dismiss(request.mesh, ids, actor=actor))


async def _learned(request: ApiRequest) -> LearnedExamples:
    learned = (await request.mesh.registry.latest()).catalogue.learned
    skills = {text: intent for intent, texts in learned.items() for text in texts}
    winners = await corrections.overriding_skills(request.mesh, skills)
    overridden = {text: winner for text, winner in winners.items() if winner != skills[text]}
    return LearnedExamples(learned=learned, overridden=overridden)


async def _learn(request: ApiRequest) -> ExampleChanged:
    example, actor = await request.parse(Example), request.caller.id
    warnings = await corrections.learn(request.mesh, example.intent, example.text, actor=actor)
    return ExampleChanged(**vars(example), warnings=warnings)


async def _forget(request: ApiRequest) -> ExampleChanged:
    example, actor = await request.parse(Example), request.caller.id
    warnings = await corrections.forget(request.mesh, example.intent, example.text, actor=actor)
    return ExampleChanged(**vars(example), warnings=warnings)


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
        reply=ExampleChanged,
    ),
    Endpoint(
        "POST",
        "/v1/corrections/learn",
        _learn,
        "Add an example to a skill",
        "operator",
        body=Example,
        reply=ExampleChanged,
    ),
]
