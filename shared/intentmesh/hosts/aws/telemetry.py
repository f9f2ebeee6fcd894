"""Structured logs and embedded metrics through Powertools, and events through EventBridge."""

import logging
from collections.abc import Mapping, Sequence

from aws_lambda_powertools import Logger
from aws_lambda_powertools.metrics import EphemeralMetrics, MetricUnit

from intentmesh.hosts.aws.event_bus import put_event
from intentmesh.ports.runtime import Telemetry

NAMESPACE = "intentmesh"


class CloudTelemetry(Telemetry):
    def __init__(self, *, function: str, stack: str, event_bus: str) -> None:
        self._stack, self._event_bus = stack, event_bus
        self._logger = Logger(service=function, utc=True, use_rfc3339=True, location=None)
        # Metrics are grouped by their dimensions, as one embedded-metrics document has one set.
        self._metrics: dict[tuple[tuple[str, str], ...], EphemeralMetrics] = {}

    def begin(self, invocation: str) -> None:
        self._logger.append_keys(aws_request_id=invocation)

    def log(self, event: str, *, level: str = "info", **fields: object) -> None:
        with self._logger.append_context_keys(**fields):
            self._logger.log(logging.getLevelNamesMapping()[level.upper()], event)
        if level == "error":
            self.count("logged_errors")

    def count(self, metric: str, value: float = 1, **labels: str) -> None:
        self._add(metric, MetricUnit.Count, value, labels)

    def observe(self, metric: str, value: float, **labels: str) -> None:
        unit = MetricUnit.Milliseconds if metric.endswith("_ms") else MetricUnit.NoUnit
        self._add(metric, unit, value, labels)

    def gauge(
        self, metric: str, labels: Sequence[str], values: Mapping[tuple[str, ...], float]
    ) -> None:
        unit = MetricUnit.Seconds if metric.endswith("_seconds") else MetricUnit.Count
        for key, value in values.items():
            self._add(metric, unit, value, dict(zip(labels, key, strict=True)))

    async def announce(self, event: str, **detail: object) -> None:
        self.log(event, level="warning", **detail)
        self.count(event)
        await put_event(self._event_bus, event, detail, self)

    def flush(self) -> None:
        documents, self._metrics = self._metrics, {}
        for metrics in documents.values():
            if metrics.metric_set:
                metrics.flush_metrics()

    def _add(self, metric: str, unit: MetricUnit, value: float, labels: dict[str, str]) -> None:
        dimensions = (("stack", self._stack), *sorted(labels.items()))
        if dimensions not in self._metrics:
            self._metrics[dimensions] = EphemeralMetrics(namespace=NAMESPACE)
            for name, label in dimensions:
                self._metrics[dimensions].add_dimension(name, label or "none")
        self._metrics[dimensions].add_metric(metric, unit, value)
