"""The delegation that a skill is running for, and what calls made inside it inherit."""

import math
import time
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from datetime import timedelta
from decimal import Decimal
from typing import Any, Self

from intentmesh_core.model.envelope import Envelope
from intentmesh_core.model.tracing import TRACE_HEADERS, read_trace_headers
from intentmesh_core.model.values import CLASS_RANK

# A nested call ends this much sooner, so that the skill can still answer for itself.
_ANSWER_TIME = timedelta(milliseconds=50)


@dataclass(slots=True)
class Context:
    """A skill gets this through any parameter that is annotated with it."""

    envelope: Envelope
    traceparent: str | None = None
    tracestate: str | None = None
    # Set it to report what the call cost. The mesh charges no more than the skill's price.
    cost_usd: float | Decimal | None = None
    # True once the mesh has stopped listening, as after a cancel. Nobody will get the result.
    cancelled: bool = False
    # Sends an event to the mesh, from any thread. It is None if the mesh cannot take events.
    send_event: Callable[[str, dict[str, Any]], None] | None = field(default=None, repr=False)
    baggage: str | None = None

    @classmethod
    def from_headers(cls, envelope: Envelope, headers: Mapping[str, str]) -> Self:
        """The context of a call that came with these HTTP headers, named in lower case."""
        traceparent, tracestate, baggage = map(headers.get, TRACE_HEADERS)
        return cls(envelope, traceparent, tracestate, baggage=baggage)

    def progress(self, message: str | None = None, fraction: float | None = None) -> None:
        """Tell a caller that follows the work how far it is. Any thread may call this.

        Args:
            message: What the skill is doing.
            fraction: How much is done, from 0 to 1.
        """
        if self.send_event:
            said = None if message is None else str(message)
            self.send_event("progress", {"message": said, "fraction": fraction and float(fraction)})

    @property
    def key(self) -> str:
        """The idempotency key. It is the same on every attempt, and differs between callers."""
        return self.envelope.idempotency_key or ""

    @property
    def conversation_id(self) -> str | None:
        """The same for all turns of one conversation. No two callers or users share one."""
        return self.envelope.conversation_id

    @property
    def seconds_left(self) -> float:
        """The time until the deadline, or infinity if there is none."""
        deadline = self.envelope.deadline
        return deadline.timestamp() - time.time() if deadline else math.inf

    def inherited_fields(self) -> dict[str, Any]:
        """The envelope fields of a nested call."""
        envelope = self.envelope
        return {
            "trace_id": envelope.trace_id,
            "deadline": envelope.deadline and envelope.deadline - _ANSWER_TIME,
            "classification": max(envelope.classification, "internal", key=CLASS_RANK.__getitem__),
            "auth": envelope.auth.model_dump(
                include={"delegation_depth", "root_request_id", "chain"}
            ),
        }

    def trace_headers(self) -> dict[str, str]:
        """The W3C trace headers for a nested call."""
        return read_trace_headers({name: getattr(self, name) or "" for name in TRACE_HEADERS})


CURRENT: ContextVar[Context | None] = ContextVar("intentmesh_context", default=None)
