"""What differs for a peer that AWS itself stands in front of, with `auth.type: sigv4`."""

from collections.abc import Mapping

from intentmesh_core.catalogue.catalogue import Peer
from intentmesh_core.model.digests import short_digest
from intentmesh_core.model.envelope import Envelope
from intentmesh_core.model.outcomes import Outcome

_AGENTCORE_SESSION = "X-Amzn-Bedrock-AgentCore-Runtime-Session-Id"

# AWS names its own errors in a header. With all but the last, the peer's code did not run.
_OUTCOMES: dict[tuple[int, str], Outcome] = {
    (402, "ServiceQuotaExceededException"): "busy",
    (403, "AccessDeniedException"): "refused",
    (403, "ExpiredTokenException"): "refused",
    (403, "IncompleteSignatureException"): "refused",
    (403, "InvalidSignatureException"): "refused",
    (403, "MissingAuthenticationTokenException"): "refused",
    (403, "UnrecognizedClientException"): "refused",
    (409, "RetryableConflictException"): "busy",
    (424, "RuntimeClientError"): "failed",
}


def aws_outcome(status: int, headers: Mapping[str, str]) -> Outcome | None:
    """The outcome of an error that came from AWS and not from the peer, if this is one."""
    return _OUTCOMES.get((status, headers.get("x-amzn-ErrorType", "").partition(":")[0]))


def session_headers(peer: Peer, envelope: Envelope | None) -> dict[str, str]:
    """Name the AgentCore session, which is a virtual machine that holds the agent's tasks.

    Each caller has one, so that its polls and follow-ups find their task and no other caller's.
    The mesh's own reads of the card share another.
    """
    if peer.auth.service != "bedrock-agentcore":
        return {}
    caller = (envelope and envelope.sender) or ""
    return {_AGENTCORE_SESSION: "intentmesh-" + short_digest(f"{peer.id}\n{caller}".encode())}
