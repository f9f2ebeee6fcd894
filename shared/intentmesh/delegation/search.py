"""Finding skills: those that a caller may use, and the ones among them that fit some words."""

from typing import Annotated
from weakref import WeakKeyDictionary

from pydantic import BaseModel, Field, StringConstraints

from intentmesh.mesh import Mesh
from intentmesh_core.catalogue.catalogue import Catalogue
from intentmesh_core.catalogue.config import Caller, Skill
from intentmesh_core.model import limits
from intentmesh_core.model.answer import Found
from intentmesh_core.policy import trust
from intentmesh_core.policy.confirmation import choice_of

USUAL_LIMIT = 5
LARGEST_LIMIT = 50
_CALLERS_KEPT = 64

Words = Annotated[
    str, StringConstraints(strip_whitespace=True, min_length=1, max_length=limits.TEXT_CHARS)
]
Limit = Annotated[int, Field(ge=1, le=LARGEST_LIMIT)]


class SkillSearch(BaseModel, extra="forbid", defer_build=True):
    text: Words = Field(description="What is needed, in plain words.")
    limit: Limit | None = Field(default=None, description=f"By default {USUAL_LIMIT}.")


# For each mesh, its latest catalogue and the skills that its recent callers may use.
_usable: WeakKeyDictionary[Mesh, tuple[Catalogue, dict[object, dict[str, Skill]]]] = (
    WeakKeyDictionary()
)


def usable_skills(mesh: Mesh, catalogue: Catalogue, caller: Caller) -> dict[str, Skill]:
    """The skills that the caller may use, by id. Screening a large catalogue is slow, so the
    result is kept until the catalogue changes, and shared by callers with the same rights."""
    trust.check_not_denied(catalogue, caller)
    if mesh not in _usable or _usable[mesh][0] is not catalogue:
        _usable[mesh] = catalogue, {}
    kept = _usable[mesh][1]
    own_peer = caller.id if caller.id in catalogue.peer_by_id else None
    rights = own_peer, None if caller.allow is None else tuple(caller.allow)
    if rights not in kept:
        if len(kept) >= _CALLERS_KEPT:
            del kept[next(iter(kept))]
        kept[rights] = {skill.id: skill for skill in trust.usable_skills(catalogue, caller)}
    return kept[rights]


async def search(mesh: Mesh, caller: Caller, asked: SkillSearch) -> Found:
    """Rank the skills that the caller may use. Nothing is sent, counted or stored."""
    snapshot = await mesh.registry.current()
    catalogue = snapshot.catalogue
    usable = usable_skills(mesh, catalogue, caller)
    matches = await mesh.matcher.search(
        catalogue,
        snapshot.index,
        asked.text,
        allowed=None if len(usable) == len(catalogue.offers) else usable.keys(),
        limit=asked.limit or USUAL_LIMIT,
    )
    return Found(
        skills=[choice_of(catalogue, usable[match.intent], match.confidence) for match in matches]
    )
