"""What a failed attempt means for its key, and the errors that a delegation can end with."""

from collections.abc import Sequence
from typing import NamedTuple

from intentmesh_core.delivery.record import UNKNOWN_ADVICE
from intentmesh_core.model.answer import Exclusion
from intentmesh_core.model.errors import MeshError, forbidden, invalid, over_budget
from intentmesh_core.model.outcomes import OUTCOME_TRAITS, Outcome

_SAFE = "It is safe to send it again."


class Failure(NamedTuple):
    peer: str
    outcome: Outcome
    message: str
    repeatable: bool

    @property
    def started(self) -> bool:
        return OUTCOME_TRAITS[self.outcome].started

    @property
    def binds_key(self) -> bool:
        """Whether the key keeps this failure. An oversized reply does, as it would recur."""
        return self.started and (not self.repeatable or self.outcome == "too_large")

    @property
    def ends_call(self) -> bool:
        """Whether failover stops. A declined payload would be paid for again at the next peer."""
        return self.binds_key or self.outcome == "declined"

    @property
    def is_transient(self) -> bool:
        """Nothing ran, and the same peer may well take it later."""
        return self.outcome in ("refused", "busy", "unavailable")

    def error(self) -> MeshError:
        """The answer when this is the last attempt that may have started."""
        cause = f"{self.peer}: {self.message.rstrip('.') or self.outcome}."
        if self.outcome == "schema_mismatch":
            advice = "Check `response_schema` against what the peer returns."
            return MeshError("schema_mismatch", "schema_mismatch", f"{cause} {advice}")
        if OUTCOME_TRAITS[self.outcome].answered:
            advice = "This key keeps that answer: fix the cause, then use a new key."
            code = "peer_error" if self.outcome == "error" else f"peer_{self.outcome}"
            return MeshError("error", code, f"{cause} {advice if self.binds_key else _SAFE}")
        if not self.repeatable:
            return MeshError("unknown", "no_answer", f"{cause} {UNKNOWN_ADVICE}")
        if self.outcome == "timeout":
            return MeshError("timeout", "deadline", f"{cause} {_SAFE}")
        return MeshError("error", "peer_lost", f"{cause} {_SAFE}")


def out_of_time() -> MeshError:
    message = f"The deadline passed before any peer started the work. {_SAFE}"
    return MeshError("timeout", "deadline", message)


def budget_used_up(*, has_spent: bool) -> MeshError:
    cause = "An earlier attempt has used up" if has_spent else "Its tokens may cost more than"
    return over_budget("over_budget", f"{cause} `max_cost_usd`. Raise it, and send it again.")


def still_running() -> MeshError:
    message = "This key is running now. Send the same request again in a moment."
    return MeshError("in_progress", "in_progress", message, retry_after_s=1)


def cancelled(*, started: bool) -> MeshError:
    if started:
        message = "It was cancelled. What the peer had done by then is not undone."
    else:
        message = "It was cancelled before it started."
    return MeshError("cancelled", "cancelled", message)


def superseded() -> MeshError:
    message = "A later request took over its key. Send the request again to get that outcome."
    return MeshError("unknown", "superseded", message)


def own_fault() -> MeshError:
    message = "The mesh hit a fault of its own. Send it again only under the same key."
    return MeshError("unknown", "internal", message, http=500)


def store_down() -> MeshError:
    message = "The mesh's store is unavailable. Send the same request again shortly."
    return MeshError("no_route", "store_unavailable", message, retry_after_s=1)


def _reasons(pairs: Sequence[tuple[str, str]]) -> str:
    shown = "; ".join(f"{peer}: {reason.rstrip('.')}" for peer, reason in pairs[:5])
    return shown + (f"; and {len(pairs) - 5} more" if len(pairs) > 5 else "")


def none_available(
    intent: str,
    failures: Sequence[Failure],
    excluded: Sequence[Exclusion],
    retry_after_s: float | None,
) -> MeshError:
    reasons = [(failure.peer, failure.message or failure.outcome) for failure in failures]
    reasons += [(exclusion.peer, exclusion.reason) for exclusion in excluded]
    if retry_after_s is None and any(failure.is_transient for failure in failures):
        retry_after_s = 1
    advice = "Send it again later." if retry_after_s is not None else "Change that, then retry."
    message = f"No peer is available for {intent!r} ({_reasons(reasons)}). Nothing ran. {advice}"
    return MeshError("no_route", "no_peer_available", message, retry_after_s=retry_after_s)


def none_permitted(intent: str, excluded: Sequence[Exclusion], recipient: str | None) -> MeshError:
    """Why policy left no peer for a skill that exists."""
    asked = [exclusion for exclusion in excluded if exclusion.code != "not_chosen"] or excluded
    codes = {exclusion.code for exclusion in asked}
    reasons = _reasons([(exclusion.peer, exclusion.reason) for exclusion in asked])
    if "cost" in codes:
        message = f"No peer offers {intent!r} within budget ({reasons}). Raise `max_cost_usd`."
        return over_budget("over_budget", message)
    if "no_token" in codes:
        message = f"{intent!r} needs a user's token ({reasons}). Send it in `auth.token`."
        return forbidden("token_required", message)
    if "not_chat" in codes:
        message = f"messages: only an `openai` peer can take these ({reasons}). Change them."
        return invalid("needs_chat_peer", message)
    if "loop" in codes:
        return forbidden("loop", f"Delegating {intent!r} would close a ring ({reasons}).")
    if recipient and "drained" not in codes:
        message = f"Policy bars this recipient ({reasons}). Leave `recipient` out, or change that."
        return forbidden("recipient_barred", message)
    return none_available(intent, [], asked, None)
