"""A peer cannot promote itself: what it changes in its own skills waits for an operator.

The approved skills stay in use meanwhile. Taking a skill away, or making it stricter, applies at
once. Only a `trusted` peer that an operator added may change its card or tool list freely.
"""

from pydantic_core import to_json

from intentmesh_core.catalogue.cards import remote_name, with_withdrawn
from intentmesh_core.catalogue.catalogue import Catalogue, Peer, PendingSkill
from intentmesh_core.catalogue.changes import Change
from intentmesh_core.catalogue.config import Skill
from intentmesh_core.catalogue.pools import notes_on_ids
from intentmesh_core.model.digests import short_digest
from intentmesh_core.model.errors import wrong_state
from intentmesh_core.model.values import EFFECT_RANK, TRUST_SCORE, TrustLevel
from intentmesh_core.policy.effects import effect_at

_REVISION_CHARS = 16


def after_card(stored: Peer, read: Peer, catalogue: Catalogue) -> Peer:
    """The entry to store when a card has turned `stored` into `read`."""
    if read.skills_from != "card":
        return read
    first_read = stored.unread and not (stored.skills or stored.withdrawn)
    trusted = TRUST_SCORE[stored.trust] >= TRUST_SCORE["trusted"]
    if not stored.self_registered and (first_read or trusted):
        return with_withdrawn(stored, read.model_copy(update={"pending": [], "rejected": False}))
    return after_registration(stored, read, catalogue)


def after_registration(stored: Peer, offered: Peer, catalogue: Catalogue) -> Peer:
    """The entry to store when a peer asks to have the skills in `offered`."""
    if stored.self_registered and catalogue.awaits_approval(stored):
        # Nothing of it is in use, and its approval will cover the whole entry.
        return offered.model_copy(update={"pending": [], "rejected": False})
    approved = {remote_name(skill): skill for skill in stored.skills}
    skills, pending = [], []
    for skill in offered.skills:
        in_use = approved.get(remote_name(skill))
        if in_use is None:
            pending.append(PendingSkill(skill=skill))
            continue
        in_use = in_use.model_copy(update=_stricter_fields(stored, in_use, skill))
        skills.append(in_use)
        if fields := [name for name, value in skill if value != getattr(in_use, name)]:
            pending.append(PendingSkill(skill=skill, fields=fields))
    held = offered.model_copy(update={"skills": skills, "pending": pending})
    rejected = stored.rejected and _changes(held) == _changes(stored)
    return with_withdrawn(stored, held.model_copy(update={"rejected": rejected}))


def _stricter_fields(peer: Peer, in_use: Skill, offered: Skill) -> dict[str, object]:
    def rank(skill: Skill) -> int:
        return EFFECT_RANK[effect_at(peer, skill.model_copy(update={"effect": None}))]

    fields: dict[str, object] = {"approval": in_use.approval or offered.approval}
    if offered.own_effect == "destructive" or rank(offered) > rank(in_use):
        fields["own_effect"] = offered.own_effect
    return fields


def _changes(peer: Peer) -> list[Change]:
    """The pending changes. No value is cut short, since an operator must see all of it."""
    in_use = {remote_name(skill): skill for skill in peer.skills}
    changes = []
    for change in peer.pending:
        skill, approved = change.skill, in_use.get(remote_name(change.skill))
        path = f"skills.{(approved or skill).id}"
        if not change.fields:
            whole = skill.model_dump(exclude_defaults=True, exclude={"id"})
            changes.append(Change(op="add", path=path, after=to_json(whole).decode()))
        for name in change.fields if approved else ():
            before, after = (to_json(getattr(one, name)).decode() for one in (approved, skill))
            changes.append(Change(op="change", path=f"{path}.{name}", before=before, after=after))
    return sorted(changes, key=lambda change: change.path)


def pending_changes(peer: Peer) -> list[Change]:
    """What waits for an operator's decision."""
    return [] if peer.rejected else _changes(peer)


def revision(peer: Peer) -> str:
    """A digest of what an operator approves. It changes when the peer changes any of that."""
    shown = [peer.url, peer.protocol, peer.skills, pending_changes(peer)]
    return short_digest(to_json(shown))[:_REVISION_CHARS]


def _check_revision(peer: Peer, seen: str | None) -> None:
    if seen not in (None, revision(peer)):
        raise wrong_state(
            "peer_changed",
            f"{peer.id} has changed since you looked, so nothing was done. Look at it again.",
        )


def approved(peer: Peer, catalogue: Catalogue, seen: str | None) -> Peer:
    """Accept the pending changes, and give a newcomer the lowest trust that gets work.

    `seen` is the revision that the operator looked at. The private-address check stays on.
    """
    _check_revision(peer, seen)
    if pending_changes(peer):
        peer = _with_pending_applied(peer)
        if not catalogue.awaits_approval(peer):
            return peer
    levels: list[TrustLevel] = [peer.trust, catalogue.policy.min_trust, "provisionally-trusted"]
    return peer.model_copy(update={"trust": max(levels, key=TRUST_SCORE.__getitem__)})


def _with_pending_applied(peer: Peer) -> Peer:
    skills = list(peer.skills)
    places = {remote_name(skill): place for place, skill in enumerate(skills)}
    for change in peer.pending:
        place = places.get(remote_name(change.skill))
        if place is not None:
            values = {name: getattr(change.skill, name) for name in change.fields}
            skills[place] = skills[place].model_copy(update=values)
        elif not change.fields:
            skills.append(change.skill)
    return with_withdrawn(peer, peer.model_copy(update={"skills": skills, "pending": []}))


def rejected(peer: Peer, catalogue: Catalogue, seen: str | None) -> Peer:
    """Deny a newcomer, or turn the pending changes down.

    Those are not shown again while the peer offers the same.
    """
    _check_revision(peer, seen)
    if catalogue.awaits_approval(peer):
        return peer.model_copy(update={"trust": "denied"})
    if not pending_changes(peer):
        raise wrong_state(
            "nothing_pending",
            f"{peer.id} has no change that waits. To turn a peer away, remove it or deny it.",
        )
    return peer.model_copy(update={"rejected": True})


def notes_on(peer: Peer, catalogue: Catalogue, *, in_review: bool = False) -> list[str]:
    """What an operator should know of this peer's card, its skills' ids and its changes.

    One who has the peer `in_review` is not told how to approve it.
    """
    notes = [peer.problem] if peer.problem else []
    if required := peer.discovered.get("required_extensions"):
        notes.append(
            f"{peer.id} requires the A2A extensions {required}. Only an A2A caller can ask for "
            "those, so it may turn other callers away."
        )
    if pending_changes(peer) and not in_review:
        notes.append(
            f"{peer.id} has changed its skills. The approved ones stay in use until an operator "
            f"runs `intentmesh peers approve {peer.id}`."
        )
    elif peer.rejected:
        notes.append(f"{peer.id}'s latest changes were rejected. Its approved skills stay in use.")
    return notes + notes_on_ids(peer, catalogue)
