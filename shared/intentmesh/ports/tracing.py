"""The interface to a tracing system. A mesh with no tracer passes trace headers on unchanged."""

from collections.abc import Mapping
from typing import Literal, Protocol

Value = str | int | float | bool | list[str]
Attributes = Mapping[str, Value | None]  # never a payload, a text or a token


class Span(Protocol):
    @property
    def traceparent(self) -> str:
        """The header that makes this span the parent."""

    def end(self, attributes: Attributes, *, name: str | None = None) -> None:
        """End it. It counts as failed if `error.type` is among the attributes."""


class Tracer(Protocol):
    def start(
        self,
        name: str,
        kind: Literal["server", "client"],
        trace_headers: Mapping[str, str],
        attributes: Attributes,
    ) -> Span:
        """Start a span under the parent that the headers name, or in a new trace."""
