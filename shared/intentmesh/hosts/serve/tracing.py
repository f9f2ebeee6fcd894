"""Gives `serve` a tracer when the standard variables ask for one. Otherwise nothing is loaded."""

import os
from typing import TYPE_CHECKING
from urllib.parse import unquote

from intentmesh.ports.runtime import Telemetry
from intentmesh.protocols.peer_output import SECRET_CHARS

if TYPE_CHECKING:
    from intentmesh.hosts.serve.otel import OtelTracer


def collector_secrets() -> list[str]:
    """The values of the headers for the collector, which it may quote in an error."""
    pairs = ",".join(os.getenv(f"OTEL_EXPORTER_OTLP_{kind}HEADERS", "") for kind in ("", "TRACES_"))
    values = filter(None, (unquote(pair.partition("=")[2]).strip() for pair in pairs.split(",")))
    parts = (part for value in values for part in (value, value.split()[-1]))
    return [part for part in parts if len(part) >= SECRET_CHARS]


def open_tracer(telemetry: Telemetry) -> "OtelTracer | None":
    has_endpoint = any(os.getenv(f"OTEL_EXPORTER_OTLP_{kind}ENDPOINT") for kind in ("", "TRACES_"))
    exporters = os.getenv("OTEL_TRACES_EXPORTER") or ("otlp" if has_endpoint else "")
    if "otlp" not in exporters or os.getenv("OTEL_SDK_DISABLED", "").lower() == "true":
        return None
    try:
        from intentmesh.hosts.serve.otel import OtelTracer

        return OtelTracer()
    except ImportError as error:
        cause = f"{error.name} is missing. Install it, or intentmesh's `otel` extra."
    except ValueError as error:
        cause = f"An OTEL_ variable is not valid ({type(error).__name__})."
    # Go on without spans, since a platform may set these variables for every container.
    telemetry.log("tracing_off", level="warning", cause=cause)
    return None
