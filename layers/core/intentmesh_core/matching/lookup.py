"""From a name that a caller gave as `intent` to a skill id."""

from intentmesh_core.catalogue.catalogue import Catalogue
from intentmesh_core.matching.corpus import matchable_offers
from intentmesh_core.text.words import fold


def resolve_intent(catalogue: Catalogue, name: str) -> str | None:
    """The skill id that `name` stands for, or None if there is none or it is ambiguous.

    An exact id comes first, then an id in another letter case, then a keyword.
    """
    if name in catalogue.offers:
        return name
    wanted = fold(name).split()
    by_id, by_keyword = [], []
    for skill_id, offers in catalogue.offers.items():
        skills = [skill for _, skill in matchable_offers(catalogue, offers)]
        if skills and fold(skill_id).split() == wanted:
            by_id.append(skill_id)
        if any(fold(word).split() == wanted for skill in skills for word in skill.keywords):
            by_keyword.append(skill_id)
    found = by_id or by_keyword
    return found[0] if wanted and len(found) == 1 else None
