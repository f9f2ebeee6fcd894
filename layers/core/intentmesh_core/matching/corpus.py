"""The corpus: the texts that matching uses for each skill, taken from the peers that count."""

import hashlib
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from pydantic_core import to_json

from intentmesh_core.catalogue.catalogue import Catalogue, Offer
from intentmesh_core.catalogue.config import Skill
from intentmesh_core.model.values import TRUST_SCORE
from intentmesh_core.text.words import spell_out

# Only the start of a longer description or example reaches the learned matcher.
LEARNED_CHARS = 2_000
# Raise this with any change to how texts become an index, so that stored indexes are rebuilt.
INDEX_FORMAT = 1


class SkillTexts(NamedTuple):
    """One skill id, merged over the peers that offer it."""

    id: str
    # What the learned matcher reads: the examples, then the descriptions, the id and the keywords.
    texts: list[str]
    examples: int  # how many of `texts` are examples
    keywords: list[str]
    tags: list[str]
    input_types: list[str]


def distinct(texts: Iterable[str]) -> list[str]:
    """Drop blank texts, and repeats that differ only in letter case or spacing."""
    kept: dict[str, str] = {}
    for text in texts:
        if cleaned := " ".join(text[:LEARNED_CHARS].split()):
            kept.setdefault(cleaned.casefold(), cleaned)
    return list(kept.values())


def matchable_offers(catalogue: Catalogue, offers: list[Offer]) -> list[Skill]:
    """The offers of one skill whose texts are used for matching: those of trusted peers.

    If there are none, untrusted peers that an operator added are used. The skill then still
    matches, so that a route can say why its peer is excluded.
    """
    floor = TRUST_SCORE[catalogue.policy.min_trust]
    trusted = [skill for peer, skill in offers if TRUST_SCORE[peer.trust] >= floor]
    return trusted or [skill for peer, skill in offers if not peer.self_registered]


def skill_texts(catalogue: Catalogue) -> list[SkillTexts]:
    """The skills that text can match, in the order in which the peers that count list them."""
    used = {name: matchable_offers(catalogue, offers) for name, offers in catalogue.offers.items()}
    order = dict.fromkeys(
        skill.id
        for peer in catalogue.peers
        for skill in peer.skills
        if any(skill is offered for offered in used[skill.id])
    )
    return [_merge(name, used[name], catalogue.learned.get(name, [])) for name in order]


def fingerprint(skills: Sequence[SkillTexts]) -> str:
    """A hash of the indexed texts. Two catalogues with the same one can share an index."""
    indexed = [INDEX_FORMAT, [(skill.texts, skill.examples) for skill in skills]]
    return hashlib.sha256(to_json(indexed)).hexdigest()[:24]


def _merge(name: str, skills: list[Skill], learned: list[str]) -> SkillTexts:
    examples = distinct([*(text for skill in skills for text in skill.examples), *learned])
    keywords = distinct(word for skill in skills for word in skill.keywords)
    labels = [*(skill.description for skill in skills), spell_out(name), *keywords]
    return SkillTexts(
        name,
        distinct([*examples, *labels]) or [repr(name)],
        len(examples),
        keywords,
        distinct(tag for skill in skills for tag in skill.tags),
        distinct(kind for skill in skills for kind in skill.input_types),
    )
