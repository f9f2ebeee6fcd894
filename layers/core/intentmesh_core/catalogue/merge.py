"""A three-way merge of a file into a running catalogue: the file wins only where it changed.

Three versions take part: `base`, the file as last applied; `new`, the file now; and `current`,
the catalogue, which also holds registrations and operators' changes.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from intentmesh_core.catalogue import set_aside
from intentmesh_core.catalogue.cards import awaiting_card, lists_own_skills, remote_name
from intentmesh_core.catalogue.catalogue import Catalogue, MeshFile, MeshSettings, Peer
from intentmesh_core.catalogue.commands import COMMAND_FIELDS
from intentmesh_core.catalogue.config import PeerSpec, SecretRef, Section, Skill
from intentmesh_core.catalogue.pools import as_written

Spec = TypeVar("Spec", PeerSpec, Skill)
Stored = TypeVar("Stored", Peer, Skill)

# The fields that keep what an operator set before the file named the peer, unless it sets them.
_OPERATOR_FIELDS = ("trust", "clearance", "drained", "max_concurrency", "pool", "weight")
_ADDRESS = ("url", "protocol", "command")
_OF_A_URL = ("url_from", "auth", "headers", "headers_from", "health_url")


def merge(base: MeshFile, new: MeshFile, current: Catalogue) -> Catalogue:
    fields = _merge_fields(base, new, current, MeshSettings)
    entries = {entry.id: entry for entry in base.peers}
    stored = {peer.id: as_written(peer) for peer in current.peers}
    for entry in new.peers:
        if kept := current.set_aside.get(entry.id):
            was, peer = set_aside.restored(kept, entries.get(entry.id), entry, stored.get(entry.id))
            if was and peer:
                entries[entry.id], stored[entry.id] = was, peer
    peers = _merge_lists(list(entries.values()), new.peers, list(stored.values()), _merge_peer)
    fields["set_aside"] = set_aside.updated(current.set_aside, base.peers, new.peers, stored)
    present = {peer.id for peer in peers}
    departed = {name: peer for name, peer in current.departed.items() if name not in present}
    return current.replace(**fields, peers=peers, departed=departed)


def _merge_fields(
    base: Section, new: Section, current: Section, shape: type[Section]
) -> dict[str, Any]:
    fields = {}
    for name in shape.model_fields:
        in_base, value, stored = getattr(base, name), getattr(new, name), getattr(current, name)
        # Merge sections field by field, except credentials: a mix of two would be invalid.
        if not isinstance(value, SecretRef) and all(
            isinstance(v, Section) for v in (in_base, value, stored)
        ):
            fields[name] = type(value)(**_merge_fields(in_base, value, stored, type(value)))
        else:
            # Writing out a default, as in `drained: false`, is a new value too.
            written = name in new.model_fields_set and name not in base.model_fields_set
            fields[name] = value if written or value != in_base else stored
    return fields


def _merge_lists(
    base: Sequence[Spec],
    new: Sequence[Spec],
    current: Sequence[Stored],
    combine: Callable[[Spec | None, Spec, Stored | None], Stored],
) -> list[Stored]:
    """Merge by id: the file's entries in its order, then those that it never had."""
    before = {entry.id: entry for entry in base}
    stored = {entry.id: entry for entry in current}
    merged = []
    for entry in new:
        in_base, value = before.get(entry.id), stored.pop(entry.id, None)
        # An entry that was removed from the running mesh returns only when the file changes it.
        if value is not None or in_base != entry:
            merged.append(combine(in_base, entry, value))
    return merged + [entry for entry in stored.values() if entry.id not in before]


def _merge_skill(base: Skill | None, new: Skill, current: Skill | None) -> Skill:
    if base is None or current is None:
        return new
    fields = _merge_fields(base, new, current, Skill)
    return current if fields == dict(current) else Skill(**fields)


def _address(peer: PeerSpec) -> tuple[object, ...]:
    return tuple(getattr(peer, name) for name in _ADDRESS)


def _merge_peer(base: PeerSpec | None, new: PeerSpec, current: Peer | None) -> Peer:
    if current is None:
        return awaiting_card(new)
    if base is new:
        return current
    if base is None or (current.self_registered and base != new):
        # Start again from the file's entry, because its trust is meant for its own URL and skills.
        names = (*_OPERATOR_FIELDS, "auth") if current.url == new.url else _OPERATOR_FIELDS
        kept = {name: getattr(current, name) for name in names if name not in new.model_fields_set}
        return awaiting_card(new.model_copy(update=kept))
    fields = _merge_fields(base, new, current, PeerSpec)
    if _address(new) != _address(base):
        fields |= {name: getattr(new, name) for name in (*_ADDRESS, "health_url")}
    if fields["command"]:  # only the file names a command, and it goes with no URL or credentials
        fields |= {name: getattr(new, name) for name in (*COMMAND_FIELDS, *_OF_A_URL)}
    else:
        fields |= {"env": {}, "env_from": [], "cwd": None}
    moved = tuple(fields[name] for name in _ADDRESS) != _address(current)
    relisted = lists_own_skills(base) != lists_own_skills(new)
    was_read = current.skills_from == "card"
    if relisted or (was_read and (base.skills != new.skills or base.protocol != new.protocol)):
        return awaiting_card(PeerSpec(**fields | {"skills": new.skills}))
    if current.skills_from == "registration" and base.skills != new.skills:
        current = current.model_copy(update={"written": list(map(remote_name, new.skills))})
    fields["skills"] = _merge_lists(base.skills, new.skills, current.skills, _merge_skill)
    if moved:
        fresh = awaiting_card(PeerSpec(**fields))
        kept = {name: getattr(current, name) for name in ("skills_from", "written", "withdrawn")}
        return fresh.model_copy(update=kept)
    if any(fields[name] != getattr(current, name) for name in COMMAND_FIELDS):
        fields["problem"] = None  # it may be mended, or have another cause now
    return current.model_copy(update=fields)
