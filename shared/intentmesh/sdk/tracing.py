"""Joins the SDK to the program's own OpenTelemetry traces. It never imports that library first."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from intentmesh.sdk.context import Context


def current_trace_headers() -> dict[str, str]:
    """The headers that make the program's current span the parent of a call."""
    headers: dict[str, str] = {}
    if "opentelemetry.trace" in sys.modules:
        from opentelemetry import propagate

        propagate.inject(headers)
    return headers


@contextmanager
def skill_span(context: Context) -> Iterator[None]:
    """Run a skill in a span under the mesh's attempt. Spans that it starts are its children."""
    if "opentelemetry.trace" not in sys.modules:
        yield
        return
    from opentelemetry import context as otel_context
    from opentelemetry import propagate, trace

    intent = context.envelope.intent or ""
    attached = otel_context.attach(propagate.extract(context.trace_headers()))
    try:
        with trace.get_tracer("intentmesh").start_as_current_span(
            f"invoke_agent {intent}",
            kind=trace.SpanKind.SERVER,
            attributes={"gen_ai.operation.name": "invoke_agent", "intentmesh.intent": intent},
        ):
            yield
    finally:
        otel_context.detach(attached)
