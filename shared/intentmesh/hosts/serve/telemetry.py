"""Telemetry for `serve`: one JSON line for each event, and metrics in Prometheus format."""

import sys
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import accumulate
from typing import Any

from pydantic_core import to_json

from intentmesh.ports.runtime import Telemetry

LEVELS = ("info", "warning", "error")
_BUCKETS_MS = (1, 2.5, 5, 10, 25, 50, 100, 250, 500, 1e3, 2.5e3, 5e3, 1e4, 3e4, 6e4, 6e5, 3.6e6)

Series = tuple[str, tuple[tuple[str, str], ...]]  # a metric, with its labels


class ServerTelemetry(Telemetry):
    """Counts in plain numbers, so that prometheus_client is loaded only for a scrape."""

    def __init__(self, log_level: str = "info") -> None:
        self._levels = LEVELS[LEVELS.index(log_level) :]
        self._totals: dict[Series, float] = defaultdict(float)
        self._samples: dict[Series, list[int]] = defaultdict(lambda: [0] * (len(_BUCKETS_MS) + 1))

    def log(self, event: str, *, level: str = "info", **fields: object) -> None:
        if level in self._levels:
            line = {"time": datetime.now(UTC), "level": level, "event": event, **fields}
            try:
                sys.stderr.write(to_json(line, fallback=str).decode() + "\n")
            except OSError:  # a full disk must not fail a call that has run
                self.count("logs_dropped")

    def count(self, metric: str, value: float = 1, **labels: str) -> None:
        self._totals[metric, tuple(labels.items())] += value

    def observe(self, metric: str, value: float, **labels: str) -> None:
        self.count(metric, value, **labels)
        self._samples[metric, tuple(labels.items())][bisect_left(_BUCKETS_MS, value)] += 1

    async def announce(self, event: str, **detail: object) -> None:
        self.log(event, level="warning", **detail)

    def collect(self) -> Iterator[Any]:
        from prometheus_client.core import CounterMetricFamily, HistogramMetricFamily

        families: dict[str, Any] = {}
        for (metric, labels), total in self._totals.items():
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
        return iter(families.values())
