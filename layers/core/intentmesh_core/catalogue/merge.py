"""Applying a file to a running catalogue: the file wins only where it changed.

Three versions take part: `base`, the file as last applied; `new`, the file now; and `current`,
the catalogue, which also holds registrations and operators' changes.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from intentmesh_core.catalogue.cards import awaiting_card, lists_own_skills
from intentmesh_core.catalogue.catalogue import Catalogue, MeshFile, Peer, Settings
from intentmesh_core.catalogue.config import PeerSpec, SecretRef, Section, Skill

Spec = TypeVar("Spec", PeerSpec, Skill)
Held = TypeVar("Held", Peer, Skill)

# What an operator decided about a peer before the file named it.
_DECISIONS = ("trust", "clearance", "drained", "max_concurrency")


def merge(base: MeshFile, new: MeshFile, current: Catalogue) -> Catalogue:
    fields = _fields(base, new, current, Settings)
    peers = _entries(base.peers, new.peers, current.peers, _peer)
    present = {peer.id for peer in peers}
    departed = {name: peer for name, peer in current.departed.items() if name not in present}
    return current.replace(**fields, peers=peers, departed=departed)


def _fields(base: Section, new: Section, current: Section, shape: type[Section]) -> dict[str, Any]:
    fields = {}
    for name in shape.model_fields:
        was, now, held = getattr(base, name), getattr(new, name), getattr(current, name)
        # A credential is one value: half of one and half of another would be neither.
        if not isinstance(now, SecretRef) and all(isinstance(v, Section) for v in (was, now, held)):
            fields[name] = type(now)(**_fields(was, now, held, type(now)))
        else:
            # Writing out a default, as in `drained: false`, is a new value too.
            written = name in new.model_fields_set and name not in base.model_fields_set
            fields[name] = now if written or now != was else held
    return fields


def _entries(
    base: Sequence[Spec],
    new: Sequence[Spec],
    current: Sequence[Held],
    combine: Callable[[Spec | None, Spec, Held | None], Held],
) -> list[Held]:
    """The file's entries in its order, then those that it never had."""
    before = {entry.id: entry for entry in base}
    held = {entry.id: entry for entry in current}
    merged = []
    for entry in new:
        was, now = before.get(entry.id), held.pop(entry.id, None)
        # An entry that was removed from the running mesh returns only when the file changes it.
        if now is not None or was != entry:
            merged.append(combine(was, entry, now))
    return merged + [entry for entry in held.values() if entry.id not in before]


def _skill(base: Skill | None, new: Skill, current: Skill | None) -> Skill:
    if base is None or current is None:
        return new
    fields = _fields(base, new, current, Skill)
    return current if fields == dict(current) else Skill(**fields)


def _peer(base: PeerSpec | None, new: PeerSpec, current: Peer | None) -> Peer:
    if current is None:
        return awaiting_card(new)
    if base is None or (current.self_registered and base != new):
        # The trust that the file gives is for the address and skills that the file gives.
        names = (*_DECISIONS, "auth") if current.url == new.url else _DECISIONS
        kept = {name: getattr(current, name) for name in names if name not in new.model_fields_set}
        return awaiting_card(new.model_copy(update=kept))
    fields = _fields(base, new, current, PeerSpec)
    if (new.url, new.protocol) != (base.url, base.protocol):
        fields |= {"url": new.url, "protocol": new.protocol, "health_url": new.health_url}
    moved = (fields["url"], fields["protocol"]) != (current.url, current.protocol)
    relisted = lists_own_skills(base) != lists_own_skills(new)
    was_read = current.skills_from == "card"
    if relisted or (was_read and (base.skills != new.skills or base.protocol != new.protocol)):
        return awaiting_card(PeerSpec(**fields | {"skills": new.skills}))
    fields["skills"] = _entries(base.skills, new.skills, current.skills, _skill)
    if moved:
        fresh = awaiting_card(PeerSpec(**fields))
        return fresh.model_copy(update={"skills_from": current.skills_from})
    return current.model_copy(update=fields)
