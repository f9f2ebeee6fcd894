"""Reviewing callers' corrections over HTTP."""

from typing import Annotated

from pydantic import BaseModel, Field

from intentmesh.api.endpoint import Endpoint, Incoming
from intentmesh.delegation import corrections
from intentmesh.delegation.corrections import Proposal
from intentmesh_core.model.config_values import SkillId, Text

MOST = 1_000


class Filter(BaseModel, defer_build=True):
    caller: str | None = None
    intent: str | None = None
    limit: int = Field(default=100, ge=1, le=MOST)


class Proposals(BaseModel, defer_build=True):
    proposals: list[Proposal] = Field(description="Newest first.")
    total: int = Field(description="How many fit the filter, beyond `limit` too.")


class Choice(BaseModel, defer_build=True, extra="forbid"):
    # There is no "all": an operator decides only on proposals that it has been shown.
    ids: list[Annotated[str, Field(max_length=64)]] = Field(min_length=1, max_length=MOST)


class Decided(BaseModel, defer_build=True):
    proposals: list[Proposal]


class Example(BaseModel, defer_build=True, extra="forbid"):
    intent: SkillId
    text: Text


class Accepted(BaseModel, defer_build=True):
    learned: dict[str, list[str]] = Field(description="Accepted examples, by skill.")


async def _list(incoming: Incoming) -> Proposals:
    wanted = incoming.query(Filter)
    found = [
        one
        for one in await corrections.pending(incoming.mesh)
        if wanted.caller in (None, one.caller) and wanted.intent in (None, one.intent)
    ]
    return Proposals(proposals=found[: wanted.limit], total=len(found))


async def _accept(incoming: Incoming) -> Decided:
    ids = (await incoming.parse(Choice)).ids
    return Decided(proposals=await corrections.accept(incoming.mesh, ids, actor=incoming.caller.id))


async def _dismiss(incoming: Incoming) -> Decided:
    ids, actor = (await incoming.parse(Choice)).ids, incoming.caller.id
    return Decided(proposals=await corrections.dismiss(incoming.mesh, ids, actor=actor))


async def _learned(incoming: Incoming) -> Accepted:
    return Accepted(learned=incoming.catalogue.learned)


async def _forget(incoming: Incoming) -> Example:
    example = await incoming.parse(Example)
    await corrections.forget(incoming.mesh, example.intent, example.text, actor=incoming.caller.id)
    return example


ENDPOINTS = [
    Endpoint(
        "GET",
        "/v1/corrections",
        _list,
        "List proposed examples",
        "operator",
        query=Filter,
        reply=Proposals,
    ),
    Endpoint(
        "POST",
        "/v1/corrections/accept",
        _accept,
        "Make proposals into examples",
        "operator",
        body=Choice,
        reply=Decided,
    ),
    Endpoint(
        "POST",
        "/v1/corrections/dismiss",
        _dismiss,
        "Drop proposals",
        "operator",
        body=Choice,
        reply=Decided,
    ),
    Endpoint(
        "GET",
        "/v1/corrections/learned",
        _learned,
        "List accepted examples",
        "operator",
        reply=Accepted,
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
