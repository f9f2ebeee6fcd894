"""Whole messages with the keys, order and types that Hercules writes. The values are made up."""

from tests.hercules.agents import envelope, response

_REQUEST_ID = "01K0000000TESTREQ000000001"
_TRACE_ID = "5f" * 16
_WRITTEN_AT = "2030-03-04T05:06:07.1234567+00:00"
_CAPABILITY = {
    "name": "count-stock",
    "description": "Counts what is on a shelf.",
    "phrase_receivers": ["stocktake"],
    "tools": None,
}
_ANSWERED = {
    "requestId": _REQUEST_ID,
    "agent": "agent-b",
    "traceId": _TRACE_ID,
    "timestampOrUtc": _WRITTEN_AT,
}
_MINIMAL = envelope(
    request_id=_REQUEST_ID, sender="agent-a", intent="count-stock", payload='{"shelf": "B-12"}'
)

SAMPLES = {
    "envelope-minimal": _MINIMAL,
    "envelope-full": _MINIMAL
    | {
        "trace_id": _TRACE_ID,
        "idempotency_key": "stocktake-b-12",
        "recipient": "agent-b",
        "response_schema": {
            "schema_type": "json",
            "json_schema": '{"type":"object","required":["boxes"]}',
            "content_type": "application/json",
            "version": "1.0",
        },
        "reply_to": "http://agent-a.invalid/replies",
        "deadline": _WRITTEN_AT,
        "auth": {
            "auth_type": "bearer",
            "token": "made-up-token",
            "claims": {"sub": "agent/agent-a", "scope": "delegate:read"},
            "delegation_depth": 1,
            "root_request_id": "01K0000000TESTREQ000000000",
            "version": "1.0",
        },
    },
    "response-ok": response(
        **_ANSWERED, mode="skill", skill="count-stock", result='{"boxes": 14}', confidence=0.8
    ),
    "response-schema-mismatch": response(
        "schema_mismatch", **_ANSWERED, mode="direct", error="The result has no `boxes`."
    ),
    "manifest": {
        "agentId": "agent-b",
        "version": "2.1.0",
        "displayName": "Storekeeper",
        "description": "Keeps track of a warehouse.",
        "endpoint": "http://agent-b.invalid",
        "transport": "http",
        "auth": {"type": "apikey", "header": "X-Api-Key"},
        "capabilities": [_CAPABILITY],
        "models": {"primary": "small", "fallback": []},
        "health": "http://agent-b.invalid/api/health",
        "tags": None,
        "supported_protocol_versions": ["1.0"],
        "resourceLimits": {"max_concurrent_requests": 2, "max_cost_per_day_usd": 1.5},
        "trustMetadata": {"level": "unverified", "identityClaims": {}, "verifiedBy": None},
        "skills": [_CAPABILITY | {"id": "stock-1", "tools": [], "risk_level": "low"}],
        "generatedAt": "2030-03-04T05:06:07.1234567Z",
    },
}
