"""Two peers that use one skill id for different things must not be each other's failover.

An operator who writes one id twice means it. A peer that names its own skills cannot know what
the id means here, so its description is compared with the others'.

- An id stays with an approved peer that has it. The newcomer is renamed; if an operator wrote the
  newcomer's skill, the change is refused instead.
- Renamed skills that describe the same thing share one id.
- A rename ends when the descriptions agree, or when an operator takes the other skill out. A peer
  that leaves by itself may be back, so its id does not pass to another meaning.
"""

from collections import defaultdict
from typing import Literal

from intentmesh_core.catalogue.cards import remote_name
from intentmesh_core.catalogue.catalogue import Catalogue, Offer, Peer
from intentmesh_core.catalogue.config import Skill
from intentmesh_core.model import limits
from intentmesh_core.model.errors import MeshError
from intentmesh_core.model.values import TRUST_SCORE
from intentmesh_core.text.filler import is_filler
from intentmesh_core.text.stems import stem
from intentmesh_core.text.words import terms

Likeness = Literal["same", "unclear", "different"]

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


def likeness(one: Skill, other: Skill) -> Likeness:
    if one.description and one.description == other.description:
        return "same"
    ours, theirs = _subject(one), _subject(other)
    fewest = min(len(ours), len(theirs))
    if len(ours & theirs) >= _SHARED * fewest:
        return "same" if fewest or ours == theirs else "unclear"
    return "different" if fewest >= 2 else "unclear"


def _own_id(peer: Peer, skill: Skill) -> str:
    return f"{peer.id}.{remote_name(skill)}"[: limits.ID_CHARS].strip()


def _named_id(peer: Peer, skill: Skill, catalogue: Catalogue) -> str:
    """The id that the skill would have without a clash."""
    if peer.skills_from == "operator" or not skill.remote_id:
        return skill.id
    first = skill.id.removesuffix(f".{skill.remote_id}")
    shared = first != skill.id and (peer.skills_from == "card" or first in catalogue.peer_by_id)
    return skill.remote_id if shared or skill.id == _own_id(peer, skill) else skill.id


def _claims(catalogue: Catalogue) -> dict[str, list[Offer]]:
    claims = defaultdict(list)
    for peer in catalogue.peers:
        for skill in peer.skills:
            claims[_named_id(peer, skill, catalogue)].append(Offer(peer, skill))
    return claims


def _approved(peer: Peer, catalogue: Catalogue) -> bool:
    floor = TRUST_SCORE[catalogue.policy.min_trust]
    return peer.trust != "unverified" or TRUST_SCORE[peer.trust] >= floor


def separate(before: Catalogue, after: Catalogue) -> Catalogue:
    """Settle each id whose claimants have changed, or raise `MeshError`."""
    earlier = _claims(before)
    moves: dict[str, dict[str, str]] = defaultdict(dict)
    for name, offers in _claims(after).items():
        if all(peer.skills_from == "operator" for peer, _ in offers):
            continue
        was = earlier.get(name, [])
        if {p.id: s for p, s in offers} == {p.id: s for p, s in was}:
            continue
        _refuse_takeover(name, offers, was, before)
        for listed, group in _groups(name, offers, was, after).items():
            for peer, skill in group:
                if skill.id != listed:
                    moves[peer.id][skill.id] = listed
    if not moves:
        return after
    return after.replace(peers=[_renamed(peer, moves.get(peer.id)) for peer in after.peers])


def _refuse_takeover(name: str, offers: list[Offer], was: list[Offer], before: Catalogue) -> None:
    live = {peer.id: skill for peer, skill in was if skill.id == name and _approved(peer, before)}
    holders = [offer for offer in offers if live.get(offer.peer.id) == offer.skill]
    if not holders or any(peer.skills_from == "operator" for peer, _ in holders):
        return
    held, meanings = {peer.id: skill for peer, skill in was}, [skill for _, skill in holders]
    for peer, skill in offers:
        written = peer.skills_from == "operator" and held.get(peer.id) != skill
        if written and _differs_from_all(skill, meanings):
            raise MeshError(
                "conflict",
                "skill_id_taken",
                f"{name!r} already means something else at {holders[0].peer.id}: "
                f"{meanings[0].description[:100]!r}. Nothing was changed. Give {peer.id}'s skill "
                f"another id, with `remote_id: {remote_name(skill)}` if it needs that name. If "
                "they are the same thing, leave its description out, or use that one.",
            )


def _groups(
    name: str, offers: list[Offer], was: list[Offer], after: Catalogue
) -> dict[str, list[Offer]]:
    """The claimants of one id, by the id that each is to be listed under."""
    held = {peer.id: skill for peer, skill in was}
    holders = [peer for peer, skill in was if skill.id == name]
    released = (
        bool(holders)
        and all(skill.id != name for _, skill in offers)
        and not any(_may_return(peer, after) for peer in holders)
    )

    def claim(offer: Offer) -> tuple[bool, ...]:
        peer, skill = offer
        written, approved = peer.skills_from == "operator", _approved(peer, after)
        known, unchanged = peer.id in held, held.get(peer.id) == skill
        return not written, not approved, not known, skill.id != name, not unchanged

    groups: dict[str, list[Offer]] = defaultdict(list)

    def listed_as(peer: Peer, skill: Skill) -> str:
        kept = [offer.skill for offer in groups[name]]
        settled = held.get(peer.id) == skill and _approved(peer, after)
        if skill.id == name and (peer.skills_from == "operator" or settled):
            return name
        if skill.id == name and kept and not _differs_from_all(skill, kept):
            return name
        for listed, group in groups.items():
            if any(likeness(skill, other) == "same" for _, other in group):
                return listed
        if not kept and (skill.id == name or released):
            return name
        return skill.id if skill.id not in groups else _own_id(peer, skill)

    for offer in sorted(offers, key=claim):
        groups[listed_as(*offer)].append(offer)
    return groups


def _may_return(holder: Peer, after: Catalogue) -> bool:
    """Whether callers used its skill, and it was the peer, not an operator, that withdrew it."""
    now = after.peer_by_id.get(holder.id)
    by_itself = holder.id in after.departed if now is None else now.skills_from != "operator"
    return by_itself and _approved(holder, after)


def _differs_from_all(skill: Skill, others: list[Skill]) -> bool:
    differs = False
    for other in others:
        verdict = likeness(skill, other)
        if verdict == "same":
            return False
        differs |= verdict == "different"
    return differs


def _renamed(peer: Peer, moves: dict[str, str] | None) -> Peer:
    if not moves:
        return peer
    skills: dict[str, Skill] = {}
    for skill in peer.skills:
        if listed := moves.get(skill.id):
            remote = None if listed == remote_name(skill) else remote_name(skill)
            skill = skill.model_copy(update={"id": listed, "remote_id": remote})
        skills.setdefault(skill.id, skill)
    return peer.model_copy(update={"skills": list(skills.values())})


def renames(before: Catalogue, after: Catalogue, *, changed: str) -> list[str]:
    """What a change to one peer did to the ids of other peers' skills."""
    notes = []
    for peer in after.peers:
        was = before.peer_by_id.get(peer.id)
        if was is None or peer.id == changed or was.skills == peer.skills:
            continue
        ids = {remote_name(skill): skill.id for skill in was.skills}
        notes += [
            f"{peer.id}'s skill {old!r} is now listed as {skill.id!r}."
            for skill in peer.skills
            if (old := ids.get(remote_name(skill), skill.id)) != skill.id
        ]
    return notes


def notes_on(peer: Peer, catalogue: Catalogue) -> list[str]:
    """What an operator should know of this peer's card and of the ids that it chose."""
    notes = [peer.problem] if peer.problem else []
    if required := peer.discovered.get("required_extensions"):
        notes.append(
            f"{peer.id} requires the A2A extensions {required}. Only an A2A caller can ask for "
            "those, so it may turn other callers away."
        )
    if peer.skills_from == "operator":
        return notes
    for skill in peer.skills:
        if (name := _named_id(peer, skill, catalogue)) != skill.id:
            holders = catalogue.offers.get(name)
            cause = f"{holders[0].peer.id} uses" if holders else "a peer that may return used"
            notes.append(
                f"{peer.id}'s skill {name!r} is listed as {skill.id!r}, because {cause} that id "
                "for something else. If they are the same, write this peer's skills in the config, "
                "without that description."
            )
            continue
        first = next((o for o in catalogue.offers[skill.id] if o.peer.id != peer.id), None)
        if first and likeness(skill, first.skill) != "same":
            notes.append(
                f"{peer.id} and {first.peer.id} both offer {skill.id!r} and so are each other's "
                "failover, but their descriptions do not show that it is the same thing."
            )
    return notes
