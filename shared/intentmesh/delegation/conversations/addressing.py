"""Choose a turn's skill and peer, and give that peer its own part of the conversation."""

from dataclasses import replace
from typing import NamedTuple

from intentmesh.components.registry.registry import Snapshot
from intentmesh.delegation.conversations.storing import needs_earlier_turns, save_turn
from intentmesh.delegation.request import AdmittedRequest, RequestContext, Turn
from intentmesh.delegation.steps.match import match_by_text, with_skill, with_stand_in
from intentmesh.mesh import Mesh
from intentmesh_core.catalogue.catalogue import Catalogue
from intentmesh_core.catalogue.config import Caller
from intentmesh_core.delivery.conversation import TEXT_KEPT_BYTES, PendingTurn, cut_to_bytes
from intentmesh_core.delivery.record import record_id
from intentmesh_core.matching.lookup import resolve_intent
from intentmesh_core.matching.subject import choose_subject
from intentmesh_core.model.answer import Matched, Move, TurnReport
from intentmesh_core.model.conversation import PeerIds
from intentmesh_core.model.envelope import Envelope
from intentmesh_core.model.errors import invalid
from intentmesh_core.model.payloads.replies import text_of_result
from intentmesh_core.policy import trust
from intentmesh_core.policy.effects import effect_of
from intentmesh_core.policy.picks import drops_question

# A skill whose peers are all excluded for one of these is no longer a place to stay. For any other
# cause, such as its price, the turn stays and is refused, so that the caller learns of that cause.
_OUT_OF_REACH = {"not_chosen", "drained", "trust"}


class _Choice(NamedTuple):
    intent: str | None
    reason: str
    matched: Matched | None = None  # if the turn's text has been matched
    answers_question: bool = False


async def take_turn(mesh: Mesh, request: AdmittedRequest, turn: Turn) -> AdmittedRequest:
    """Address a request, and add it to its conversation before anything is sent."""
    arrival = request.arrival
    envelope, context, intent = await address(
        mesh, arrival.snapshot, request.caller, request.envelope, request.context, turn
    )
    text = None
    # A chat client sends its earlier turns itself.
    if not envelope.chat_request and needs_earlier_turns(arrival.snapshot.catalogue, intent):
        said = "\n".join(filter(None, [envelope.text, text_of_result(envelope.payload_to_write)]))
        text = cut_to_bytes(said, TEXT_KEPT_BYTES)
    pending = PendingTurn(
        number=turn.conversation.turns + 1,
        record_id=record_id(request.caller.id, envelope.idempotency_key or arrival.request_id),
        arrived_at=arrival.limits.arrived_at,
        deadline=arrival.limits.deadline,
        intent=intent,
        answers_question=context.origin.details.answers_question,
        may_be_unsent=bool(envelope.key),
        text=text,
    )
    await save_turn(mesh, turn, pending, context.held_turn)
    return replace(request, envelope=envelope, context=context)


async def address(
    mesh: Mesh,
    snapshot: Snapshot,
    caller: Caller,
    envelope: Envelope,
    context: RequestContext,
    turn: Turn,
) -> tuple[Envelope, RequestContext, str | None]:
    """The request as it must be planned, and the skill that it is for. Nothing is stored."""
    catalogue, conversation = snapshot.catalogue, turn.conversation
    if context.intent_assumed and conversation.skill:
        envelope = envelope.model_copy(update={"intent": None})
    choice = await _choose(mesh, snapshot, caller, envelope, turn)
    last, question = conversation.last, conversation.open_question
    reason, changes = choice.reason, {}
    if choice.answers_question and last and question:
        peer, ids = last.peer, question.ids
        if question.guessed and not envelope.intent:
            context = replace(context, task_guessed=True)
        changes["intent"] = choice.intent
        if turn.link == "delegation" or ids.calls or not _any_peer_may_take(catalogue, last.intent):
            changes["recipient"] = peer
    else:
        peer, ids = _peer_for(catalogue, caller, envelope, turn, choice.intent), PeerIds()
        if last and choice.intent == last.intent and peer != last.peer:
            reason += f" Its last peer, {last.peer!r}, may not have this turn."
    if peer and not catalogue.router.fallback_to_peer:  # the caller named it in an earlier turn
        changes["recipient"] = peer

    known = conversation.peers.get(peer or "")
    if known and not ids.context_id:
        ids = ids.model_copy(update={"context_id": known.context_id})
    details = context.origin.details.with_peer_ids(ids).model_copy(
        update={
            "peer": peer or None,
            "last_request_id": known.last_request_id if known else None,
            "answers_question": choice.answers_question,
            "earlier_turns": conversation.turns_of(peer),
            # A pick sends an earlier request again, which has the speakers of its own history.
            "speakers": context.origin.details.speakers or conversation.speakers,
        }
    )
    move = _move(turn, choice.intent)
    report = TurnReport(
        conversation_id=turn.shown_id,
        number=conversation.turns + 1,
        move=move,
        reason=reason,
    )
    context = replace(
        context.with_details(details),
        turn=replace(turn, report=report),
        matched=choice.matched,
        intent_assumed=move == "stayed" if choice.matched else context.intent_assumed,
    )
    return envelope.model_copy(update=changes) if changes else envelope, context, choice.intent


async def _choose(
    mesh: Mesh, snapshot: Snapshot, caller: Caller, envelope: Envelope, turn: Turn
) -> _Choice:
    catalogue, conversation = snapshot.catalogue, turn.conversation
    named = envelope.intent and (resolve_intent(catalogue, envelope.intent) or envelope.intent)
    last, question = conversation.last, conversation.open_question
    answer = None
    if last and question and _may_answer(catalogue, caller, envelope, turn, named):
        reason = f"It answers the question that {last.peer!r} asked."
        answer = _Choice(named or last.intent, reason, answers_question=turn.link != "new_task")
        if not (named or answer.answers_question):  # a new task at that peer, so its effect applies
            matched = await match_by_text(mesh, snapshot, caller, envelope)
            return answer._replace(matched=with_skill(matched, last.intent, "conversation"))
        # A turn may leave the question if it says so or an answer has failed, so it is no dead end.
        may_leave = question.failed_answers or _gives_up(envelope, turn)
        if named or not (may_leave and envelope.text):
            return answer
    if named:
        return _Choice(named, f"The caller chose {named!r}.")
    if envelope.recipient and envelope.recipient not in catalogue.peer_by_id:
        return _Choice(None, "The request names a recipient that does not exist.")
    if not (conversation.skill or (envelope.text or "").strip()):
        message = "This conversation has no turn to go on from. Give `intent` or `text`."
        raise invalid("bad_envelope", message)
    choice = _choose_by_text(
        catalogue, caller, envelope, turn, await match_by_text(mesh, snapshot, caller, envelope)
    )
    return answer if answer and choice.intent == answer.intent else choice


def _choose_by_text(
    catalogue: Catalogue, caller: Caller, envelope: Envelope, turn: Turn, matched: Matched
) -> _Choice:
    conversation, present = turn.conversation, turn.conversation.skill
    fresh = with_stand_in(catalogue, caller, envelope, matched)
    if present is None:
        is_first = not conversation.turns
        reason = "It is the first turn." if is_first else "No earlier turn has reached a peer."
        return _Choice(fresh.intent, reason, fresh)
    has_other = bool(fresh.intent or fresh.shortlist)
    if (has_other or envelope.recipient or present not in catalogue.offers) and _is_out_of_reach(
        catalogue, caller, envelope, present
    ):
        reason = f"No peer of {present!r} may have this turn, so it was matched afresh."
        return _Choice(fresh.intent, reason, fresh)
    earlier = conversation.peer_of_skill.keys() - {present}
    said = conversation.last.said if conversation.last else ""
    intent, reason = choose_subject(catalogue, envelope.text or "", matched, present, earlier, said)
    chosen = with_skill(matched, intent, "conversation") if intent else fresh
    return _Choice(chosen.intent, reason, chosen)


def _may_answer(
    catalogue: Catalogue, caller: Caller, envelope: Envelope, turn: Turn, named: str | None
) -> bool:
    """Whether the turn can be the answer to the open question."""
    last = turn.conversation.last
    if last is None:
        return False
    if turn.link == "new_task" and (named or last.number < turn.conversation.turns):
        return False
    intent = named or last.intent
    own = [offer for offer in catalogue.offers.get(intent, ()) if offer.peer.id == last.peer]
    if turn.link == "delegation":  # it names the question, so any refusal must be about that
        return bool(own) or not named
    excluded = trust.screen(catalogue, caller.id, envelope, own)[1]
    is_barred = any(one.code in _OUT_OF_REACH - {"drained"} for one in excluded)
    return intent == last.intent and bool(own) and not is_barred


def _gives_up(envelope: Envelope, turn: Turn) -> bool:
    """Whether a turn that does not name the question or bring data for it says "never mind"."""
    chat = envelope.chat_request
    if chat and chat["messages"][-1]["role"] != "user":  # a tool's result, under an earlier text
        return False
    is_words = turn.link == "conversation" and envelope.payload_to_write in (None, envelope.text)
    return is_words and drops_question(envelope.text or "")


def _any_peer_may_take(catalogue: Catalogue, intent: str) -> bool:
    """Whether an answer may go to another peer than the one that asked, if that one is down.

    To the other peer it is a new request, which nobody has confirmed or checked against a schema.
    """
    offers = catalogue.offers.get(intent, [])
    return bool(offers) and (
        effect_of(offers) == "read" and not any(skill.input_schema for _, skill in offers)
    )


def _is_out_of_reach(catalogue: Catalogue, caller: Caller, envelope: Envelope, intent: str) -> bool:
    permitted, excluded = trust.screen(
        catalogue, caller.id, envelope, catalogue.offers.get(intent, [])
    )
    if not caller.may_use(intent):
        return True
    return not permitted and all(one.code in _OUT_OF_REACH for one in excluded)


def _peer_for(
    catalogue: Catalogue, caller: Caller, envelope: Envelope, turn: Turn, intent: str | None
) -> str:
    """The peer that had this skill last, or else the latest one that offers it. Empty if none."""
    conversation = turn.conversation
    known = [o for o in catalogue.offers.get(intent or "", ()) if o.peer.id in conversation.peers]
    permitted = {peer.id for peer, _ in trust.screen(catalogue, caller.id, envelope, known)[0]}
    in_order = [conversation.peer_of_skill.get(intent or "", ""), *reversed(conversation.peers)]
    return next((peer for peer in in_order if peer in permitted), "")


def _move(turn: Turn, intent: str | None) -> Move:
    conversation = turn.conversation
    if conversation.skill is None:
        return "started"
    if intent == conversation.skill:
        return "stayed"
    return "returned" if intent in conversation.peer_of_skill else "moved"
