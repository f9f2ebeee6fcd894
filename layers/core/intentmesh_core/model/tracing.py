"""The headers that carry a request's context from one agent to the next."""

import re
import string
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote, unquote

from intentmesh_core.model.envelope import Auth
from intentmesh_core.model.errors import invalid

_TRACEPARENT = re.compile(
    r"(?!ff)[0-9a-f]{2}-(?!0{32})([0-9a-f]{32})-(?!0{16})[0-9a-f]{16}-([0-9a-f]{2})(?:-.*)?"
)
TRACE_HEADERS = {"traceparent": 256, "tracestate": 512, "baggage": 8192}  # with their longest
# A header holds ASCII, so the rest of an id is percent-encoded, as is the chain's separator.
_PLAIN = string.punctuation.replace("%", "").replace(",", "")


def trace_of(traceparent: str | None) -> str | None:
    found = _TRACEPARENT.fullmatch(traceparent or "")
    return found[1] if found else None


def read_trace_headers(headers: Mapping[str, str]) -> dict[str, str]:
    """The W3C trace headers that can be passed on as they are. Names are in lower case."""
    found = {
        name: value
        for name, most_chars in TRACE_HEADERS.items()
        if (value := headers.get(name))
        and len(value) <= most_chars
        and value.isascii()
        and value.isprintable()
    }
    if not trace_of(found.get("traceparent")):
        found.pop("traceparent", None)
    return found


def context_headers(auth: Auth) -> dict[str, str]:
    return {
        "X-Delegation-Depth": str(auth.delegation_depth),
        "X-Root-Request-Id": quote(auth.root_request_id or "", _PLAIN),
        "X-Delegation-Chain": ",".join(quote(agent, _PLAIN) for agent in auth.chain),
    }


def read_context_headers(headers: Mapping[str, str]) -> dict[str, Any]:
    """The fields of `auth` that headers give. Names are in lower case, repeats joined by commas."""
    fields: dict[str, Any] = {}
    if depths := headers.get("x-delegation-depth"):
        if not re.fullmatch(r"[0-9]{1,6}( *, *[0-9]{1,6})*", depths):
            raise invalid("bad_header", "X-Delegation-Depth: send a whole number, such as 1.")
        fields["delegation_depth"] = max(map(int, depths.split(",")))
    if root := headers.get("x-root-request-id"):
        fields["root_request_id"] = unquote(root)
    if chain := headers.get("x-delegation-chain"):
        fields["chain"] = [unquote(agent.strip()) for agent in chain.split(",")]
    return fields
