"""Skills that text cannot tell apart."""

import numpy as np

from intentmesh_core.catalogue.catalogue import Catalogue
from intentmesh_core.matching.corpus import skill_texts
from intentmesh_core.matching.learned.lexicon import Lexicon
from intentmesh_core.text.words import spell_out

_CONFUSABLE_COSINE = 0.85
_MAX_PAIRS = 100


def confusable(catalogue: Catalogue) -> list[tuple[str, str]]:
    """Pairs of skills whose descriptions, examples and keywords are nearly the same."""
    skills = skill_texts(catalogue)
    if len(skills) < 2:
        return []
    merged = []
    for skill in skills:
        texts = [*skill.texts[: skill.examples], *skill.descriptions, *skill.keywords]
        merged.append(" ".join(texts) or spell_out(skill.id))
    lexicon = Lexicon.build(merged, np.arange(len(merged) + 1))
    pairs = []
    for at, skill in enumerate(skills):
        for earlier in np.flatnonzero(lexicon.compare_row(at)[:at] > _CONFUSABLE_COSINE)[:1]:
            pairs.append((skills[earlier].id, skill.id))
        if len(pairs) == _MAX_PAIRS:
            break
    return pairs
