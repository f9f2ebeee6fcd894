"""Exports spans over OTLP, from a thread of its own. The standard variables configure it."""

import asyncio
import logging
import os
from collections.abc import Mapping
from importlib.metadata import entry_points
from typing import Literal

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from intentmesh.ports.tracing import Attributes, Value

_PROPAGATOR = TraceContextTextMapPropagator()
_KINDS = {"server": trace.SpanKind.SERVER, "client": trace.SpanKind.CLIENT}


class OtelTracer:
    def __init__(self) -> None:
        """Raises `ImportError` if the exporter for the chosen protocol is not installed."""
        protocol = os.getenv("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL") or os.getenv(
            "OTEL_EXPORTER_OTLP_PROTOCOL"
        )
        kind = "grpc" if protocol == "grpc" else "http"
        found = entry_points(group="opentelemetry_traces_exporter", name=f"otlp_proto_{kind}")
        if not found:
            raise ImportError(name=f"opentelemetry-exporter-otlp-proto-{kind}")
        logging.getLogger("opentelemetry.util.re").addFilter(_without_the_header)
        defaults = Resource.create({"service.name": "intentmesh"})
        self._provider = TracerProvider(
            resource=defaults.merge(OTELResourceDetector().detect()), shutdown_on_exit=False
        )
        self._provider.add_span_processor(BatchSpanProcessor(next(iter(found)).load()()))
        self._tracer = self._provider.get_tracer("intentmesh")

    def start(
        self,
        name: str,
        kind: Literal["server", "client"],
        trace_headers: Mapping[str, str],
        attributes: Attributes,
    ) -> "OtelSpan":
        parent = _PROPAGATOR.extract(trace_headers, Context())
        return OtelSpan(self._tracer.start_span(name, parent, _KINDS[kind], _present(attributes)))

    async def close(self) -> None:
        """Send what is left. A collector that is down can delay this by the exporter's timeout."""
        await asyncio.to_thread(self._provider.shutdown)


class OtelSpan:
    def __init__(self, span: trace.Span) -> None:
        self._span = span

    @property
    def traceparent(self) -> str:
        headers: dict[str, str] = {}
        _PROPAGATOR.inject(headers, trace.set_span_in_context(self._span))
        return headers["traceparent"]

    def end(self, attributes: Attributes, *, name: str | None = None) -> None:
        self._span.set_attributes(_present(attributes))
        if attributes.get("error.type"):
            self._span.set_status(trace.StatusCode.ERROR)
        if name:
            self._span.update_name(name)
        self._span.end()


def _without_the_header(record: logging.LogRecord) -> bool:
    """Reword the library's warning of a malformed header, which quotes the collector's key."""
    record.msg = "A header in OTEL_EXPORTER_OTLP_HEADERS is left out. Write each as NAME=VALUE."
    record.args = ()
    return True


def _present(attributes: Attributes) -> dict[str, Value]:
    return {name: value for name, value in attributes.items() if value is not None}
