"""Registering, changing, removing and showing peers: shared by the native and Hercules APIs."""

from collections.abc import Callable
from functools import partial
from typing import Any

from pydantic import BaseModel, Field

from intentmesh.components.registry.card_reader import CardResult, with_card_results
from intentmesh.mesh import Mesh
from intentmesh_core.catalogue import registration
from intentmesh_core.catalogue.cards import has_card, with_card, with_withdrawn
from intentmesh_core.catalogue.catalogue import Catalogue, Peer
from intentmesh_core.catalogue.changes import Change
from intentmesh_core.catalogue.config import (
    Caller,
    PeerAuth,
    PeerSpec,
    SecretHeader,
    SecretRef,
    Skill,
)
from intentmesh_core.catalogue.pools import renames
from intentmesh_core.catalogue.protocols import ProtocolName
from intentmesh_core.model import limits
from intentmesh_core.model.addresses import without_keys
from intentmesh_core.model.errors import MeshError, forbidden, invalid, rate_limited
from intentmesh_core.model.values import DataClass, EffectName, TrustLevel
from intentmesh_core.policy import peer_changes

_ADDRESSES = ("url", "health_url")


class PeerView(BaseModel, defer_build=True):
    """A peer as one caller may see it. It can be sent back as the body of a PUT."""

    id: str
    name: str
    protocol: ProtocolName
    trust: TrustLevel
    clearance: DataClass
    drained: bool
    max_concurrency: int | None
    weight: float
    pool: str | None
    shared_session: bool
    effect: EffectName | None
    skills: list[Skill]
    skills_from: str = Field(description="`operator`, `registration` or `card`.")
    self_registered: bool = Field(description="Its address must pass the address guard.")
    unread: bool = Field(description="Its card has not been read yet.")
    url: str | None = Field(
        default=None, description="For operators and the peer itself. A key in it shows as `...`."
    )
    health_url: str | None = None
    awaits_approval: bool | None = Field(
        default=None,
        description="It gets no work until it is approved. For operators and the peer itself.",
    )
    pending: list[Change] = Field(
        default=[],
        description="Its own changes, which wait for approval. For operators and the peer itself.",
    )
    revision: str | None = Field(
        default=None, description="Send it with an approval, so that it covers only what is here."
    )
    notes: list[str] = []
    auth: PeerAuth | None = Field(default=None, description="For operators.")
    headers: dict[str, str] | None = Field(default=None, description="For operators.")
    headers_from: dict[str, SecretHeader] | None = Field(default=None, description="For operators.")
    url_from: SecretRef | None = Field(default=None, description="For operators.")
    command: list[str] | None = Field(
        default=None, description="For operators: its program, without the arguments."
    )


def view(peer: Peer, catalogue: Catalogue, caller: Caller) -> PeerView:
    fields = {name: value for name, value in peer if name in PeerView.model_fields}
    fields["pending"] = []
    fields["command"] = peer.command[:1] or None
    if peer.auth.is_pasted_secret:  # only a catalogue from before these were refused has one
        fields["auth"] = peer.auth.model_copy(update=dict.fromkeys(peer.auth.places, "..."))
    if not caller.is_operator:
        fields |= dict.fromkeys(("auth", "headers", "headers_from", "url_from", "command"))
    if caller.is_operator or caller.id == peer.id:
        notes = peer_changes.notes_on(peer, catalogue)
        fields["awaits_approval"] = catalogue.awaits_approval(peer)
        fields["pending"] = peer_changes.pending_changes(peer)
        fields["revision"] = peer_changes.revision(peer)
        if fields["awaits_approval"]:
            notes.append(
                f"{peer.id} is unverified, and gets no work until an operator runs "
                f"`intentmesh peers approve {peer.id}`."
            )
        fields["notes"] = notes
        fields |= {name: without_keys(fields[name]) for name in _ADDRESSES if fields[name]}
    else:
        skills = [skill for skill in peer.skills if caller.may_use(skill.id)]
        fields |= {"url": None, "health_url": None, "skills": skills}
    return PeerView.model_construct(**fields)


def _require_own_entry(caller: Caller, peer_id: str) -> None:
    if not caller.is_operator and caller.id != peer_id:
        raise forbidden(
            "not_your_entry",
            f"A peer can change only its own entry, {caller.id!r}. Others need an operator.",
        )


def _require_operator(caller: Caller) -> None:
    if not caller.is_operator:
        raise forbidden("operator_only", "Only an operator can do this. Use an operator's token.")


async def _count_registration(mesh: Mesh, caller: Caller) -> None:
    now, limit = mesh.clock.now(), limits.REGISTRATIONS_PER_MINUTE
    meter = f"register#{caller.id}#{int(now // 60)}"
    if not await mesh.budgets.meters.take(meter, 1, limit, now + 120, money=False):
        message = (
            f"{caller.id!r} is past the limit of {limit} registrations a minute. "
            "Wait for Retry-After."
        )
        raise rate_limited(message, now)


async def register(mesh: Mesh, caller: Caller, peer_id: str, data: Any) -> PeerView:
    """Add or replace a peer from `data`, an entry as mesh.yaml has it."""
    _require_own_entry(caller, peer_id)
    spec = registration.read_spec(peer_id, data)
    rule = registration.by_operator if caller.is_operator else _by_itself
    return await _store(
        mesh, caller, lambda current: rule(_with_keys(spec, current), current), "peer.register"
    )


def _by_itself(spec: PeerSpec, catalogue: Catalogue) -> Peer:
    peer, stored = registration.by_itself(spec, catalogue), catalogue.peer_by_id.get(spec.id)
    if "skills" not in spec.model_fields_set or peer.skills_from == "card":
        return peer
    if stored is None:
        # A peer that is new, or that has left and returns, has no approved skills.
        stored = peer.model_copy(update={"skills": []})
        if catalogue.awaits_approval(peer) or spec.id not in catalogue.departed:
            return with_withdrawn(stored, peer)
    return peer_changes.after_registration(stored, peer, catalogue)


def _with_keys(spec: PeerSpec, catalogue: Catalogue) -> PeerSpec:
    """Restore the keys that `view` hid in an address, if that address is sent back unchanged."""
    stored = catalogue.peer_by_id.get(spec.id)
    whole = {name: url for name in _ADDRESSES if (url := getattr(stored, name, None))}
    shown = {name: url for name, url in whole.items() if without_keys(url) == getattr(spec, name)}
    return spec.model_copy(update=shown)


async def reread(mesh: Mesh, caller: Caller, peer_id: str) -> PeerView:
    """Read a peer's card now. An operator asks, so the card may name a new origin."""
    _require_operator(caller)

    def forget_card(current: Catalogue) -> Peer:
        peer = registration.find_peer(current, peer_id)
        if not has_card(peer):
            raise invalid("no_card", f"{peer_id}'s skills are written, so there is none to read.")
        return peer.model_copy(update={"discovered": {}, "unread": True, "rejected": False})

    return await _store(mesh, caller, forget_card, "peer.refresh", must_answer=True)


async def _store(
    mesh: Mesh,
    caller: Caller,
    entry: Callable[[Catalogue], Peer],
    action: str,
    *,
    must_answer: bool = False,
) -> PeerView:
    catalogue = (await mesh.registry.latest()).catalogue
    draft = entry(catalogue)
    # Count only a registration that changes something, as replicas all send the same one at start.
    if not caller.is_operator and draft != catalogue.peer_by_id.get(draft.id):
        await _count_registration(mesh, caller)
    card_results: dict[str, CardResult] = {}
    if draft.unread:
        card_results[draft.id] = await mesh.registry.read_card(draft, catalogue)
        card = card_results[draft.id].card
        if not isinstance(card, MeshError):
            with_card(draft, card)  # raises if the card cannot be accepted
        elif must_answer or draft.skills_from == "card":
            raise card

    def edit(current: Catalogue) -> Catalogue:
        return with_card_results(current.with_peer(entry(current)), card_results)

    _, stored, _ = await mesh.registry.change(edit, actor=caller.id, action=action, target=draft.id)
    shown = view(stored.peer_by_id[draft.id], stored, caller)
    shown.notes += _renames_for(caller, catalogue, stored, draft.id)
    return shown


def _renames_for(caller: Caller, before: Catalogue, after: Catalogue, peer_id: str) -> list[str]:
    """Notes on renamed skills, for operators only: a peer may not see every other's skills."""
    return renames(before, after, changed=peer_id) if caller.is_operator else []


async def patch(mesh: Mesh, caller: Caller, peer_id: str, data: Any) -> PeerView:
    return await _adjust(mesh, caller, peer_id, lambda peer, _: registration.patched(peer, data))


async def approve(mesh: Mesh, caller: Caller, peer_id: str, revision: str | None) -> PeerView:
    """Approve a newcomer, or a peer's pending changes. With `revision`, only if it is at that."""
    rule = partial(peer_changes.approved, seen=revision)
    return await _adjust(mesh, caller, peer_id, rule)


async def reject(mesh: Mesh, caller: Caller, peer_id: str, revision: str | None) -> PeerView:
    return await _adjust(mesh, caller, peer_id, partial(peer_changes.rejected, seen=revision))


async def _adjust(
    mesh: Mesh, caller: Caller, peer_id: str, rule: Callable[[Peer, Catalogue], Peer]
) -> PeerView:
    _require_operator(caller)

    def edit(current: Catalogue) -> Catalogue:
        return current.with_peer(rule(registration.find_peer(current, peer_id), current))

    before = (await mesh.registry.latest()).catalogue
    _, stored, _ = await mesh.registry.change(
        edit, actor=caller.id, action="peer.change", target=peer_id
    )
    shown = view(stored.peer_by_id[peer_id], stored, caller)
    shown.notes += _renames_for(caller, before, stored, peer_id)
    return shown


async def remove(mesh: Mesh, caller: Caller, peer_id: str) -> list[str]:
    """Remove a peer, and return notes on the skill ids that this changed."""
    _require_own_entry(caller, peer_id)
    before = (await mesh.registry.latest()).catalogue
    _, stored, _ = await mesh.registry.change(
        lambda current: registration.without_peer(current, peer_id, by_operator=caller.is_operator),
        actor=caller.id,
        action="peer.remove",
        target=peer_id,
    )
    return _renames_for(caller, before, stored, peer_id)
