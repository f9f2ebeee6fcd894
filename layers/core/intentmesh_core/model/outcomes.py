"""How one attempt can end, and what each ending proves.

Two facts follow from an outcome alone: whether the peer can have started the work, which decides
whether failover is safe, and what it says of the peer's health.
"""

from typing import Literal, NamedTuple

Outcome = Literal[
    "ok",
    "accepted",
    "refused",
    "busy",
    "unavailable",
    "rejected",
    "unsendable",
    "declined",
    "error",
    "failed",
    "malformed",
    "too_large",
    "schema_mismatch",
    "lost",
    "timeout",
    "cancelled",
    "running",
]

# `silent` counts against the peer only if it was given a fair time to answer.
Verdict = Literal["good", "bad", "neutral", "silent"]


class OutcomeTraits(NamedTuple):
    started: bool  # the peer may have done the work
    answered: bool  # the peer itself said how it ended
    verdict: Verdict


OUTCOME_TRAITS: dict[Outcome, OutcomeTraits] = {
    "ok": OutcomeTraits(True, True, "good"),
    # It will post its result later.
    "accepted": OutcomeTraits(True, True, "good"),
    # No connection.
    "refused": OutcomeTraits(False, False, "bad"),
    # 429.
    "busy": OutcomeTraits(False, True, "neutral"),
    # 503 with Retry-After.
    "unavailable": OutcomeTraits(False, True, "bad"),
    # A `rejected` answer.
    "rejected": OutcomeTraits(False, True, "neutral"),
    # The mesh did not send: a missing secret, a barred address, a payload that the protocol
    # cannot carry.
    "unsendable": OutcomeTraits(False, False, "neutral"),
    # Most 4xx: the caller's fault.
    "declined": OutcomeTraits(True, True, "neutral"),
    # A well-formed answer that says the work failed, or a 403, 404, 408 or 410.
    "error": OutcomeTraits(True, True, "neutral"),
    # A 5xx that the peer itself gave, or a function error.
    "failed": OutcomeTraits(True, True, "bad"),
    # A reply that its protocol does not allow, a redirect included.
    "malformed": OutcomeTraits(True, True, "bad"),
    "too_large": OutcomeTraits(True, True, "neutral"),
    "schema_mismatch": OutcomeTraits(True, True, "good"),
    # A reset, a 502, a 504 or a bare 503.
    "lost": OutcomeTraits(True, False, "bad"),
    # Sent, then silence.
    "timeout": OutcomeTraits(True, False, "silent"),
    # The mesh stopped it: its caller asked for that, or another attempt won.
    "cancelled": OutcomeTraits(True, False, "neutral"),
    # It has not ended yet.
    "running": OutcomeTraits(True, False, "neutral"),
}
