"""What the catalogue takes from a peer's card (or manifest, or tool list), which is outside data.

A card supplies names and descriptions. It never sets trust, clearance, credentials or
`idempotent`, and once read it cannot move traffic to another origin.
"""

from collections.abc import Mapping, Sequence
from typing import Protocol

from intentmesh_core.catalogue.catalogue import Peer
from intentmesh_core.catalogue.config import PeerSpec, Skill
from intentmesh_core.model import limits
from intentmesh_core.model.addresses import origin
from intentmesh_core.model.config_values import url_problem
from intentmesh_core.model.errors import forbidden, invalid, too_large

# Limits on the skills that one peer lists for itself, so that no peer can fill the catalogue.
OWN_SKILLS = 2_000
OWN_SKILL_BYTES = 2 * limits.MIB

_NOT_THE_PEERS = ("id", "remote_id", "idempotent", "effect")


class Card(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def skills(self) -> Sequence[Skill]: ...
    @property
    def discovered(self) -> Mapping[str, str]: ...
    @property
    def health_url(self) -> str | None: ...


def lists_own_skills(spec: PeerSpec) -> bool:
    return spec.protocol_spec.discovery != "never" and not spec.skills


def has_card(peer: Peer) -> bool:
    """Whether the mesh reads a card from this peer.

    An A2A card also names the endpoint, so it is read even when an operator wrote the skills.
    """
    return peer.skills_from == "card" or peer.protocol_spec.discovery == "always"


def awaiting_card(spec: PeerSpec) -> Peer:
    """The catalogue's entry for what an operator wrote, before anything is read from the peer."""
    fields = {name: getattr(spec, name) for name in PeerSpec.model_fields}
    peer = Peer(**fields, skills_from="card" if lists_own_skills(spec) else "operator")
    return peer.model_copy(update={"unread": has_card(peer)})


def remote_name(skill: Skill) -> str:
    return skill.remote_id or skill.id


def own_skills(
    offered: Sequence[Skill], current: Sequence[Skill], also_keep: Sequence[str] = ()
) -> list[Skill]:
    """The skills that a peer lists, each keeping its id and what only an operator may set.

    Its price, its quality and the fields in `also_keep` are kept too, unless the peer gives them.
    An `effect` from the peer is stored as `own_effect`.
    """
    size = sum(len(skill.model_dump_json(exclude_defaults=True)) for skill in offered)
    if len(offered) > OWN_SKILLS or size > OWN_SKILL_BYTES:
        raise too_large(
            f"A peer may list {OWN_SKILLS:,} skills in {OWN_SKILL_BYTES // limits.MIB} MiB at "
            "most. An operator can write more in the config."
        )
    known = {remote_name(skill): skill for skill in current}
    skills: dict[str, Skill] = {}
    for skill in offered:
        kept: dict[str, object] = {"idempotent": False, "effect": None}
        if previous := known.get(remote_name(skill)):
            kept = {name: getattr(previous, name) for name in _NOT_THE_PEERS}
            kept["approval"] = previous.approval or skill.approval
            kept |= {
                name: getattr(previous, name)
                for name in ("cost_usd", "quality", *also_keep)
                if name not in skill.model_fields_set
            }
        skill = skill.model_copy(update=kept | {"own_effect": skill.effect or skill.own_effect})
        skills.setdefault(skill.id, skill)
    return list(skills.values())


def with_withdrawn(before: Peer, after: Peer) -> Peer:
    """`after`, remembering the skills that it no longer offers."""
    offered = {remote_name(skill) for skill in after.skills}
    settings = (*_NOT_THE_PEERS, "approval", "cost_usd", "quality")
    withdrawn = [
        Skill(**{name: getattr(skill, name) for name in settings})
        for skill in (*before.withdrawn, *before.skills)
        if remote_name(skill) not in offered
    ]
    return after.model_copy(update={"withdrawn": withdrawn[-OWN_SKILLS:]})


def _origins(discovered: Mapping[str, str]) -> set[str]:
    return {origin(value) for value in discovered.values() if not url_problem(value)}


def with_card(peer: Peer, card: Card) -> Peer:
    """The peer as its card now describes it, or `MeshError` if the card cannot be accepted."""
    own_origin = "" if peer.command else origin(peer.url)
    if peer.discovered and _origins(card.discovered) - _origins(peer.discovered) - {own_origin}:
        raise forbidden(
            "origin_changed",
            f"The card of {peer.id!r} now points to another origin, so the last one stays in use. "
            f"An operator accepts the move with `intentmesh peers refresh {peer.id}`.",
        )
    update: dict[str, object] = {
        "name": peer.name or card.name[: limits.ID_CHARS],
        "discovered": dict(card.discovered),
        "unread": False,
        "problem": None,
    }
    if peer.skills_from == "card":
        if not card.skills:
            raise invalid("no_skills", f"{peer.id!r} lists no skills. Write its `skills` yourself.")
        known = [*peer.withdrawn, *peer.skills]
        update["skills"] = own_skills(card.skills, known, ("keywords", "examples"))
    health_url = card.health_url or ""
    if not peer.health_url and not url_problem(health_url) and origin(health_url) == own_origin:
        update["health_url"] = health_url
    return peer.model_copy(update=update)
