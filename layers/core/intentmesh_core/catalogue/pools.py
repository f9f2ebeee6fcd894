"""Which id each skill is listed under, and so which peers are each other's failover.

Peers share an id only where an operator says so: by writing it for both, or by giving both one
`pool`. Otherwise the first to offer an id keeps it, and the next one's skill is `PEER.SKILL`.
In one file the first listed is first, even if it is read later. Until it has been read, a later
peer that may run the same program has only `PEER.SKILL` ids, as the two would offer the same ones.

Callers rely on what an id means, so a skill keeps the id that it was given. A skill that its peer
has withdrawn keeps its id too, as it may return. Version 0.2.0 pooled peers whose descriptions were
alike; such peers stay together until the `pool` of one of them changes.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from itertools import count, takewhile
from operator import attrgetter

from intentmesh_core.catalogue.cards import remote_name
from intentmesh_core.catalogue.catalogue import Catalogue, Peer
from intentmesh_core.catalogue.config import Skill
from intentmesh_core.model import limits


@dataclass(slots=True)
class _Claim:
    """One peer's skill, with the id that it asks for."""

    peer: Peer
    name: str
    withdrawn: bool
    written: bool
    listed: str | None  # the id that it has; None if it is new
    pool_changed: bool = False
    first_read: bool = False  # its peer's card could not be read until now
    waits: bool = False  # it is `PEER.SKILL` only because an earlier peer has not been read
    behind_unread: bool = False  # a peer that has not been read may have a better claim
    guessed: bool = False  # it shares `listed` without an operator's word

    @property
    def is_new(self) -> bool:
        return self.listed is None or self.waits

    @property
    def asks(self) -> bool:
        """Whether it asks for its plain id in this change."""
        return self.is_new or self.written or self.pool_changed

    def links(self) -> Iterator[Hashable]:
        """Claims to one name share an id if they have a link in common."""
        if self.written:
            yield "written"
        if self.peer.pool:
            yield "pool", self.peer.pool
        if self.guessed:
            yield "guessed", self.listed


_Group = list[_Claim]


def offered_name(peer: Peer, skill: Skill, catalogue: Catalogue) -> str:
    """The id that the skill would have if no other peer had it."""
    if name := peer.renamed.get(skill.id):
        return name
    if skill.remote_id and peer.skills_from != "operator":
        # Version 0.2.0 stored no `renamed`, so its renames are known by their shape.
        prefix = skill.id.removesuffix(f".{skill.remote_id}")
        if peer.skills_from == "card" or (prefix != skill.id and prefix in catalogue.peer_by_id):
            return skill.remote_id
    return skill.id


def _is_written(peer: Peer, skill: Skill) -> bool:
    return peer.skills_from == "operator" or remote_name(skill) in peer.written


def _listed_as(skill: Skill, id: str) -> Skill:
    if id == skill.id:
        return skill
    remote = remote_name(skill)
    return skill.model_copy(update={"id": id, "remote_id": None if id == remote else remote})


def as_written(peer: Peer) -> Peer:
    """The peer with each skill that an operator wrote under the id that was written."""
    if peer.skills_from != "operator" or not peer.renamed:
        return peer
    skills = [_listed_as(skill, peer.renamed.get(skill.id, skill.id)) for skill in peer.skills]
    return peer.model_copy(update={"skills": skills, "renamed": {}})


def _open_ids(before: list[Peer], after: list[Peer]) -> set[str]:
    """The ids of the skills that may be listed differently after a change, and those they ask for.

    Any other skill is of an unchanged peer and has the id that it asks for, as have its rivals.
    They all keep it.
    """
    unchanged = {*map(id, before)} & {*map(id, after)}
    ids: set[str | None] = set()
    for peer in (*(peer for peer in before if id(peer) not in unchanged), *after):
        is_open = id(peer) not in unchanged or peer.renamed or peer.awaited_ids
        if is_open or _may_hide_renames(peer):
            for skill in (*peer.skills, *peer.withdrawn):
                ids |= {skill.id, skill.remote_id, peer.renamed.get(skill.id)}
    return set(filter(None, ids))


def _may_hide_renames(peer: Peer) -> bool:
    """Whether `offered_name` can differ from a skill's id although `renamed` lacks it."""
    return peer.skills_from != "operator" and any(
        skill.remote_id for skill in (*peer.skills, *peer.withdrawn)
    )


def _claims(peers: list[Peer], catalogue: Catalogue, ids: set[str]) -> dict[str, _Group]:
    """The claims of the skills that are listed under `ids`, by the id that each asks for."""
    claims: dict[str, dict[str, _Claim]] = defaultdict(dict)
    for peer in peers:
        for skills, withdrawn in (peer.skills, False), (peer.withdrawn, True):
            for skill in skills:
                if skill.id in ids:
                    name = offered_name(peer, skill, catalogue)
                    claim = _Claim(peer, name, withdrawn, _is_written(peer, skill), skill.id)
                    claims[name].setdefault(peer.id, claim)
    return {name: list(by_peer.values()) for name, by_peer in claims.items()}


def _groups(claims: _Group) -> list[_Group]:
    """Join the claims that are linked, directly or through another. Their order is kept."""
    parents: dict[Hashable, Hashable] = {}

    def root(node: Hashable) -> Hashable:
        while node in parents:
            node = parents[node]
        return node

    for place, claim in enumerate(claims):
        for link in claim.links():
            if (ours := root(place)) != (theirs := root(link)):
                parents[ours] = theirs
    groups: dict[Hashable, _Group] = defaultdict(list)
    for place, claim in enumerate(claims):
        groups[root(place)].append(claim)
    return list(groups.values())


def _guesses(claims: _Group) -> Iterator[_Group]:
    """The sets of claims that share an id although no operator said that they should."""
    sharing: dict[str | None, _Group] = defaultdict(list)
    for claim in claims:
        sharing[claim.listed].append(claim)
    return (group for group in sharing.values() if len(group) > 1 and len(_groups(group)) > 1)


def with_ids(before: Catalogue, after: Catalogue) -> Catalogue:
    """`after`, with an id for each new skill and for those of a peer whose `pool` has changed."""
    if after is before or _deciding_fields(after) == _deciding_fields(before):
        return after
    batch = 1 + max((peer.batch for peer in before.peers), default=0)
    peers = [
        _carried_over(peer, before.peer_by_id.get(peer.id), batch)
        for peer in (*after.peers, *after.departed.values())
    ]
    earlier_peers = [*before.peers, *before.departed.values()]
    open_ids = _open_ids(earlier_peers, peers)
    claims, earlier = _claims(peers, after, open_ids), _claims(earlier_peers, before, open_ids)
    behind = _behind_unread(peers[: len(after.peers)])
    for name, rivals in claims.items():
        _recall(rivals, earlier.get(name, []), before)
        is_behind = False
        for claim in rivals:
            # A claim that has to wait is not overtaken by one that is listed after it.
            is_behind |= claim.peer.id in behind and claim.asks and not claim.written
            claim.behind_unread = is_behind and not claim.written
    taken = {c.listed: c.name for rivals in claims.values() for c in rivals if c.listed}
    ids: dict[str, dict[str, str]] = defaultdict(dict)
    awaited: dict[str, list[str]] = defaultdict(list)
    # Give out the ids that skills ask for first, so that no made-up id takes one of them.
    settled = {skill.id for peer in peers for skill in (*peer.skills, *peer.withdrawn)} - open_ids
    taken = {name: name for name in (*settled, *claims)} | taken
    for name, rivals in claims.items():
        for id, group in _assign(name, rivals, taken, after).items():
            for claim in group:
                ids[claim.peer.id][name] = id
                if claim.waits:
                    awaited[claim.peer.id].append(name)
    peers = [_with_listed_ids(peer, ids[peer.id], awaited[peer.id], after) for peer in peers]
    departed = {peer.id: peer for peer in peers[len(after.peers) :]}
    peers = peers[: len(after.peers)]
    if peers == after.peers and departed == after.departed:
        return after
    return after.replace(peers=peers, departed=departed)


def _deciding_fields(catalogue: Catalogue) -> list[object]:
    """All that can give a skill another id. Most changes, such as a drain, leave it as it is."""
    read = attrgetter(
        "id", "pool", "skills", "skills_from", "withdrawn", "written", "renamed", "batch"
    )
    peers = (*catalogue.peers, *catalogue.departed.values())
    return [(read(peer), peer.awaited_ids, _may_offer_any_id(peer)) for peer in peers]


def _may_offer_any_id(peer: Peer) -> bool:
    """Whether an operator added this peer, and the mesh has yet to learn its skills."""
    is_unknown = peer.unread and peer.skills_from == "card" and not (peer.skills or peer.withdrawn)
    return is_unknown and not peer.self_registered and peer.trust != "denied"


def _may_run_one_program(one: Peer, other: Peer) -> bool:
    """Whether two peers may be one server on two databases.

    Two commands are, if they begin alike and are as long. An address does not show its program, so
    any two of one protocol may be.
    """
    first, second = ([word for word in peer.command if word != "-y"] for peer in (one, other))
    return (one.protocol, first[:2], len(first)) == (other.protocol, second[:2], len(second))


def _behind_unread(peers: list[Peer]) -> set[str]:
    """The peers that come after an unread one that may be their twin, outside its pool."""
    unread: list[Peer] = []
    behind = set()
    for peer in peers:
        twins = (u for u in unread if _may_run_one_program(u, peer) and u.batch <= peer.batch)
        if any(not (twin.pool and twin.pool == peer.pool) for twin in twins):
            behind.add(peer.id)
        if _may_offer_any_id(peer):
            unread.append(peer)
    return behind


def _carried_over(peer: Peer, stored: Peer | None, batch: int) -> Peer:
    """Restore what this module stored on a peer whose entry has been written anew."""
    if stored is None:
        return peer if peer.batch else peer.model_copy(update={"batch": batch})
    renamed = peer.renamed or ({} if peer.skills_from == "operator" else stored.renamed)
    if (stored.batch, renamed) == (peer.batch, peer.renamed):
        return peer
    return peer.model_copy(update={"batch": stored.batch, "renamed": renamed})


def _recall(claims: _Group, earlier: _Group, before: Catalogue) -> None:
    """Fill in what each claim had before this change."""
    listed = {claim.peer.id: claim.listed for claim in earlier}
    guessed = {claim.peer.id for group in _guesses(earlier) for claim in group}
    for claim in claims:
        id, stored = claim.peer.id, before.peer_by_id.get(claim.peer.id)
        # An entry that returns to the file brings the id that it was given.
        claim.listed = listed.get(id) or (None if claim.listed == claim.name else claim.listed)
        if stored:
            claim.pool_changed = stored.pool != claim.peer.pool
            claim.first_read = stored.unread and not stored.skills
            claim.waits = claim.name in stored.awaited_ids
        claim.guessed = id in guessed and not claim.pool_changed


def _assign(
    name: str, claims: _Group, taken: dict[str, str], after: Catalogue
) -> dict[str, _Group]:
    """The claims to one name, by the id that each is listed under. New ids are added to `taken`."""
    groups = _groups(claims)
    owner = _owner(name, groups, after) if taken[name] == name else None
    assigned: dict[str, _Group] = {}
    for group in groups:
        kept = (c.listed for c in group if c.listed != name and c.listed not in assigned)
        id = name if group is owner else next(filter(None, kept), None)
        id = id or _unused_id(group[0].peer, name, taken)
        assigned[id], taken[id] = group, name
        for claim in group:
            is_open = group is not owner and claim.behind_unread and claim.asks
            claim.waits = is_open and _wins(claim, owner or [], False, after)
    return assigned


def _owner(name: str, groups: list[_Group], after: Catalogue) -> _Group | None:
    """The group that is listed under the name itself."""
    holders = [group for group in groups if any(claim.listed == name for claim in group)]
    holder = min(holders, key=lambda group: all(c.withdrawn for c in group), default=None)
    for group in groups:
        if group is holder:
            continue
        earlier = holder is None or groups.index(group) < groups.index(holder)
        for claim in group:
            is_ready = not (claim.withdrawn or claim.behind_unread)
            if claim.asks and is_ready and _wins(claim, holder or [], earlier, after):
                return group
    return holder


def _wins(claim: _Claim, holders: _Group, listed_earlier: bool, after: Catalogue) -> bool:
    """Whether a claim takes an id from those that have it."""

    def never_approved(other: _Claim) -> bool:
        return other.peer.self_registered and after.awaits_approval(other.peer)

    def gives_way(holder: _Claim) -> bool:
        if holder.withdrawn:
            return claim.written
        if never_approved(holder):
            return claim.is_new and not never_approved(claim)
        # In one file the first listed keeps an id, even if it was slower to answer.
        same_file = claim.peer.batch == holder.peer.batch != 0
        return claim.first_read and same_file and listed_earlier and not holder.written

    return all(map(gives_way, holders))


def _unused_id(peer: Peer, name: str, taken: dict[str, str]) -> str:
    suffixes = (f"-{number}" if number > 1 else "" for number in count(1))
    ids = (f"{peer.id}.{name}"[: limits.ID_CHARS - len(end)].strip() + end for end in suffixes)
    return next(id for id in ids if id not in taken)


def _with_listed_ids(
    peer: Peer, ids: dict[str, str], awaited: list[str], catalogue: Catalogue
) -> Peer:
    def listed(skills: list[Skill]) -> list[Skill]:
        names = (offered_name(peer, skill, catalogue) for skill in skills)
        return [
            _listed_as(one, ids.get(name, one.id)) for one, name in zip(skills, names, strict=True)
        ]

    renamed = {id: name for name, id in ids.items() if id != name}
    if not (renamed or awaited or peer.renamed or peer.awaited_ids or _may_hide_renames(peer)):
        return peer
    update = {
        "skills": listed(peer.skills),
        "withdrawn": listed(peer.withdrawn),
        "renamed": renamed,
        "awaited_ids": sorted(awaited),
    }
    unchanged = all(getattr(peer, field) == value for field, value in update.items())
    return peer if unchanged else peer.model_copy(update=update)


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


def notes_on_ids(peer: Peer, catalogue: Catalogue) -> list[str]:
    """Tell which of a peer's skills were renamed, and with whom it was pooled by guess."""
    renamed: list[str] = []
    waiting: list[str] = []
    awaited = set(peer.awaited_ids)
    for skill in peer.skills:
        if (name := offered_name(peer, skill, catalogue)) != skill.id:
            (waiting if name in awaited else renamed).append(f"{name!r} is listed as {skill.id!r}")
    notes = []
    if waiting:
        earlier = takewhile(lambda other: other.id != peer.id, catalogue.peers)
        unread = _some([other.id for other in earlier if _may_offer_any_id(other)])
        notes.append(
            f"{peer.id}'s skill {_some(waiting)} for now, because a peer that is listed earlier "
            f"has never been read and may offer the same id: {unread}. Start it, remove it or "
            f"list it after {peer.id}."
        )
    if renamed:
        notes.append(
            f"{peer.id}'s skill {_some(renamed)}, because another peer had the id first. To make "
            "them each other's failover, give both the same `pool`."
        )
    return notes + notes_on_guesses(peer, catalogue)


def notes_on_guesses(peer: Peer, catalogue: Catalogue) -> list[str]:
    guessed: dict[str, list[str]] = defaultdict(list)
    for skill in peer.skills:
        # Compare each peer with the first to offer the id, so that each guess is told once.
        first, its_skill = catalogue.offers[skill.id][0]
        if first.id != peer.id and not _declared(catalogue, (peer, skill), (first, its_skill)):
            guessed[first.id].append(repr(skill.id))
    return [
        f"{peer.id} and {other} were pooled by guess in an earlier version, and are each other's "
        f"failover for {_some(ids)}. To keep that, give both the same `pool`. To end it, give "
        f"{peer.id} a `pool` of its own."
        for other, ids in guessed.items()
    ]


def _declared(catalogue: Catalogue, one: tuple[Peer, Skill], other: tuple[Peer, Skill]) -> bool:
    """Whether an operator has joined two offers of one id, directly or through a third."""
    if (one[0].pool and one[0].pool == other[0].pool) or (
        _is_written(*one) and _is_written(*other)
    ):
        return True
    id = one[1].id
    claims = [_Claim(p, id, False, _is_written(p, s), id) for p, s in catalogue.offers[id]]
    both = {one[0].id, other[0].id}
    return any(both <= {claim.peer.id for claim in group} for group in _groups(claims))


def _some(texts: list[str]) -> str:
    more = f" and {len(texts) - 3} more" if len(texts) > 3 else ""
    return ", ".join(texts[:3]) + more
