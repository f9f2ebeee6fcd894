"""Who may write what in a peer's entry.

A peer may set its own name, skills, limit and addresses, though changes to its skills may have to
wait (`policy/peer_changes.py`). Only an operator sets any other field, `idempotent` or
`protocol: lambda`, or changes a peer's origin.
"""

from typing import Any

from intentmesh_core.catalogue.cards import (
    awaiting_card,
    has_card,
    lists_own_skills,
    own_skills,
    remote_name,
    with_withdrawn,
)
from intentmesh_core.catalogue.catalogue import Catalogue, Peer
from intentmesh_core.catalogue.commands import COMMAND_FIELDS, command_refused
from intentmesh_core.catalogue.config import PeerSpec, Skill
from intentmesh_core.model.addresses import check_url, origin
from intentmesh_core.model.errors import MeshError, forbidden, invalid, not_found
from intentmesh_core.model.validation import nearest, read_body
from intentmesh_core.model.values import CLASS_RANK, TRUST_SCORE

# These fields are ignored in a body. A GET shows them, so a body that is sent back has them.
_READ_ONLY = {*Peer.model_fields, "awaits_approval", "notes", "revision"} - set(
    PeerSpec.model_fields
)
# What a peer may set. Any other field, also one that is added later, is for operators only.
_ITS_OWN = ("id", "url", "name", "protocol", "skills", "health_url", "max_concurrency")
_OPERATOR_ONLY = [name for name in PeerSpec.model_fields if name not in _ITS_OWN]
_KEPT_ON_LEAVING = ("trust", "clearance", "drained", "pool", "effect", "weight", "token_prices")
_OF_ITS_SKILLS = ("skills", "skills_from", "pending", "rejected", "withdrawn", "written", "renamed")


def find_peer(catalogue: Catalogue, peer_id: str) -> Peer:
    if peer := catalogue.peer_by_id.get(peer_id):
        return peer
    close = nearest(peer_id, list(catalogue.peer_by_id), cutoff=0.75)
    advice = f"Did you mean {close!r}?" if close else "GET /v1/peers lists them."
    raise not_found("no_such_peer", f"No peer has that id. {advice}")


def _writable_fields(peer_id: str, data: Any) -> dict[str, Any]:
    if not isinstance(data, dict):
        raise invalid("bad_peer", 'The body must be a JSON object, as in {"url": "https://..."}.')
    if data.get("id") not in (None, peer_id):
        raise invalid("bad_peer", "id: differs from the id in the path. Leave it out.")
    return {key: value for key, value in data.items() if key not in _READ_ONLY} | {"id": peer_id}


def read_spec(peer_id: str, data: Any) -> PeerSpec:
    fields = _writable_fields(peer_id, data)
    if any(map(fields.get, COMMAND_FIELDS)):
        raise command_refused(peer_id)
    return read_body(PeerSpec, fields, code="bad_peer")


def by_operator(spec: PeerSpec, catalogue: Catalogue) -> Peer:
    """The entry that results from an operator's PUT.

    A drained peer stays drained unless the body says otherwise. A self-registered peer keeps its
    private-address check for as long as its URL is unchanged.
    """
    current, peer = catalogue.peer_by_id.get(spec.id), awaiting_card(spec)
    if current is None:
        return peer
    kept: dict[str, object] = {}
    if "drained" not in spec.model_fields_set:
        kept["drained"] = current.drained
    if spec.url == current.url:
        kept["self_registered"] = current.self_registered
    if spec.protocol == current.protocol:
        was_read = current.skills_from == "card" and not spec.skills
        if was_read or (spec.skills and spec.skills == current.skills):
            kept |= {name: getattr(current, name) for name in _OF_ITS_SKILLS}
    peer = peer.model_copy(update=kept)
    return peer.model_copy(update={"unread": has_card(peer)})


def patched(current: Peer, data: Any) -> Peer:
    """An operator's change of single fields. Null restores a default; skills are matched by id."""
    patch = _writable_fields(current.id, data)
    if patch.keys() & COMMAND_FIELDS:
        raise command_refused(current.id)
    if moved := {"url", "protocol"} & patch.keys():
        raise invalid("bad_peer", f"{min(moved)}: cannot be patched. PUT the whole entry.")
    skills = {skill.id: dict(skill) for skill in current.skills}
    edits = patch.pop("skills", None) or []
    for edit in edits if isinstance(edits, list) else [{}]:
        name = edit.get("id") if isinstance(edit, dict) else None
        if not isinstance(name, str) or name not in skills:
            raise invalid(
                "bad_peer",
                'skills: list skills that the peer has, as in [{"id": "...", "idempotent": true}]. '
                "To add or remove one, PUT the whole entry.",
            )
        skills[name] |= edit
    fields = {name: getattr(current, name) for name in PeerSpec.model_fields}
    spec = read_body(PeerSpec, fields | patch | {"skills": list(skills.values())}, code="bad_peer")
    return current.model_copy(update=dict(spec))


def _operator_only(what: str) -> MeshError:
    return forbidden("operator_only", f"Only an operator can {what}. Leave it out, or ask one.")


def _starting_point(spec: PeerSpec, catalogue: Catalogue) -> Peer:
    """The entry that a peer's own registration changes."""
    if current := catalogue.peer_by_id.get(spec.id):
        return current
    fresh = Peer(id=spec.id, url=spec.url, protocol=spec.protocol, self_registered=True)
    departed = catalogue.departed.get(spec.id)
    if departed is None:
        return fresh
    if not departed.self_registered:
        return departed
    names = (*_OPERATOR_ONLY, "withdrawn", "renamed")
    return fresh.model_copy(update={name: getattr(departed, name) for name in names})


def by_itself(spec: PeerSpec, catalogue: Catalogue) -> Peer:
    """A peer's own registration. What it leaves out stays as it is."""
    if spec.protocol_spec.invokes_function and spec.id not in catalogue.peer_by_id:
        raise _operator_only(f"set `protocol: {spec.protocol}`")
    current = _starting_point(spec, catalogue)
    if current.command:
        raise _operator_only("change a peer that is a command")
    given = {name: getattr(spec, name) for name in spec.model_fields_set - {"skills"}}
    # Take a default effect that comes with skills as the peer's word on each of those skills.
    default = given.pop("effect", None) if spec.skills else None
    skills = [
        skill.model_copy(update={"own_effect": skill.own_effect or default})
        if default != current.effect
        else skill
        for skill in spec.skills
    ]
    for name in _OPERATOR_ONLY:
        if name in given and given[name] != getattr(current, name):
            raise _operator_only(f"set `{name}`")
    peer = current.model_copy(update=given)
    _check_addresses(current, peer, catalogue)
    if peer.protocol != current.protocol:
        source = "registration" if current.skills_from == "card" else current.skills_from
        peer = peer.model_copy(update={"discovered": {}, "skills_from": source, "problem": None})
    if spec.skills or ("skills" in spec.model_fields_set and not lists_own_skills(spec)):
        peer = _with_skills(peer, skills)
    elif lists_own_skills(peer):
        peer = peer.model_copy(update={"skills_from": "card"})
    return peer.model_copy(update={"unread": has_card(peer)})


def _check_addresses(current: Peer, peer: Peer, catalogue: Catalogue) -> None:
    if peer.protocol != current.protocol and (
        current.protocol_spec.invokes_function
        or peer.protocol_spec.invokes_function
        or peer.protocol_spec.discovery != "never"
        or peer.protocol_spec.reads_words
    ):
        # Refuse the change: a new protocol brings an unapproved endpoint, or a laxer effect.
        raise _operator_only(f"change this peer's protocol to {peer.protocol}")
    if peer.url != current.url:
        if current.protocol_spec.invokes_function or current.auth.type == "sigv4":
            raise _operator_only("change an address that the mesh calls with its AWS credentials")
        if origin(peer.url) != origin(current.url):
            raise _operator_only("change a peer's origin")
    if peer.self_registered:
        check_url(peer.url, catalogue.policy.allow_origins)
    if peer.health_url not in (None, current.health_url) and (
        peer.protocol_spec.invokes_function
        or peer.auth.type == "sigv4"
        or origin(peer.health_url or "") != origin(peer.url)
    ):
        raise _operator_only("set a `health_url` away from the peer's own origin or under AWS auth")


def _with_skills(peer: Peer, offered: list[Skill]) -> Peer:
    if offered == peer.skills:
        return peer
    skills = own_skills(offered, [*peer.withdrawn, *peer.skills])
    allowed = {remote_name(skill) for skill in skills if skill.idempotent}
    if any(skill.idempotent and remote_name(skill) not in allowed for skill in offered):
        raise _operator_only("set `idempotent`")
    update = {"skills": skills, "skills_from": "registration", "written": _written(peer)}
    return peer.model_copy(update=update)


def _written(peer: Peer) -> list[str]:
    return list(map(remote_name, peer.skills)) if peer.skills_from == "operator" else peer.written


def without_peer(catalogue: Catalogue, peer_id: str, *, by_operator: bool) -> Catalogue:
    """Remove a peer from the catalogue.

    A peer that removes itself is remembered in `departed` without its privileges but with its
    restrictions, so that it cannot lift a block or a drain by registering again.
    """
    departed = dict(catalogue.departed)
    set_aside = dict(catalogue.set_aside)
    if by_operator:
        remembered = departed.pop(peer_id, None), set_aside.pop(peer_id, None)
        if any(remembered) and peer_id not in catalogue.peer_by_id:
            return catalogue.replace(departed=departed, set_aside=set_aside)
    peer = find_peer(catalogue, peer_id)
    if not by_operator:
        if peer.command:
            raise _operator_only("remove a peer that is a command")
        bare = peer.model_copy(update={"skills": []})
        withdrawn = (
            bare if catalogue.awaits_approval(peer) else with_withdrawn(peer, bare)
        ).withdrawn
        grants = {
            name: PeerSpec.model_fields[name].get_default(call_default_factory=True)
            for name in _OPERATOR_ONLY
            if name not in _KEPT_ON_LEAVING
        }
        departed[peer_id] = bare.model_copy(
            update=grants
            | {
                "trust": min(peer.trust, "unverified", key=TRUST_SCORE.__getitem__),
                "clearance": min(peer.clearance, "internal", key=CLASS_RANK.__getitem__),
                "skills_from": "registration",
                "pending": [],
                "rejected": False,
                "written": _written(peer),
                "withdrawn": [one.model_copy(update={"idempotent": False}) for one in withdrawn],
            }
        )
    peers = [other for other in catalogue.peers if other is not peer]
    return catalogue.replace(peers=peers, departed=departed, set_aside=set_aside)
