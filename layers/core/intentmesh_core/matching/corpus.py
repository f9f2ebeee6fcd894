"""The corpus: the texts that matching uses for each skill, taken from the peers that count."""

import hashlib
import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from itertools import islice
from typing import Any, NamedTuple

from pydantic_core import to_json

from intentmesh_core.catalogue.catalogue import Catalogue, Offer
from intentmesh_core.model.values import TRUST_SCORE
from intentmesh_core.text.words import spell_out

# Only the start of a longer description or example reaches the learned matcher.
LEARNED_CHARS = 2_000
# Raise this with any change to how texts become an index, so that stored indexes are rebuilt.
INDEX_FORMAT = 1
_SENTENCE_END = re.compile(r"(?<=[.!?])\s|[\n。]")
_MAX_SENTENCES = 6  # of one description
_FRAGMENT_CHARS = 8  # a piece this short, such as "Args:", is no sentence
_MAX_ARGUMENTS = 64
_COMMON_ARGUMENT = 0.1  # an argument that more than this share of skills take tells none apart


class SkillTexts(NamedTuple):
    """One skill id, merged over the peers that offer it."""

    id: str
    # What the learned matcher reads: the examples, then what the skill says of itself.
    texts: list[str]
    examples: int  # how many of `texts` are examples
    keywords: list[str]
    tags: list[str]
    input_types: list[str]
    descriptions: list[str]
    arguments: list[str]  # the names in its input schema
    peers: list[str]


def distinct(texts: Iterable[str]) -> list[str]:
    """Drop blank texts, and repeats that differ only in letter case or spacing."""
    kept: dict[str, str] = {}
    for text in texts:
        if cleaned := " ".join(text[:LEARNED_CHARS].split()):
            kept.setdefault(cleaned.casefold(), cleaned)
    return list(kept.values())


def matchable_offers(catalogue: Catalogue, offers: list[Offer]) -> list[Offer]:
    """The offers of one skill whose texts are used for matching: those of trusted peers.

    If there are none, untrusted peers that an operator added are used. The skill then still
    matches, so that a route can say why its peer is excluded.
    """
    floor = TRUST_SCORE[catalogue.policy.min_trust]
    trusted = [offer for offer in offers if TRUST_SCORE[offer.peer.trust] >= floor]
    return trusted or [offer for offer in offers if not offer.peer.self_registered]


def skill_texts(catalogue: Catalogue) -> list[SkillTexts]:
    """The skills that text can match, in the order in which the peers that count list them."""
    used = {name: matchable_offers(catalogue, offers) for name, offers in catalogue.offers.items()}
    order = dict.fromkeys(
        skill.id
        for peer in catalogue.peers
        for skill in peer.skills
        if any(skill is offer.skill for offer in used[skill.id])
    )
    arguments = {name: _argument_names(used[name]) for name in order}
    takers = Counter(argument for own in arguments.values() for argument in own)
    most = max(1, _COMMON_ARGUMENT * len(order))
    common = {argument for argument, count in takers.items() if count > most}
    return [
        _merge(name, used[name], catalogue.learned.get(name, []), arguments[name], common)
        for name in order
    ]


def fingerprint(skills: Sequence[SkillTexts]) -> str:
    """A hash of the indexed texts. Two catalogues with the same one can share an index."""
    indexed = [INDEX_FORMAT, [(skill.texts, skill.examples) for skill in skills]]
    return hashlib.sha256(to_json(indexed)).hexdigest()[:24]


def _argument_names(offers: list[Offer]) -> list[str]:
    """The first property names in the offers' input schemas, the outer ones first."""
    names: dict[str, None] = {}
    schemas: list[Any] = [skill.input_schema for _, skill in offers]
    for schema in schemas:  # the list grows as nested schemas are found
        if isinstance(schema, dict) and len(names) < _MAX_ARGUMENTS:
            schemas.append(schema.get("items"))
            if isinstance(properties := schema.get("properties"), dict):
                names |= dict.fromkeys(properties)
                schemas += properties.values()
    return [name[:LEARNED_CHARS] for name in islice(names, _MAX_ARGUMENTS)]


def _sentences(description: str) -> list[str]:
    """The first sentences of a description. Each is a text, since a request resembles just one."""
    pieces = distinct(_SENTENCE_END.split(description[:LEARNED_CHARS]))
    whole = [piece for piece in pieces if len(piece.encode()) > _FRAGMENT_CHARS]
    return (whole or pieces)[:_MAX_SENTENCES]


def _merge(
    name: str,
    offers: list[Offer],
    learned: list[str],
    arguments: list[str],
    common_arguments: Collection[str],
) -> SkillTexts:
    skills, spelt = [skill for _, skill in offers], spell_out(name)
    examples = distinct([*(text for skill in skills for text in skill.examples), *learned])
    keywords = distinct(word for skill in skills for word in skill.keywords)
    sentences = [text for skill in skills for text in _sentences(skill.description)]
    labels = [*sentences, spelt, *keywords]
    if not examples:
        # Two more texts stand in for examples: the id with its summary, and the arguments.
        labels += [f"{spelt}: {text}" for text in sentences[:1] if text.lower() != spelt]
        labels.append(spell_out(" ".join(a for a in arguments if a not in common_arguments)))
    return SkillTexts(
        name,
        distinct([*examples, *labels]) or [repr(name)],
        len(examples),
        keywords,
        distinct(tag for skill in skills for tag in skill.tags),
        distinct(kind for skill in skills for kind in skill.input_types),
        distinct(skill.description for skill in skills),
        arguments,
        [peer.id for peer, _ in offers],
    )
