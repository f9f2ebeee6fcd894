"""The corpus: the texts that matching uses for each skill, taken from the peers that count."""

import hashlib
import re
from collections import Counter
from collections.abc import Collection, Iterable
from itertools import chain, islice
from typing import Any, NamedTuple

from pydantic_core import to_json

from intentmesh_core.catalogue.catalogue import Catalogue, Offer, Peer
from intentmesh_core.model.decimals import collector_paused
from intentmesh_core.model.values import TRUST_SCORE
from intentmesh_core.text.words import spell_out

# Only the start of a longer description or example reaches the learned matcher.
LEARNED_CHARS = 2_000
# Raise this with any change to how texts become an index, so that stored indexes are rebuilt.
INDEX_FORMAT = 1
DIGEST_BYTES = 8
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
    digest: bytes  # of all that an index holds of it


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
    trusted = [offer for offer in offers if _is_trusted(catalogue, offer.peer)]
    return trusted or [offer for offer in offers if not offer.peer.self_registered]


def _is_trusted(catalogue: Catalogue, peer: Peer) -> bool:
    return TRUST_SCORE[peer.trust] >= TRUST_SCORE[catalogue.policy.min_trust]


def _matchable_ids(catalogue: Catalogue) -> dict[str, None]:
    """The skills with `matchable_offers`, in the order in which those offers are listed."""
    ids: list[str] = []
    for peer in catalogue.peers:
        if _is_trusted(catalogue, peer):
            ids += [skill.id for skill in peer.skills]
        elif not peer.self_registered:
            ids += [
                skill.id
                for skill in peer.skills
                if not any(_is_trusted(catalogue, one) for one, _ in catalogue.offers[skill.id])
            ]
    return dict.fromkeys(ids)


def _changed_ids(before: Catalogue, after: Catalogue) -> set[str]:
    """The skills whose offers or accepted examples may differ between two catalogues."""
    same = {*map(id, before.peers)} & {*map(id, after.peers)}
    was, now = ([id(peer) for peer in one.peers if id(peer) in same] for one in (before, after))
    if was != now or before.policy.min_trust != after.policy.min_trust:
        same = set()
    changed = [peer for peer in (*before.peers, *after.peers) if id(peer) not in same]
    return {skill.id for peer in changed for skill in peer.skills} | {
        name
        for name in before.learned | after.learned
        if before.learned.get(name) != after.learned.get(name)
    }


class Corpus:
    """The skills that text can match. Those that `earlier` has unchanged are not read again."""

    @collector_paused()
    def __init__(self, catalogue: Catalogue, earlier: "Corpus | None" = None) -> None:
        def offers(name: str) -> list[Offer]:
            own = catalogue.offers[name]
            return own if len(own) == 1 else matchable_offers(catalogue, own)

        self.catalogue, order = catalogue, _matchable_ids(catalogue)
        kept: dict[str, SkillTexts] = earlier._by_id.copy() if earlier else {}
        for name in _changed_ids(earlier.catalogue, catalogue) if earlier else ():
            kept.pop(name, None)
        arguments = {name: _argument_names(offers(name)) for name in order if name not in kept}
        takers = Counter(chain(*arguments.values(), *(one.arguments for one in kept.values())))
        most = max(1, _COMMON_ARGUMENT * len(order))
        self._common: set[str] = {name for name, count in takers.items() if count > most}
        if earlier and (moved := self._common ^ earlier._common):
            arguments |= {
                one.id: one.arguments for one in kept.values() if moved & {*one.arguments}
            }
        for name, own in arguments.items():
            learned = catalogue.learned.get(name, [])
            kept[name] = _merge(name, offers(name), learned, own, self._common)
        self._by_id: dict[str, SkillTexts] = kept
        self.skills = [kept[name] for name in order]
        self.texts = sum([len(skill.texts) for skill in self.skills])
        # Two catalogues with the same fingerprint can share an index.
        digests = b"".join([skill.digest for skill in self.skills])
        self.fingerprint = hashlib.sha256(digests).hexdigest()[:32]

    def has_fingerprint(self, fingerprint: str) -> bool:
        if not is_early_fingerprint(fingerprint):
            return fingerprint == self.fingerprint
        indexed = [INDEX_FORMAT, [(skill.texts, skill.examples) for skill in self.skills]]
        return hashlib.sha256(to_json(indexed)).hexdigest().startswith(fingerprint)


def is_early_fingerprint(fingerprint: str) -> bool:
    """Whether it names an index of an earlier release, which lacks the skills' digests."""
    return len(fingerprint) == 24


def skill_texts(catalogue: Catalogue) -> list[SkillTexts]:
    return Corpus(catalogue).skills


def _argument_names(offers: list[Offer]) -> list[str]:
    """The first property names in the offers' input schemas, the outer ones first."""
    names: dict[str, None] = {}
    schemas: list[Any] = [skill.input_schema for _, skill in offers if skill.input_schema]
    if not schemas:
        return []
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
    examples = distinct([text for skill in skills for text in skill.examples] + learned)
    keywords = distinct([word for skill in skills for word in skill.keywords])
    sentences = [text for skill in skills for text in _sentences(skill.description)]
    labels = [*sentences, spelt, *keywords]
    if not examples:
        # Two more texts stand in for examples: the id with its summary, and the arguments.
        labels += [f"{spelt}: {text}" for text in sentences[:1] if text.lower() != spelt]
        labels.append(spell_out(" ".join(a for a in arguments if a not in common_arguments)))
    seen = set(map(str.casefold, examples))
    texts = examples + [text for text in distinct(labels) if text.casefold() not in seen]
    texts = texts or [repr(name)]
    descriptions = distinct([skill.description for skill in skills])
    peers = [peer.id for peer, _ in offers]
    indexed = to_json([INDEX_FORMAT, name, texts, len(examples), descriptions, arguments, peers])
    return SkillTexts(
        name,
        texts,
        len(examples),
        keywords,
        distinct([tag for skill in skills for tag in skill.tags]),
        distinct([kind for skill in skills for kind in skill.input_types]),
        descriptions,
        arguments,
        peers,
        hashlib.sha256(indexed).digest()[:DIGEST_BYTES],
    )
