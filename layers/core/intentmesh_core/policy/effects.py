"""What a skill changes when it runs, which decides whether the mesh may run it on a guess."""

from collections.abc import Iterable

from intentmesh_core.catalogue.catalogue import Offer
from intentmesh_core.catalogue.config import PeerSpec, Skill
from intentmesh_core.model.values import EFFECT_RANK, EffectName


def declared_effect(peer: PeerSpec, skill: Skill) -> EffectName | None:
    """What the operator wrote on the skill, else what it says of itself, else the peer's."""
    return skill.effect or skill.own_effect or peer.effect


def effect_at(peer: PeerSpec, skill: Skill) -> EffectName:
    """The skill's effect at one peer."""
    default: EffectName = "read" if peer.protocol_spec.reads_words else "destructive"
    return declared_effect(peer, skill) or default


def effect_of(offers: Iterable[Offer]) -> EffectName:
    """A skill's effect in the mesh: the strictest among the peers that offer it."""
    effects = (effect_at(peer, skill) for peer, skill in offers)
    return max(effects, key=EFFECT_RANK.__getitem__, default="destructive")


def needs_approval(offers: Iterable[Offer]) -> bool:
    """Whether a person must approve each call. One peer that asks for it is enough."""
    return any(skill.approval for _, skill in offers)


def missing_effect(peer: PeerSpec, skill: Skill) -> str | None:
    """Advice for a skill that is `destructive` only because no one has declared its effect."""
    if declared_effect(peer, skill) or peer.protocol_spec.reads_words:
        return None
    return (
        f"{skill.id!r} at {peer.id} declares no effect, so it counts as destructive, and text "
        "alone gets `confirm`. If it changes nothing, add `effect: read` to it or to its peer; "
        "otherwise add `effect: write` or `effect: destructive`."
    )
