"""The checks on a caller, and on each peer that could receive its request."""

from collections.abc import Sequence

from intentmesh_core.catalogue.catalogue import Catalogue, Offer
from intentmesh_core.catalogue.config import Caller, Skill
from intentmesh_core.model import limits
from intentmesh_core.model.answer import Exclusion
from intentmesh_core.model.envelope import Auth, Envelope
from intentmesh_core.model.errors import forbidden
from intentmesh_core.model.values import CLASS_RANK, TRUST_SCORE
from intentmesh_core.text.chat import RESULT_ROLES, objects_in, text_of


def acting_caller(catalogue: Catalogue, caller: Caller, sender: str | None) -> Caller:
    """The caller whose limits apply: whoever signed in, or the `sender` that an operator names."""
    if sender is None or sender == caller.id:
        return caller
    if not caller.is_operator:
        raise forbidden(
            "sender_mismatch",
            f"sender: you are signed in as {caller.id!r}, not {sender!r}. Leave `sender` out.",
        )
    return catalogue.caller_by_id.get(sender) or caller.model_copy(update={"id": sender})


def check_not_denied(catalogue: Catalogue, caller: Caller) -> None:
    """Refuse a caller that is also a peer whose trust is `denied`."""
    peer = catalogue.peer_by_id.get(caller.id)
    if peer and peer.trust == "denied" and not caller.is_operator:
        raise forbidden("caller_denied", f"{caller.id!r} is denied. Ask an operator to trust it.")


def check_intent(caller: Caller, intent: str) -> None:
    if not caller.may_use(intent):
        raise forbidden(
            "intent_not_allowed",
            f"{caller.id!r} may not use {intent!r}. Ask an operator to add it to `allow`.",
        )


def _exclusion_reason(
    catalogue: Catalogue, sender: str, envelope: Envelope, offer: Offer
) -> tuple[str, str] | None:
    """The code and reason of the first rule that keeps the request from this offer, if any."""
    peer, skill = offer
    min_trust = catalogue.policy.min_trust
    if envelope.recipient not in (None, peer.id):
        return "not_chosen", f"the request names {envelope.recipient!r} as its recipient"
    if envelope.candidates is not None and peer.id not in envelope.candidates:
        return "not_chosen", "it is not among the request's candidates"
    if peer.id == sender:
        return "sender", "it is the sender, and a delegation never goes to its sender"
    if peer.id in envelope.auth.chain:
        chain = show_chain([*chain_to(sender, envelope), peer.id])
        return "loop", f"it is already in the chain {chain}"
    if peer.trust == "denied":
        return "trust", "its trust is denied"
    if TRUST_SCORE[peer.trust] < TRUST_SCORE[min_trust]:
        return "trust", f"its trust is {peer.trust}, below policy.min_trust ({min_trust})"
    if CLASS_RANK[peer.clearance] < CLASS_RANK[envelope.classification]:
        return "clearance", (
            f"its clearance is {peer.clearance}, below the request's classification "
            f"({envelope.classification})"
        )
    if envelope.max_cost_usd is not None and skill.cost_usd > envelope.max_cost_usd:
        return "cost", (
            f"its cost of ${skill.cost_usd:f} is over the budget in max_cost_usd "
            f"(${envelope.max_cost_usd:f})"
        )
    if peer.auth.type == "forward" and not envelope.auth.token:
        return "no_token", "it acts for a user, and the request has no `auth.token` to forward"
    if not peer.protocol_spec.speaks_chat and (cause := _needs_chat_peer(envelope)):
        return "not_chat", cause
    if peer.drained:
        return "drained", "an operator has drained it"
    return None


def _needs_chat_peer(envelope: Envelope) -> str | None:
    """Why the envelope's text cannot stand for a chat client's request, if it cannot."""
    if not (chat := envelope.chat_request):
        return None
    for last in objects_in(chat.get("messages"))[-1:]:
        if last.get("role") in RESULT_ROLES:
            return "the last message is a tool's result"
        if last.get("role") == "assistant" and text_of(last).strip():  # the work would run again
            return "the last message is a reply, which only a model can continue"
    if len(envelope.text or "") >= limits.TEXT_CHARS:
        return f"the last message reaches the limit of {limits.TEXT_CHARS:,} characters"
    return None


def screen(
    catalogue: Catalogue, sender: str, envelope: Envelope, offers: Sequence[Offer]
) -> tuple[list[Offer], list[Exclusion]]:
    """Split offers into those that policy permits and the rest, each with its first reason."""
    permitted, excluded = [], []
    for offer in offers:
        if broken_rule := _exclusion_reason(catalogue, sender, envelope, offer):
            code, reason = broken_rule
            excluded.append(Exclusion(peer=offer.peer.id, code=code, reason=reason))
        else:
            permitted.append(offer)
    return permitted, excluded


def usable_skills(catalogue: Catalogue, caller: Caller) -> list[Skill]:
    """Each intent that the caller may use, as the first peer that policy permits describes it."""
    return [offer.skill for offer in usable_offers(catalogue, caller)]


def usable_offers(catalogue: Catalogue, caller: Caller) -> list[Offer]:
    check_not_denied(catalogue, caller)
    unrestricted = Envelope(intent="-", classification="public", auth=Auth(token="-"))
    return [
        permitted[0]
        for intent, offers in catalogue.offers.items()
        if caller.may_use(intent)
        and (permitted := screen(catalogue, caller.id, unrestricted, offers)[0])
    ]


def chain_to(sender: str, envelope: Envelope) -> list[str]:
    """The agents that a request has come through, ending with its sender."""
    chain = envelope.auth.chain
    return chain if chain[-1:] == [sender] else [*chain, sender]


def show_chain(chain: Sequence[str]) -> str:
    return " -> ".join(chain)
