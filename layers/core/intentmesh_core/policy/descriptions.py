"""Whether two descriptions seem to be of different things. This only ever causes a warning."""

from intentmesh_core.catalogue.config import Skill
from intentmesh_core.text.filler import is_filler
from intentmesh_core.text.stems import stem
from intentmesh_core.text.words import terms

_SHARED = 0.2  # of the shorter description's words
_OF_ANY_SKILL = frozenset(
    ("agent", "based", "provi", "reque", "retur", "servi", "skill", "tool", "use", "user", "using")
)


def _stems(text: str) -> set[str]:
    words = (word for word in terms(text) if word.isalpha() and not is_filler(word))
    return {stem(word.removesuffix("s")) for word in words} - _OF_ANY_SKILL


def _subject(skill: Skill) -> set[str]:
    """What the skill is about, leaving out the id, which both sides share."""
    text = " ".join([skill.description, *skill.examples, *skill.keywords, *skill.tags])
    return _stems(text) - _stems(skill.id)


def described_differently(one: Skill, other: Skill) -> bool:
    if one.description and one.description == other.description:
        return False
    ours, theirs = _subject(one), _subject(other)
    fewest = min(len(ours), len(theirs))
    return fewest >= 2 and len(ours & theirs) < _SHARED * fewest
