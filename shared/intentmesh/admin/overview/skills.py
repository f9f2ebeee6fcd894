"""The catalogue by skill: what each does, who offers it, and what it could be taken for."""

from collections.abc import Sequence
from typing import Any
from weakref import WeakKeyDictionary

from pydantic import BaseModel, Field

from intentmesh.admin.conditions import Condition, conditions_of
from intentmesh.admin.rollup import Traffic
from intentmesh.components.registry.versions import Snapshot
from intentmesh.mesh import Mesh
from intentmesh_core.catalogue.catalogue import Catalogue, Offer
from intentmesh_core.matching.corpus import matchable_offers
from intentmesh_core.model.errors import not_found
from intentmesh_core.model.values import EffectName, Usd
from intentmesh_core.policy.confirmation import input_schema_of
from intentmesh_core.policy.effects import effect_at, effect_of, missing_effect, needs_approval

_PEERS_NAMED = 3
_PEERS_SHOWN = 50
_FOUND_BY_MEANING = 10
_TEXTS_TRIED = 6
_RIVALS = 5


class SkillSearch(BaseModel, defer_build=True, extra="forbid"):
    q: str = Field(default="", max_length=500, description="Part of its id or text, or a request.")
    effect: EffectName | None = None
    limit: int = Field(default=50, ge=1, le=1000)


class SkillRow(BaseModel, defer_build=True):
    id: str
    description: str
    effect: EffectName = Field(description="The strictest among its peers.")
    approval: bool
    has_schema: bool
    peers: list[str] = Field(description="The first few.")
    peer_count: int
    cost_usd: Usd = Field(description="The lowest price.")


class SkillList(BaseModel, defer_build=True):
    skills: list[SkillRow] = Field(description="By id, and then those that only match by meaning.")
    total: int = Field(description="How many fit the search, beyond `limit` too.")


class SkillPeer(BaseModel, defer_build=True):
    status: Condition
    effect: EffectName
    cost_usd: Usd
    idempotent: bool


class Rival(BaseModel, defer_build=True):
    id: str
    effect: EffectName
    text: str = Field(description="The example or description of this skill that the rival fits.")
    confidence: float = Field(description="With which it would be chosen, but for this skill.")


class SkillDetail(SkillRow, defer_build=True):
    input_schema: dict[str, Any]
    examples: list[str]
    keywords: list[str]
    tags: list[str]
    learned: list[str] = Field(description="Accepted from corrections.")
    overrides: list[str] = Field(description="The phrases that always choose it.")
    offers: list[SkillPeer] = Field(description=f"Of its first {_PEERS_SHOWN} peers.")
    confused_with: list[Rival]
    notes: list[str]


# For each mesh, the last rivals that were found, by catalogue version and skill. An open panel asks
# every few seconds, and each text may cost a call to a hosted model.
_last_rivals: WeakKeyDictionary[Mesh, dict[tuple[int, str], list[Rival]]] = WeakKeyDictionary()


def _in_use(catalogue: Catalogue, id: str) -> list[Offer]:
    """The offers whose wording is matched, or all if there are none."""
    return matchable_offers(catalogue, catalogue.offers[id]) or catalogue.offers[id]


def _row(catalogue: Catalogue, id: str) -> SkillRow:
    offers, skills = catalogue.offers[id], [skill for _, skill in _in_use(catalogue, id)]
    return SkillRow(
        id=id,
        description=next((skill.description for skill in skills if skill.description), ""),
        effect=effect_of(offers),
        approval=needs_approval(offers),
        has_schema=any(skill.input_schema for skill in skills),
        peers=[peer.id for peer, _ in offers[:_PEERS_NAMED]],
        peer_count=len(offers),
        cost_usd=min(skill.cost_usd for skill in skills),
    )


def _mentions(offers: Sequence[Offer], words: str) -> bool:
    texts = (
        " ".join([peer.id, skill.id, skill.description, *skill.keywords, *skill.examples])
        for peer, skill in offers
    )
    return any(words in text.casefold() for text in texts)


async def listing(mesh: Mesh, search: SkillSearch) -> SkillList:
    _, catalogue, index = await mesh.registry.latest()
    offers, words = catalogue.offers, search.q.strip().casefold()
    ids = sorted(name for name in offers if not words or _mentions(offers[name], words))
    if words and offers:
        matches = await mesh.matcher.search(
            catalogue, index, search.q, allowed=None, limit=_FOUND_BY_MEANING
        )
        floor = catalogue.matching.threshold / 2
        ids += [one.intent for one in matches if one.confidence >= floor and one.intent not in ids]
    if search.effect:
        ids = [name for name in ids if effect_of(offers[name]) == search.effect]
    return SkillList(skills=[_row(catalogue, name) for name in ids[: search.limit]], total=len(ids))


async def _rivals(mesh: Mesh, snapshot: Snapshot, id: str, texts: Sequence[str]) -> list[Rival]:
    """The skills that matching would choose for this skill's own texts, if it were not there."""
    _, catalogue, index = snapshot
    others, rivals = catalogue.offers.keys() - {id}, dict[str, Rival]()
    for text in texts[:_TEXTS_TRIED] if others else ():
        for match in await mesh.matcher.search(catalogue, index, text, allowed=others, limit=3):
            known = rivals.get(match.intent)
            if match.confidence >= (known.confidence if known else catalogue.matching.threshold):
                effect = effect_of(catalogue.offers[match.intent])
                rivals[match.intent] = Rival(
                    id=match.intent, effect=effect, text=text, confidence=match.confidence
                )
    return sorted(rivals.values(), key=lambda rival: -rival.confidence)[:_RIVALS]


async def detail(mesh: Mesh, id: str) -> SkillDetail:
    snapshot = await mesh.registry.latest()
    catalogue = snapshot.catalogue
    if not (offers := catalogue.offers.get(id)):
        raise not_found("no_such_intent", "No peer offers this skill now.")

    def merged(field: str) -> list[str]:
        skills = (skill for _, skill in _in_use(catalogue, id))
        return list(dict.fromkeys(text for skill in skills for text in getattr(skill, field)))

    row, examples = _row(catalogue, id), merged("examples")
    shown = {offer.peer.id: offer for offer in offers[:_PEERS_SHOWN]}
    texts = [text for text in (row.description, *examples) if text] or [id]
    rivals = _last_rivals.get(mesh, {}).get((snapshot.version, id))
    if rivals is None:
        rivals = await _rivals(mesh, snapshot, id, texts)
        _last_rivals[mesh] = {(snapshot.version, id): rivals}
    traffic = await Traffic.read(mesh)
    return SkillDetail(
        **vars(row),
        input_schema=input_schema_of(catalogue, offers[0].skill),
        examples=examples,
        keywords=merged("keywords"),
        tags=merged("tags"),
        learned=catalogue.learned.get(id, []),
        overrides=[rule.phrase for rule in catalogue.matching.overrides if rule.intent == id],
        offers=[
            SkillPeer(
                status=status,
                effect=effect_at(*shown[status.peer]),
                cost_usd=shown[status.peer].skill.cost_usd,
                idempotent=shown[status.peer].skill.idempotent,
            )
            for status in await conditions_of(mesh, catalogue, traffic, list(shown))
        ],
        confused_with=rivals,
        notes=[note for offer in offers if (note := missing_effect(*offer))][:1],
    )
