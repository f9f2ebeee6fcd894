"""Builds an envelope from a call's arguments and from the delegation that it runs inside."""

import math
import secrets
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any, TypedDict

from intentmesh.sdk.context import CURRENT
from intentmesh.sdk.retries import CallDeadline
from intentmesh.sdk.tracing import current_trace_headers
from intentmesh_core.model.decimals import write_json
from intentmesh_core.model.values import DataClass


class Options(TypedDict, total=False):
    """The options of `delegate`, `stream`, `submit`, `route` and `Agent.handle`.

    Attributes:
        key: The idempotency key. Work under one key runs at most once. By default `request_id`.
        timeout_s: The deadline of the whole call. By default the mesh's own.
        wait_ms: How long the request is held open. After that, the client polls for the answer.
        request_id: The id to look the delegation up by. By default a random one.
        trace_id: Groups related delegations. Inside a skill, it is inherited.
        recipient: The id of the one peer that may take the work.
        follows: The request id of an earlier delegation that this is the next turn after.
        conversation_id: Your own name for a conversation. Each turn stays with the last skill and
            peer, or moves when its text is clearly for another.
        candidates: The ids of the peers to choose among.
        max_cost_usd: The highest price to accept.
        retry_safe: Whether the work may run twice, which allows failover after a timeout.
        classification: How sensitive the data is. A peer needs that clearance.
        response_schema: A JSON Schema that the result must fit.
        reply_to: A URL to which the mesh posts a job's signed answer.
        forward_token: A token for a peer with `auth: {type: forward}`.
    """

    key: str | None
    timeout_s: float | None
    wait_ms: int | None
    request_id: str | None
    trace_id: str | None
    recipient: str | None
    follows: str | None
    conversation_id: str | None
    candidates: Sequence[str] | None
    max_cost_usd: float | Decimal | None
    retry_safe: bool | None
    classification: DataClass | None
    response_schema: Mapping[str, Any] | None
    reply_to: str | None
    forward_token: str | None


class PreparedRequest:
    """Made once for a call, so that every retry asks for the same thing under the same key."""

    def __init__(self, content: Mapping[str, Any], options: Options) -> None:
        if unknown := options.keys() - Options.__annotations__.keys():
            known = ", ".join(Options.__annotations__)
            raise TypeError(f"There is no option {min(unknown)!r}. The options are {known}.")
        given: dict[str, Any] = {
            name: value for name, value in options.items() if value is not None
        }
        timeout_s = given.pop("timeout_s", None)
        if timeout_s is not None and not 0 < timeout_s < math.inf:
            raise ValueError("timeout_s must be a number of seconds above 0.")
        if "" in (given.get("key"), given.get("request_id")):
            raise ValueError("An empty key or request_id would protect nothing. Leave it out.")
        if given.get("conversation_id") == "":
            raise ValueError("An empty conversation_id would remember nothing. Leave it out.")
        self.request_id: str = given.setdefault("request_id", secrets.token_hex(16))
        self.key: str = given.pop("key", self.request_id)

        parent = CURRENT.get()
        fields = parent.inherited_fields() if parent else {"auth": {}}
        self.headers = (parent.trace_headers() if parent else {}) | current_trace_headers()
        limits_s = [timeout_s or math.inf, parent.seconds_left if parent else math.inf]
        self._timeout_s: float | None = timeout_s
        self._is_job = bool(content.get("respond_async"))
        if self._is_job:  # a job is meant to outlive the call that queues it
            fields.pop("deadline", None)
        self.deadline = CallDeadline(
            None if self._is_job or min(limits_s) == math.inf else min(limits_s)
        )

        if token := given.pop("forward_token", None):
            fields["auth"]["token"] = token
        if (schema := given.pop("response_schema", None)) is not None:
            fields["response_schema"] = {"json_schema": dict(schema)}
        fields |= {**given, **content, "idempotency_key": self.key}
        self._json = write_json({name: v for name, v in fields.items() if v is not None})
        self._sent = False

    def body(self) -> bytes:
        """The envelope, with the time left as a duration, which clock skew cannot affect."""
        if not self._timeout_s:
            return self._json
        left_s = self.deadline.retry_left_s if self._sent and not self._is_job else self._timeout_s
        self._sent = True
        return b'%b,"timeout_ms":%d}' % (self._json[:-1], max(1, round(left_s * 1000)))
