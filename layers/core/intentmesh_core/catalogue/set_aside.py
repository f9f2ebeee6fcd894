"""Keeps what operators changed on an entry while the file leaves it, or a part of it, out.

A file can lose an entry by accident, as when it is cut short. What returns is then merged as if it
had never been away, so that a drain or a `denied` still holds.
"""

from pydantic_core import to_json

from intentmesh_core.catalogue.cards import awaiting_card, has_card
from intentmesh_core.catalogue.catalogue import Peer, SetAside
from intentmesh_core.catalogue.config import PeerSpec
from intentmesh_core.model import limits

KEPT_BYTES = 4 * limits.MIB  # past this, those that were set aside first are forgotten


def _lacks_part_of(entry: PeerSpec | None, earlier: PeerSpec) -> bool:
    if entry is None:
        return True
    if entry is earlier:
        return False
    skills = {skill.id for skill in earlier.skills} - {skill.id for skill in entry.skills}
    return bool(skills or earlier.model_fields_set - entry.model_fields_set)


def _entry(kept: SetAside) -> PeerSpec:
    return PeerSpec.model_validate_json(kept.entry)


def updated(
    set_aside: dict[str, SetAside],
    base: list[PeerSpec],
    new: list[PeerSpec],
    current: dict[str, Peer],
) -> dict[str, SetAside]:
    """What is set aside once the file has gone from the entries in `base` to those in `new`."""
    entries = {entry.id: entry for entry in new}
    kept = {
        id: old for id, old in set_aside.items() if _lacks_part_of(entries.get(id), _entry(old))
    }
    added = False
    for entry in base:
        peer = current.get(entry.id)
        if peer is None or not _lacks_part_of(entries.get(entry.id), entry):
            continue
        if earlier := kept.pop(entry.id, None):
            entry, peer = _with_parts(earlier, _entry(earlier), entry, peer)
        if peer.model_copy(update={"batch": 0}) != awaiting_card(entry):
            text = to_json(entry.model_dump(exclude_unset=True)).decode()
            kept[entry.id], added = SetAside(entry=text, peer=peer), True
    return _newest(kept) if added else kept


def _newest(set_aside: dict[str, SetAside]) -> dict[str, SetAside]:
    sizes = {id: len(kept.model_dump_json(exclude_defaults=True)) for id, kept in set_aside.items()}
    total = sum(sizes.values())
    for id, size in sizes.items():
        if total <= KEPT_BYTES:
            break
        del set_aside[id]
        total -= size
    return set_aside


def restored(
    kept: SetAside, base: PeerSpec | None, new: PeerSpec, current: Peer | None
) -> tuple[PeerSpec | None, Peer | None]:
    """The last applied entry and the stored peer, with what `new` brings back."""
    if base is not None:
        return (base, None) if current is None else _with_parts(kept, new, base, current)
    if current is not None and not current.self_registered:
        return base, current  # an operator has added a peer of this id since
    return _entry(kept), kept.peer.model_copy(update={"unread": has_card(kept.peer)})


def _with_parts(
    kept: SetAside, wanted: PeerSpec, base: PeerSpec, current: Peer
) -> tuple[PeerSpec, Peer]:
    """Put back the fields and skills that `wanted` has and `base` lacks."""
    entry = _entry(kept)
    names = (wanted.model_fields_set & entry.model_fields_set) - base.model_fields_set - {"skills"}
    in_base = {name: getattr(entry, name) for name in names}
    # Leave a field that an operator has changed again meanwhile.
    stored = {
        name: getattr(kept.peer, name)
        for name in names
        if getattr(current, name) == getattr(base, name)
    }
    ids = {skill.id for skill in wanted.skills} - {s.id for s in (*base.skills, *current.skills)}
    if ids and current.skills_from != "card":
        in_base["skills"] = [*base.skills, *(s for s in entry.skills if s.id in ids)]
        stored["skills"] = [*current.skills, *(s for s in kept.peer.skills if s.id in ids)]
    return base.model_copy(update=in_base), current.model_copy(update=stored)
