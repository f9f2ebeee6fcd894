"""A caller's opinion of an answer: a score for the peer, or the skill that should have had it."""

from pydantic import BaseModel, ConfigDict, Field

from intentmesh.delegation.learning import corrections
from intentmesh.delegation.lookup import lookup
from intentmesh.mesh import Mesh
from intentmesh_core.catalogue.config import Caller
from intentmesh_core.delivery.failures import still_running
from intentmesh_core.matching.lookup import resolve_intent
from intentmesh_core.model.envelope import Name
from intentmesh_core.model.errors import forbidden, invalid, wrong_state
from intentmesh_core.policy import trust


class Feedback(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True)

    score: float = Field(ge=0, le=1, strict=True, description="How good the result was.")
    intent: Name | None = Field(default=None, description="The skill that should have had it.")


async def give_feedback(mesh: Mesh, caller: Caller, request_id: str, feedback: Feedback) -> None:
    """One vote for each delegation, by its caller only."""
    catalogue = (await mesh.registry.current()).catalogue
    stored = await lookup(mesh, caller, request_id)
    if catalogue.callers and stored.record.caller != caller.id:  # an operator finds anyone's
        stored = await mesh.ledger.find(request_id, caller.id, any_caller=False) or stored
        if stored.record.caller != caller.id:
            raise forbidden("not_yours", "Only a delegation's own caller may give feedback on it.")
    record, answer = stored.record, stored.record.answer
    if not record.final:
        raise still_running()
    intent = feedback.intent and resolve_intent(catalogue, feedback.intent)
    if feedback.intent:
        trust.check_intent(caller, intent or feedback.intent)
        if not intent:
            raise invalid("no_such_intent", f"intent: no peer offers {feedback.intent!r}.")
    voted, _ = await mesh.ledger.update(
        stored,
        lambda current: None if current.voted else current.model_copy(update={"voted": True}),
    )
    if not voted:
        raise wrong_state("already_voted", "This delegation has had its one vote.")
    if intent and intent != answer.intent:
        # The request went to the wrong skill, which is not the peer's fault.
        if record.text:
            await corrections.propose(
                mesh, caller=record.caller, intent=intent, text=record.text, request_id=request_id
            )
    elif answer.peer and answer.intent:
        await mesh.health.vote(answer.peer, answer.intent, record.caller, feedback.score)
