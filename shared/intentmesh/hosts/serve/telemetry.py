"""Telemetry for `serve`: one JSON line for each event, and metrics in Prometheus format."""

import logging
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from itertools import accumulate
from typing import Any

from pydantic_core import to_json

from intentmesh.hosts.serve.log_writer import LogWriter
from intentmesh.hosts.serve.tracing import collector_secrets
from intentmesh.ports.runtime import Telemetry
from intentmesh.protocols.peer_response import redactor

LEVELS = ("info", "warning", "error")
_BUCKETS_MS = (1, 2.5, 5, 10, 25, 50, 100, 250, 500, 1e3, 2.5e3, 5e3, 1e4, 3e4, 6e4, 6e5, 3.6e6)

Series = tuple[str, tuple[tuple[str, str], ...]]  # a metric, with its labels


class ServerTelemetry(Telemetry):
    """Counts in plain numbers, so that prometheus_client is loaded only for a scrape."""

    def __init__(self, log_level: str = "info", event_bus: str | None = None) -> None:
        self._event_bus = event_bus
        self._levels = LEVELS[LEVELS.index(log_level) :]
        self._totals: dict[Series, float] = defaultdict(float)
        self._samples: dict[Series, list[int]] = defaultdict(lambda: [0] * (len(_BUCKETS_MS) + 1))
        self._gauges: dict[str, tuple[Sequence[str], Mapping[tuple[str, ...], float]]] = {}
        self._writer = LogWriter(lambda lines: self.count("logs_dropped", lines))

    def close(self) -> None:
        self._writer.close()

    def log(self, event: str, *, level: str = "info", **fields: object) -> None:
        if level in self._levels:
            line = {"time": datetime.now(UTC), "level": level, "event": event, **fields}
            self._writer.write(to_json(line, fallback=str) + b"\n")

    def count(self, metric: str, value: float = 1, **labels: str) -> None:
        self._totals[metric, tuple(labels.items())] += value

    def observe(self, metric: str, value: float, **labels: str) -> None:
        self.count(metric, value, **labels)
        self._samples[metric, tuple(labels.items())][bisect_left(_BUCKETS_MS, value)] += 1

    def gauge(
        self, metric: str, labels: Sequence[str], values: Mapping[tuple[str, ...], float]
    ) -> None:
        self._gauges[metric] = labels, values

    async def announce(self, event: str, **detail: object) -> None:
        self.log(event, level="warning", **detail)
        if self._event_bus:
            from intentmesh.hosts.aws.event_bus import put_event  # it loads the AWS SDK

            await put_event(self._event_bus, event, detail, self)

    def collect(self) -> Iterator[Any]:
        from prometheus_client.core import (
            CounterMetricFamily,
            GaugeMetricFamily,
            HistogramMetricFamily,
        )

        families: dict[str, Any] = {}
        for (metric, labels), total in self._totals.copy().items():
            samples, values = self._samples.get((metric, labels)), [value for _, value in labels]
            kind = HistogramMetricFamily if samples else CounterMetricFamily
            if metric not in families:
                families[metric] = kind(f"intentmesh_{metric}", metric, labels=list(dict(labels)))
            if samples:
                bounds = [*map(str, _BUCKETS_MS), "+Inf"]
                families[metric].add_metric(
                    values, list(zip(bounds, accumulate(samples), strict=True)), total
                )
            else:
                families[metric].add_metric(values, total)
        for metric, (names, series) in self._gauges.items():
            families[metric] = GaugeMetricFamily(f"intentmesh_{metric}", metric, labels=names)
            for key, value in series.items():
                families[metric].add_metric(key, value)
        return iter(families.values())


class LibraryLogs(logging.Handler):
    """Sends the warnings of uvicorn and asyncio to the mesh's log. Theirs would block on stderr."""

    def __init__(self, telemetry: Telemetry) -> None:
        super().__init__(logging.WARNING)
        self._telemetry, self._redact = telemetry, redactor(collector_secrets())

    def emit(self, record: logging.LogRecord) -> None:
        level = "error" if record.levelno >= logging.ERROR else "warning"
        message = self._redact(self.format(record))
        self._telemetry.log("library", level=level, name=record.name, message=message)
