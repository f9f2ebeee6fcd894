"""The first half of `plan`: from a request's `intent` or `text` to a skill."""

from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from itertools import islice

from intentmesh.components.registry.registry import Snapshot
from intentmesh.mesh import Mesh
from intentmesh_core.catalogue.catalogue import Catalogue, Offer
from intentmesh_core.catalogue.config import Caller
from intentmesh_core.matching.lookup import resolve_intent
from intentmesh_core.matching.parts import request_parts
from intentmesh_core.model.answer import Match, Matched, Unhandled
from intentmesh_core.model.envelope import Envelope
from intentmesh_core.policy import trust


def match_by_name(catalogue: Catalogue, caller: Caller, name: str) -> Matched:
    intent = resolve_intent(catalogue, name)
    trust.check_intent(caller, intent or name)
    if intent:
        return Matched(
            intent=intent, matches=[Match(intent=intent, confidence=1, methods=["intent"])]
        )
    if any(name in peer.awaited_ids for peer in catalogue.peers):  # a near match is another peer's
        reason = (
            f"{name!r} is kept for a peer that is listed first and has never been read. An "
            "operator can start that peer, remove it or list it last: see `intentmesh peers`."
        )
        return Matched(intent=None, reason=reason)
    usable = islice(filter(caller.may_use, catalogue.offers), 2000)
    near = get_close_matches(name, list(usable), n=1)
    advice = f"Try {near[0]!r}, or register" if near else "Register"
    return Matched(intent=None, reason=f"No peer offers {name!r}. {advice} a peer that does.")


async def match_by_text(
    mesh: Mesh, snapshot: Snapshot, caller: Caller, envelope: Envelope
) -> Matched:
    catalogue = snapshot.catalogue
    allowed, among = None if caller.allow is None else set(caller.allow), None
    if envelope.recipient:
        skills = {skill.id for skill in catalogue.peer_by_id[envelope.recipient].skills}
        if len(skills) == 1:  # naming the peer leaves nothing to match
            return match_by_name(catalogue, caller, skills.pop())
        among = skills

    async def success_rates(intents: Sequence[str]) -> Mapping[str, float]:
        rates = {}
        for intent in intents:
            peers = [offer.peer.id for offer in catalogue.offers.get(intent, ())]
            statuses = await mesh.health.status(peers, catalogue.router)
            rates[intent] = max((status.health for status in statuses), default=0.0)
        return rates

    return await mesh.matcher.match(
        catalogue,
        snapshot.index,
        envelope.text or "",
        allowed=allowed,
        among=among,
        success_rates=success_rates,
        is_sensitive=envelope.classification in ("confidential", "restricted"),
    )


def with_skill(matched: Matched, intent: str, method: str) -> Matched:
    """`matched` with this skill chosen, at only the confidence that the text earns it."""
    if matched.intent == intent:
        return matched
    own = next((match for match in matched.matches if match.intent == intent), None)
    chosen = Match(intent=intent, confidence=own.confidence if own else 0, methods=[method])
    others = [match for match in matched.matches if match is not own]
    return Matched(intent=intent, matches=[chosen, *others], degraded=matched.degraded)


def with_stand_in(
    catalogue: Catalogue, caller: Caller, envelope: Envelope, matched: Matched
) -> Matched:
    """If no skill was chosen, one of a recipient that reads words, or else the default skill."""
    if matched.intent or matched.barred:
        return matched
    peer = catalogue.peer_by_id.get(envelope.recipient or "")
    if peer and peer.protocol_spec.reads_words:
        own = [skill.id for skill in peer.skills if caller.may_use(skill.id)]
        if names := [match.intent for match in matched.matches if match.intent in own] or own:
            return with_skill(matched, names[0], "recipient")
    default = catalogue.router.default_intent
    if default is None or matched.shortlist not in ([], [default]) or not caller.may_use(default):
        return matched
    if not any(peer is None or offer.peer is peer for offer in catalogue.offers.get(default, ())):
        return matched
    return with_skill(matched, default, "default")


async def unhandled_parts(
    mesh: Mesh, snapshot: Snapshot, caller: Caller, envelope: Envelope, offers: Sequence[Offer]
) -> tuple[Unhandled, ...]:
    """The parts of the text that seem to be for a skill which these peers will not run."""
    found: dict[str, str] = {}

    def is_covered(intent: str) -> bool:
        is_default = intent == snapshot.catalogue.router.default_intent
        return is_default or all(_does(offer, intent) for offer in offers)

    for part in request_parts(envelope.text or ""):
        alone = envelope.model_copy(update={"text": part.text, "recipient": None})
        if other := part.other_skill(
            await match_by_text(mesh, snapshot, caller, alone), is_covered
        ):
            found.setdefault(other, part.text)
    return tuple(Unhandled(intent=intent, text=text) for intent, text in found.items())


def _does(offer: Offer, intent: str) -> bool:
    """A peer that reads the words can use any of its skills on them."""
    skills = offer.peer.skills if offer.peer.protocol_spec.reads_words else [offer.skill]
    return any(skill.id == intent for skill in skills)
